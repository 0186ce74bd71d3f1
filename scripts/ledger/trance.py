"""TraNCE's claims."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from trance_lib.attribution import METHODS as ATTRIBUTIONS
from trance_lib.experiments.published import backbone, printed
from trance_lib.metrics import relations

from .claims import (
    LEVEL,
    MARGINAL,
    NO,
    UNCLEAR,
    UNTESTABLE,
    YES,
    Claim,
    in_parts,
    on_lead,
    on_smallness,
    on_value,
    per_network,
)
from .results import NETWORKS, OURS, PRINTED, R50, Estimate, Interval, estimate, interval, points, table

RIVALS = {"ice-nmf": ("NMF", "ice-nmf"), "ice-pca": ("PCA", "ice-pca"), "ice-kmeans": ("ACE", "ace")}
PAIRED = "paired, on the same images"
REPEATED = 0.9  # the correlation from which two concepts' maps are taken for one


def printed_means(column: str) -> pd.DataFrame:
    """methods x networks"""
    return pd.DataFrame({model: printed(name).groupby("method")[column].mean() for model, name in PRINTED.items()})


def better_craft(model: str) -> str:
    return max(("concepts", "pooled"), key=lambda way: points(way, model, "craft", "fidelity"))


def craft(model: str, score: str) -> Estimate:
    """At the better of its two settings."""
    return estimate(better_craft(model), model, "craft", score)


def value_claim(name: str, plainly: str, score: str, column: str) -> Claim:
    paper, own = printed_means(column), {model: estimate("concepts", model, "trance", score) for model in NETWORKS}
    return Claim(
        f"TraNCE's {name} is as printed (Tables II, III)",
        plainly,
        per_network(paper.loc["trance"].to_dict(), ".1f"),
        per_network(own),
        "constant mean: " + per_network({m: points("concepts", m, "constant mean", score) for m in own}, ".1f"),
        in_parts({model: on_value(own[model], *paper[model][["trance", "ace"]]) for model in own}),
    )


def lead_claim(claim: str, plainly: str, said: pd.Series, leads: dict[str, Estimate], control: str) -> Claim:
    verdict = in_parts({model: on_lead(lead, said[model]) for model, lead in leads.items()})
    return Claim(claim, plainly, per_network(said.to_dict(), "+.1f"), per_network(leads, "+"), control, verdict)


def comparison_claims(reading: str) -> list[Claim]:
    score, paper = partial(estimate, score=reading), printed_means("faith")
    own = {model: score("concepts", model, "trance") for model in NETWORKS}
    claims = [
        value_claim(
            "Fidelity", "The logit hardly changes when the network sees only the concepts.", "fidelity", "fidelity"
        ),
        value_claim("Faith", "The same, averaged with Coherence.", reading, "faith"),
    ]
    for method, (name, row) in RIVALS.items():
        leads = {model: own[model] - score("concepts", model, method) for model in NETWORKS}
        plainly, said = (
            f"Its concepts keep the logit better than those of {name}.",
            paper.loc["trance"] - paper.loc[row],
        )
        claims.append(lead_claim(f"The VAE beats {name} in Faith", plainly, said, leads, PAIRED))
    gaps = {model: own[model] - craft(model, reading) for model in NETWORKS}
    claims.append(
        Claim(
            "The VAE is level with CRAFT in Faith",
            "Both keep the logit equally well.",
            per_network((paper.loc["trance"] - paper.loc["craft"]).to_dict(), "+.1f"),
            per_network(gaps, "+"),
            PAIRED,
            in_parts({model: on_smallness([gap], LEVEL) for model, gap in gaps.items()}),
        )
    )

    best = {m: max(ATTRIBUTIONS, key=lambda name, m=m: points("attribution", m, name, reading)) for m in NETWORKS}
    claims.append(
        lead_claim(
            "TraNCE beats every attribution method in Faith",
            "Concepts keep the logit better than an image masked by a heat map does. That way of scoring a heat map is ours.",
            paper.loc["trance"] - paper.loc[list(ATTRIBUTIONS)].max(),
            {m: score("concepts", m, "trance", images=20) - score("attribution", m, best[m]) for m in NETWORKS},
            f"the best: {per_network(best)}; a random map: "
            + per_network({m: points("attribution", m, "random map", reading) for m in NETWORKS}, ".1f"),
        )
    )
    parts = {
        m: [estimate("concepts", m, "trance", name) for name in (f"{reading} coherence", "fidelity")] for m in NETWORKS
    }
    claims.append(
        lead_claim(
            "Coherence exceeds Fidelity (Figs. 6, 7)",
            "The two logits move together even where they are not close.",
            printed_means("coherence").loc["trance"] - printed_means("fidelity").loc["trance"],
            {model: coherence - fidelity for model, (coherence, fidelity) in parts.items()},
            "",
        )
    )
    return claims


def layer_claims(reading: str) -> list[Claim]:
    layers = table("layers").groupby(["model", "depth"]).layer.first()

    def at(model: str, depth: int, count: int = 32) -> Estimate:
        return estimate("layers", model, f"{layers[model, depth]} {count}", reading)

    def point(model: str, depth: int, count: int) -> float:
        return points("layers", model, f"{layers[model, depth]} {count}", reading)

    def by_depth(count: int) -> str:
        return per_network({m: ", ".join(f"{point(m, depth, count):.1f}" for depth in range(4)) for m in NETWORKS})

    # Against the earlier layer that comes nearest.
    leads = {m: min((at(m, 0) - at(m, depth) for depth in (1, 2, 3)), key=lambda lead: lead.low) for m in NETWORKS}
    more = {model: at(model, 0) - at(model, 0, 8) for model in NETWORKS}
    return [
        Claim(
            "The last layer is the most faithful (Fig. 8)",
            "Concepts of earlier layers keep the logit less well.",
            "a plot",
            f"from the last layer back: {by_depth(32)}",
            f"constant mean: {by_depth(0)}",
            in_parts({model: on_lead(lead) for model, lead in leads.items()}),
        ),
        Claim(
            "The number of concepts matters little (Fig. 8)",
            "Eight concepts do about as well as 32.",
            "a plot",
            f"32 against 8: {per_network(more, '+')}",
            f"8 against the constant mean: {per_network({m: point(m, 0, 8) - point(m, 0, 0) for m in NETWORKS}, '+.1f')}",
            in_parts({model: on_smallness([change]) for model, change in more.items()}),
        ),
    ]


def distortion_claims(reading: str) -> list[Claim]:
    accuracy, claims = table("distortions").groupby(["kind", "level"]).accuracy.mean(), []
    texts = {
        "noise": ("Noise hurts (Fig. 9)", "Noisy images are explained less faithfully.", "Faith falls"),
        "warp": (
            "Warping hurts a little (Fig. 10)",
            "Warped images are explained a little less faithfully.",
            f"Faith falls, by under {MARGINAL} points",
        ),
        "rotation": (
            "Rotation does not hurt (Fig. 11)",
            "Turned images are explained as faithfully.",
            "Faith is stable",
        ),
    }
    for kind, words in texts.items():
        levels, score = accuracy[kind].index, partial(estimate, "distortions", R50, score=reading)
        changes = [score(f"{kind} {level:g}") - score("none 0") for level in levels]
        falls, small = on_lead(score("none 0") - score(f"{kind} {levels[-1]:g}")), on_smallness(changes)
        parts = {"noise": {"": falls}, "warp": {"a fall": falls, "its size": small}, "rotation": {"": small}}[kind]
        ours = "at " + "; ".join(f"{level:g}: {change:+}" for level, change in zip(levels, changes))
        control = f"accuracy {accuracy['none', 0]:.2f} clean, then " + ", ".join(f"{a:.2f}" for a in accuracy[kind])
        claims.append(Claim(*words, ours, control, in_parts(parts)))
    return claims


def rate_claims(reading: str) -> list[Claim]:
    concepts = table("concepts").set_index(["method", "model", "class"])
    faith = concepts.faith if reading == OURS else (concepts.fidelity + concepts.coherence_uncentred) / 2
    rates = table("accuracy").set_index(["model", "class"]).true_positive_rate[faith["trance"].index]

    def correlation(method: str) -> tuple[float, float]:
        """Spearman's, of the classes' means over the networks, with an exact p-value."""
        x, y = (stats.rankdata(values.groupby("class").mean()) for values in (rates, faith[method]))
        test = stats.permutation_test([x], lambda x: stats.pearsonr(x, y)[0], permutation_type="pairings")
        return test.statistic, test.pvalue

    (rho, p_value), (constant_rho, _) = correlation("trance"), correlation("constant mean")
    return [
        Claim(
            "Faithfulness follows the class's true-positive rate (Section V-D)",
            "Classes that the network gets right more often are explained better.",
            "no figure",
            f"rank correlation {rho:+.2f} over {rates.index.get_level_values('class').nunique()} classes in {len(rates)} cells, p = {p_value:.2f}",
            f"constant mean: {constant_rho:+.2f}",
            in_parts({"": (YES if rho > 0 else NO) if p_value < 0.05 else UNCLEAR}),
        )
    ]


def other_claims() -> list[Claim]:
    concepts = table("concepts").set_index(["method", "model", "wordnet_id"])
    trance, nmf = concepts.loc["trance"], concepts.loc["ice-nmf"]
    forward = concepts.forward_seconds.groupby("model").median()
    slower = interval(
        trance.predict_seconds.add(forward, level="model") / nmf.predict_seconds.add(forward, level="model")
    )
    explaining, fitting = ((trance[name] / nmf[name]).median() for name in ("explain_seconds", "fit_seconds"))
    counts = trance.contrasting.rename(backbone, level="model")
    paper = printed("trance_table4").set_index(["backbone", "wordnet_id"]).contrasting[counts.index]
    contrasting, chance = interval(counts), relations.contrasting_by_chance(32)
    literal = table("vae_scaling", "quick").set_index("method")
    shown = {
        name: f"{100 * row.fidelity:.0f} [{100 * row.fidelity_low:.0f}, {100 * row.fidelity_high:.0f}]"
        for name, row in literal.iterrows()
    }
    local = table("local")
    total = interval(local.first_order / local.logit)
    return [
        Claim(
            "The VAE's cost does not show at inference (Section VI-C)",
            "Once it is trained, a prediction through it takes no more than a tenth longer than through NMF.",
            "no figure",
            f"{slower:.2f} times NMF's time, forward pass included",
            f"times NMF's, to explain an image: {explaining:.1f}; to fit: {fitting:.0f}",
            in_parts({"": on_smallness([less(slower, 1)], 0.1)}),
        ),
        Claim(
            "About 20 of 32 concepts are contrasting (Table IV)",
            "Most concepts' weights stand out from the rest, to within 2 of the printed count. The definition of standing out is ours.",
            f"{paper.mean():.1f} in these {len(paper)} cells",
            f"{contrasting:.1f}",
            f"normal noise: {chance:.1f}",
            in_parts({"": on_smallness([less(contrasting, paper.mean())], 2)}),
        ),
        Claim(
            "Contributions add up to near the logit (Fig. 2)",
            "Similarity times weight, summed over the concepts, is within a fifth of the network's score.",
            "so the text says; the figure has 0.87 against 12.22",
            f"{total:.2f} of the logit, over {len(local)} images",
            f"our own split, with a baseline and a residual, misses it by {local.gap.abs().max():.3f} at most",
            in_parts({"": on_smallness([less(total, 1)], 0.2)}),
        ),
        Claim(
            "The VAE trains with the stated recipe (Section V-A, Fig. 5)",
            "The settings as printed give a working autoencoder. This row rests on the bundled monuments and the a1 weights.",
            "losses converge",
            f"Fidelity {shown['as printed']} read literally, {shown['as printed, but our scaling']} with our scaling (notebook 02)",
            f"constant mean: {shown['constant mean']}",
            in_parts({"": YES if literal.fidelity_low["as printed"] > literal.fidelity["constant mean"] else NO})
            + " under our reading of the loss, whose weights the paper leaves open",
        ),
        overlap_claim(),
        Claim(
            "Bessel maps are clearer and avoid duplicates",
            "A reader understands them better than masks.",
            "pictures",
            "they change a map's contrast, not its order (notebook 03)",
            "",
            f"{UNTESTABLE}: needs a study with people",
        ),
    ]


def less(own: Interval, value: float) -> Interval:
    return Interval(own.value - value, own.low - value, own.high - value)


def overlap_claim() -> Claim:
    nearest, shared = table("overlap").groupby("method").nearest, table("shared")
    repeated = nearest.agg(lambda own: f"{(own > REPEATED).sum()} of {len(own)}")
    return Claim(
        "Shared and duplicate concepts are rare (Fig. 12)",
        f"Few concepts have a map that correlates above {REPEATED} with another's.",
        "pictures",
        f"within a bird: {repeated['trance']}; the eagle's with the macaw's: {(shared.nearest > REPEATED).sum()} of {len(shared)}, "
        f"median {shared.nearest.median():.2f}",
        f"NMF within a bird: {repeated['ice-nmf']}; across mismatched images, median {shared.mismatched.median():.2f}",
        "no verdict: no rate is printed",
    )


def coherence_evidence() -> str:
    """If the errors are unbiased and normal, the squared cosine follows from the relative error alone."""
    both = pd.concat(map(printed, PRINTED.values())).dropna(subset="fidelity")
    misses = (100 / (1 + np.pi / 2 * (1 - both.fidelity / 100) ** 2) - both.coherence).abs()
    is_map = both.method.isin(ATTRIBUTIONS)
    concepts, maps = misses[~is_map], misses[is_map]
    return (
        f"All {len(concepts)} printed concept entries follow it to within {concepts.max():.2f} points. Of the {len(maps)} attribution entries, "
        f"{(maps <= 1).sum()} come within a point, and the median miss is {maps.median():.0f}."
    )
