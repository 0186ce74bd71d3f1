"""TraNCE's claims."""

import pandas as pd
from scipy import stats

from trance_lib.attribution import METHODS as ATTRIBUTIONS
from trance_lib.experiments.published import printed
from trance_lib.metrics import relations

from .claims import MARGINAL, NO, UNTESTABLE, YES, Claim, per_network, verdict_on_leads
from .results import CONCEPT_METHODS, NETWORKS, R18, R50, ROOT, Estimate, estimate, over_classes, table


def comparison_claims() -> list[Claim]:
    paper = printed("trance_table2").pivot(index="class", columns="method", values="faith")
    own = {model: estimate("concepts", model, "trance") for model in NETWORKS}
    constant = per_network({model: estimate("concepts", model, "constant mean").value for model in NETWORKS}, ".1f")
    claims = [
        Claim(
            "TraNCE's Faith is about 99 (Table II)",
            f"{paper['trance'].mean():.1f}",
            per_network(own),
            f"constant mean: {constant}",
            YES if own[R50].high > paper["trance"].min() else f"{NO} with our weights and held-out images",
        )
    ]
    for method, name in list(CONCEPT_METHODS.items())[1:]:
        leads = {model: own[model] - estimate("concepts", model, method) for model in NETWORKS}
        claim = f"The VAE beats {'the linear reducer ' * method.startswith('ice')}{name} in Faith"
        lead = f"{(paper['trance'] - paper[method]).mean():+.1f}"
        claims.append(
            Claim(claim, lead, per_network(leads, "+"), "paired, on the same images", verdict_on_leads(leads))
        )

    leads, best = {}, {}
    for model in NETWORKS:
        best[model] = max(ATTRIBUTIONS, key=lambda name, model=model: estimate("attribution", model, name).value)
        leads[model] = estimate("concepts", model, "trance", images=20) - estimate("attribution", model, best[model])
    random_map = per_network({model: estimate("attribution", model, "random map").value for model in NETWORKS}, ".1f")
    claims.append(
        Claim(
            "TraNCE beats every attribution method in Faith",
            f"{paper['trance'].mean() - paper[list(ATTRIBUTIONS)].mean().max():+.1f} over the best",
            "; ".join(f"{NETWORKS[model]} {leads[model]:+} over {best[model]}" for model in NETWORKS),
            f"random map: {random_map}",
            verdict_on_leads(leads) + ", under our reading of how a map predicts",
        )
    )
    gaps = {
        m: estimate("concepts", m, "trance", "coherence") - estimate("concepts", m, "trance", "fidelity")
        for m in NETWORKS
    }
    rows, paper_rows = (
        table("concepts").query("method == 'trance'"),
        printed("trance_table2").query("method == 'trance'"),
    )
    claims.append(
        Claim(
            "Coherence exceeds Fidelity (Fig. 7)",
            f"{(paper_rows.coherence - paper_rows.fidelity).mean():+.1f}, in every class",
            f"{per_network(gaps, '+')}; in {(rows.coherence > rows.fidelity).sum()} of {len(rows)} fits' means",
            f"Coherence of noise: {100 * rows.coherence_chance.min():.0f} to {100 * rows.coherence_chance.max():.0f}",
            verdict_on_leads(gaps),
        )
    )
    return claims


def class_and_cost_claims() -> list[Claim]:
    concepts = table("concepts").set_index(["method", "model", "class"])
    trance, nmf = concepts.loc["trance"], concepts.loc["ice-nmf"]
    rates = table("accuracy").set_index(["model", "class"]).true_positive_rate

    def correlation(scores: pd.DataFrame) -> tuple[float, float]:
        """Spearman's, of the classes' means over both networks, with an exact p-value."""
        x, y = (stats.rankdata(values.groupby("class").mean()) for values in (rates, scores.faith))
        test = stats.permutation_test([x], lambda x: stats.pearsonr(x, y)[0], permutation_type="pairings")
        return test.statistic, test.pvalue

    (rho, p_value), (constant_rho, _) = correlation(trance), correlation(concepts.loc["constant mean"])
    shared = ", but the constant mean follows it too" if constant_rho > rho / 2 else ""
    forward = concepts.forward_seconds.groupby("model").median()
    ratio = trance.predict_seconds.add(forward, level="model") / nmf.predict_seconds.add(forward, level="model")
    explaining = (trance.explain_seconds / nmf.explain_seconds).groupby("model").median()
    fitting = (trance.fit_seconds / nmf.fit_seconds).groupby("model").median()
    paper = printed("trance_table4").contrasting
    _, contrasting = over_classes(trance.contrasting, 1)
    chance = relations.contrasting_by_chance(32)
    literal = pd.read_csv(ROOT / "results" / "quick" / "vae_scaling.csv").set_index("method")
    shown = {
        name: f"{100 * row.fidelity:.0f} [{100 * row.fidelity_low:.0f}, {100 * row.fidelity_high:.0f}]"
        for name, row in literal.iterrows()
    }
    return [
        Claim(
            "Faithfulness follows the class's true-positive rate (Section V-D)",
            "no figure",
            f"rank correlation {rho:+.2f} over five classes, p = {p_value:.2f}; rates {rates.min():.2f} to {rates.max():.2f}",
            f"constant mean: {constant_rho:+.2f}",
            (YES + shared if rho > 0 else NO) if p_value < 0.05 else f"{UNTESTABLE}: five classes cannot tell",
        ),
        Claim(
            "The VAE's cost does not show at inference (Section VI-C)",
            "no figure",
            f"a prediction takes {over_classes(ratio, 2)[1]} times NMF's time, forward pass included",
            f"times NMF's, to explain an image: {per_network(explaining.to_dict(), '.1f')}; to fit: {per_network(fitting.to_dict(), '.0f')}",
            f"{YES} for a prediction (within a tenth); contributions cost more" if ratio.mean() < 1.1 else NO,
        ),
        Claim(
            "About 20 of 32 concepts are contrasting (Table IV)",
            f"{paper.min()} to {paper.max()}, mean {paper.mean():.1f}",
            contrasting,
            f"normal noise: {chance:.1f}",
            (YES if paper.min() <= trance.contrasting.mean() <= paper.max() else NO)
            + ("; noise gives the printed count" if paper.min() <= chance <= paper.max() else ""),
        ),
        Claim(
            "The VAE trains with the stated recipe (Section V-A, Fig. 5)",
            "losses converge",
            f"Fidelity {shown['as printed']} read literally, {shown['as printed, but our scaling']} with our scaling (notebook 02)",
            f"constant mean: {shown['constant mean']}",
            YES
            if literal.fidelity_low["as printed"] > literal.fidelity["constant mean"]
            else f"{NO}: it collapses; the paper leaves the loss's weights open",
        ),
    ]


def layer_and_distortion_claims() -> list[Claim]:
    def at(layer: int, count: int = 32) -> Estimate:
        return estimate("layers", R18, f"layer{layer} {count}")

    more = at(4) - at(4, 8)
    claims = [
        Claim(
            "Deeper layers are more faithful (Fig. 8)",
            "a plot",
            "; ".join(f"layer{n} {at(n)}" for n in (4, 3, 2, 1)),
            "constant mean: " + ", ".join(f"{at(n, 0).value:.1f}" for n in (4, 3, 2, 1)),
            NO
            if not all((at(4) - at(n)).low > 0 for n in (3, 2, 1))
            else YES
            if at(3).value > at(2).value > at(1).value
            else f"{YES} for the last layer; the earlier ones are not in order",
        ),
        Claim(
            "The number of concepts matters little (Fig. 8)",
            "a plot",
            f"32 against 8 concepts: {more:+}",
            f"8 against the constant mean: {at(4, 8) - at(4, 0):+}",
            YES
            if more.high < MARGINAL
            else f"{NO}: over {MARGINAL} points"
            if more.low > MARGINAL
            else f"{NO}: the gain may be over {MARGINAL} points",
        ),
    ]
    accuracy = table("distortions").groupby(["kind", "level"]).accuracy.mean()
    texts = {
        "noise": ("Noise hurts (Fig. 9)", "Faith falls"),
        "warp": ("Warping hurts (Fig. 10)", f"by under {MARGINAL} points"),
        "rotation": ("Rotation does not hurt (Fig. 11)", "Faith and accuracy are stable"),
    }
    for kind, (claim, said) in texts.items():
        levels = accuracy[kind].index
        changes = [
            estimate("distortions", R18, f"{kind} {n:g}") - estimate("distortions", R18, "none 0") for n in levels
        ]
        harmless = all(change.low > -MARGINAL for change in changes)
        reproduced = harmless if kind == "rotation" else changes[-1].high < 0
        trend = "falls" if changes[-1].high < 0 else "rises" if changes[-1].low > 0 else "shows no clear change"
        verdict = YES if reproduced else f"{NO}: Faith {trend} at the strongest level"
        ours = "; ".join(f"{n:g}: {change:+}" for n, change in zip(levels, changes))
        control = f"accuracy {accuracy['none', 0]:.2f} clean, then " + ", ".join(f"{a:.2f}" for a in accuracy[kind])
        claims.append(Claim(claim, said, ours, control, verdict))
    return claims


UNTESTED = [
    Claim(
        "The networks' accuracy (Table I)",
        "76.8 to 80.2",
        "not measured",
        "torchvision states 69.8 for ResNet-18",
        f"{UNTESTABLE}: needs ILSVRC2012's validation set",
    ),
    Claim(
        "The same holds for InceptionV3 and three more networks",
        "Tables III, IV",
        "not measured",
        "",
        f"{UNTESTABLE}: their weights were out of reach",
    ),
    Claim(
        "Contributions add up to near the logit (Fig. 2)",
        "0.87 against 12.22",
        "exact, with a baseline and a residual (notebook 04)",
        "",
        f"{UNTESTABLE}: the printed totals do not, and ours do by definition",
    ),
    Claim(
        "Bessel maps are clearer and avoid duplicates",
        "pictures",
        "they change a map's contrast, not its order (notebook 03)",
        "",
        f"{UNTESTABLE}: needs a study with people",
    ),
    Claim(
        "Shared, duplicate and ambiguous concepts are rare (Fig. 12)",
        "pictures",
        "each can be found by measurement (notebook 09)",
        "mismatched images",
        f"{UNTESTABLE}: no rate is given",
    ),
]
