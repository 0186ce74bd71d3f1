"""TraNCE's claims."""

from functools import partial

import pandas as pd
from scipy import stats

from trance_lib.attribution import METHODS as ATTRIBUTIONS
from trance_lib.experiments.published import printed
from trance_lib.metrics import relations

from .claims import (
    MARGINAL,
    NO,
    UNCLEAR,
    UNTESTABLE,
    YES,
    Claim,
    per_network,
    verdict_on_lead,
    verdict_on_leads,
    verdict_on_smallness,
)
from .results import NETWORKS, R18, R50, Estimate, estimate, over_classes, table

RIVALS = {"ice-nmf": ("NMF", "ice-nmf"), "ice-pca": ("PCA", "ice-pca"), "ice-kmeans": ("ACE on positions", "ace")}
PAIRED = "paired, on the same images"


def comparison_claims(centred: bool) -> list[Claim]:
    score = partial(estimate, centred=centred)
    paper = printed("trance_table2").pivot(index="class", columns="method", values="faith")
    own = {model: score("concepts", model, "trance") for model in NETWORKS}
    generous, free = (
        {m: score("concepts", m, name, "uncentred faith") for m in NETWORKS} for name in ("trance", "constant mean")
    )
    claims = [
        Claim(
            "TraNCE's Faith is about 99 (Table II)",
            "The network's logit hardly changes when it sees only the concepts.",
            f"{paper['trance'].mean():.1f}",
            f"with uncentred Coherence {per_network(generous)}; with ours {per_network(own)}",
            f"the constant mean, with uncentred Coherence: {per_network({m: each.value for m, each in free.items()}, '.1f')}",
            f"{YES} to within {MARGINAL} points on ResNet-50, and it says little"
            if generous[R50].low > paper["trance"].mean() - MARGINAL
            else NO,
        )
    ]
    for method, (name, row) in RIVALS.items():
        claim, lead = f"The VAE beats {name} in Faith", (paper["trance"] - paper[row]).mean()
        plainly = f"Its concepts keep the logit better than those of {name}."
        leads = {model: own[model] - score("concepts", model, method) for model in NETWORKS}
        claims.append(
            Claim(claim, plainly, f"{lead:+.1f}", per_network(leads, "+"), PAIRED, verdict_on_leads(leads, lead))
        )
    claims.append(
        Claim(
            "The VAE is level with CRAFT in Faith",
            "Both keep the logit equally well.",
            f"{(paper['trance'] - paper['craft']).mean():+.1f}",
            per_network({model: own[model] - score("concepts", model, "craft") for model in NETWORKS}, "+"),
            PAIRED,
            "judgement: not comparable. Our CRAFT rebuilds whole images from concepts of enlarged patches, which biases its logits",
        )
    )

    leads, best = {}, {}
    maps = table("attribution").groupby(["model", "method"])["faith_centred" if centred else "faith"].mean()
    for model in NETWORKS:
        best[model] = maps[model][list(ATTRIBUTIONS)].idxmax()
        leads[model] = score("concepts", model, "trance", images=20) - score("attribution", model, best[model])
    lead = paper["trance"].mean() - paper[list(ATTRIBUTIONS)].mean().max()
    claims.append(
        Claim(
            "TraNCE beats every attribution method in Faith",
            "Concepts keep the logit better than an image masked by a heat map does. That way of scoring a heat map is ours.",
            f"{lead:+.1f} over the best",
            "; ".join(f"{NETWORKS[model]} {leads[model]:+} over {best[model]}" for model in NETWORKS),
            "a random map: " + per_network({m: score("attribution", m, "random map").value for m in NETWORKS}, ".1f"),
            verdict_on_leads(leads, lead),
        )
    )
    fidelity = {model: score("concepts", model, "trance", "fidelity") for model in NETWORKS}
    gaps, our_gaps = (
        {model: score("concepts", model, "trance", name) - fidelity[model] for model in NETWORKS}
        for name in ("uncentred_coherence", "coherence")
    )
    rows = printed("trance_table2").query("method == 'trance'")
    gap = (rows.coherence - rows.fidelity).mean()
    claims.append(
        Claim(
            "Coherence exceeds Fidelity (Fig. 7)",
            "The two logits move together even where they are not close.",
            f"{gap:+.1f}, in every class",
            f"with uncentred Coherence {per_network(gaps, '+')}; with ours {per_network(our_gaps, '+')}",
            "",
            verdict_on_leads(gaps, gap) + " with uncentred Coherence",
        )
    )
    return claims


def class_and_cost_claims() -> list[Claim]:
    concepts = table("concepts").set_index(["method", "model", "class"])
    trance, nmf = concepts.loc["trance"], concepts.loc["ice-nmf"]
    rates = table("accuracy").set_index(["model", "class"]).true_positive_rate

    def correlation(scores: pd.DataFrame) -> tuple[float, float]:
        """Spearman's, of the classes' means over both networks, with an exact p-value."""
        x, y = (stats.rankdata(values.groupby("class").mean()) for values in (rates, scores.faith_centred))
        test = stats.permutation_test([x], lambda x: stats.pearsonr(x, y)[0], permutation_type="pairings")
        return test.statistic, test.pvalue

    (rho, p_value), (constant_rho, _) = correlation(trance), correlation(concepts.loc["constant mean"])
    shared = ", but the constant mean follows it too" if constant_rho > rho / 2 else ""
    forward = concepts.forward_seconds.groupby("model").median()
    ratio = trance.predict_seconds.add(forward, level="model") / nmf.predict_seconds.add(forward, level="model")
    explaining = (trance.explain_seconds / nmf.explain_seconds).groupby("model").median()
    fitting = (trance.fit_seconds / nmf.fit_seconds).groupby("model").median()
    paper = printed("trance_table4").contrasting
    contrasting, slower = over_classes(trance.contrasting), over_classes(ratio)
    chance = relations.contrasting_by_chance(32)
    literal = table("vae_scaling", "quick").set_index("method")
    shown = {
        name: f"{100 * row.fidelity:.0f} [{100 * row.fidelity_low:.0f}, {100 * row.fidelity_high:.0f}]"
        for name, row in literal.iterrows()
    }
    return [
        Claim(
            "Faithfulness follows the class's true-positive rate (Section V-D)",
            "Classes that the network gets right more often are explained better.",
            "no figure",
            f"rank correlation {rho:+.2f} over five classes, p = {p_value:.2f}; rates {rates.min():.2f} to {rates.max():.2f}",
            f"constant mean: {constant_rho:+.2f}",
            (YES + shared if rho > 0 else NO) if p_value < 0.05 else f"{UNCLEAR}: five classes cannot tell",
        ),
        Claim(
            "The VAE's cost does not show at inference (Section VI-C)",
            "Once it is trained, using the VAE takes no longer than using NMF.",
            "no figure",
            f"a prediction takes {slower:.2f} times NMF's time, forward pass included",
            f"times NMF's, to explain an image: {per_network(explaining.to_dict(), '.1f')}; to fit: {per_network(fitting.to_dict(), '.0f')}",
            f"{YES} for a prediction (within a tenth); contributions cost more"
            if slower.high < 1.1
            else NO
            if slower.low > 1.1
            else UNCLEAR,
        ),
        Claim(
            "About 20 of 32 concepts are contrasting (Table IV)",
            "Most concepts' weights stand out from the rest. The definition of standing out is ours.",
            f"{paper.min()} to {paper.max()}, mean {paper.mean():.1f}",
            f"{contrasting:.1f}",
            f"normal noise: {chance:.1f}",
            (YES if paper.min() <= contrasting.low else NO if contrasting.high < paper.mean() else UNCLEAR)
            + ("; noise gives the printed count" if paper.min() <= chance <= paper.max() else ""),
        ),
        Claim(
            "The VAE trains with the stated recipe (Section V-A, Fig. 5)",
            "The settings as printed give a working autoencoder. This row rests on the bundled monuments and raw logits.",
            "losses converge",
            f"Fidelity {shown['as printed']} read literally, {shown['as printed, but our scaling']} with our scaling (notebook 02)",
            f"constant mean: {shown['constant mean']}",
            YES
            if literal.fidelity_low["as printed"] > literal.fidelity["constant mean"]
            else f"{NO} under our reading of the loss, whose weights the paper leaves open",
        ),
    ]


def layer_and_distortion_claims(centred: bool) -> list[Claim]:
    def at(layer: int, count: int = 32) -> Estimate:
        return estimate("layers", R18, f"layer{layer} {count}", centred=centred)

    more, steps = at(4) - at(4, 8), [at(4) - at(n) for n in (3, 2, 1)]
    claims = [
        Claim(
            "The last layer is the most faithful (Fig. 8)",
            "Concepts of earlier layers keep the logit less well.",
            "a plot",
            "; ".join(f"layer{n} {at(n)}" for n in (4, 3, 2, 1)),
            "the constant mean: " + ", ".join(f"{at(n, 0).value:.1f}" for n in (4, 3, 2, 1)),
            YES if all(step.low > 0 for step in steps) else NO if any(step.high < 0 for step in steps) else UNCLEAR,
        ),
        Claim(
            "The number of concepts matters little (Fig. 8)",
            "Eight concepts do about as well as 32.",
            "a plot",
            f"32 against 8 concepts: {more:+}",
            f"8 against the constant mean: {at(4, 8) - at(4, 0):+}",
            verdict_on_smallness([more]),
        ),
    ]
    accuracy = table("distortions").groupby(["kind", "level"]).accuracy.mean()
    texts = {
        "noise": ("Noise hurts (Fig. 9)", "Noisy images are explained less faithfully.", "Faith falls"),
        "warp": (
            "Warping hurts (Fig. 10)",
            "Warped images are explained less faithfully.",
            f"by under {MARGINAL} points",
        ),
        "rotation": (
            "Rotation does not hurt (Fig. 11)",
            "Turned images are explained as faithfully.",
            "Faith and accuracy are stable",
        ),
    }
    for kind, words in texts.items():
        levels, score = accuracy[kind].index, partial(estimate, "distortions", R18, centred=centred)
        changes = [score(f"{kind} {n:g}") - score("none 0") for n in levels]
        fall = score("none 0") - score(f"{kind} {levels[-1]:g}")
        verdict = verdict_on_smallness(changes) if kind == "rotation" else verdict_on_lead(fall, 0)
        ours = "the change in Faith at " + "; ".join(f"{n:g}: {change:+}" for n, change in zip(levels, changes))
        control = f"accuracy {accuracy['none', 0]:.2f} clean, then " + ", ".join(f"{a:.2f}" for a in accuracy[kind])
        claims.append(Claim(*words, ours, control, verdict))
    return claims


UNTESTED = [
    Claim(
        "The networks' accuracy (Table I)",
        "The six networks classify ImageNet as well as stated.",
        "76.8 to 80.2",
        "not measured",
        "torchvision states 69.8 for ResNet-18",
        f"{UNTESTABLE}: needs ILSVRC2012's validation set",
    ),
    Claim(
        "The same holds for InceptionV3 and three more networks",
        "The method does not depend on the network.",
        "Tables III, IV",
        "not measured",
        "",
        f"{UNTESTABLE}: their weights were out of reach",
    ),
    Claim(
        "Contributions add up to near the logit (Fig. 2)",
        "The concepts' shares account for the network's score.",
        "0.87 against 12.22",
        "exact, with a baseline and a residual (notebook 04)",
        "",
        f"{UNTESTABLE}: the printed totals do not, and ours do by definition",
    ),
    Claim(
        "Bessel maps are clearer and avoid duplicates",
        "A reader understands them better than masks.",
        "pictures",
        "they change a map's contrast, not its order (notebook 03)",
        "",
        f"{UNTESTABLE}: needs a study with people",
    ),
    Claim(
        "Shared, duplicate and ambiguous concepts are rare (Fig. 12)",
        "Most concepts are one thing, and their own.",
        "pictures",
        "each can be found by measurement (notebook 09)",
        "mismatched images",
        f"{UNTESTABLE}: no rate is given",
    ),
]
