"""TraNCE's claims in the ledger's order, and those of them that rest on the capped study alone."""

import pandas as pd
from scipy import stats

from trance_lib.experiments.published import backbone, printed, with_uncentred_faith
from trance_lib.metrics import relations

from . import distortions, heat_maps, rules, vae_claims
from .claims import Claim, Test
from .results import (
    FIVE_CLASSES,
    NETWORK_NAMES,
    PRINTED_TABLES,
    RESNET18_A1,
    Estimate,
    estimate,
    held_out_logits,
    interval,
    select,
    table,
)
from .tables import markdown, method_name

N_CONCEPTS = 32
MIN_DUPLICATE_CORRELATION = 0.9  # of two concepts' maps
MAX_COUNT_DIFFERENCE = 2  # from Table IV's number of contrasting concepts
MAX_SUM_DIFFERENCE = 0.2  # as a share of the logit
MAX_P_VALUE = 0.05
NEEDS_PEOPLE = "That needs a study with people."


def all_claims() -> list[Claim]:
    return [
        vae_claims.value_claim("fidelity"),
        vae_claims.value_claim("faith"),
        *map(vae_claims.lead_claim, ("ice-pca", "ice-nmf", "ice-kmeans")),
        vae_claims.craft_claim(),
        heat_maps.attribution_claim(),
        vae_claims.activation_claim(),
        vae_claims.coherence_claim(),
        vae_claims.loss_claim(),
        vae_claims.recipe_claim(),
        prototype_claim(),
        sum_claim(),
        last_layer_claim(),
        concept_count_claim(),
        distortions.noise_claim(),
        distortions.warp_claim(),
        distortions.rotation_claim(),
        distortions.accuracy_falls_claim(),
        distortions.accuracy_is_stable_claim(),
        distortions.similarity_claim(),
        rate_claim(),
        contrast_claim(),
        other_networks_claim(),
        stability_claim(),
        cost_claim(),
        overlap_claim(),
        Claim(
            "Bessel maps are clearer than masks",
            "Section V-B",
            f"{NEEDS_PEOPLE} They change a map's contrast, and not its order.",
        ),
        Claim("Prototypes make sense, and less so under distortion", "Sections V-B and VI-A", NEEDS_PEOPLE),
        Claim("Faith earns more trust than Fidelity alone", "Section VI-C", NEEDS_PEOPLE),
        Claim(
            "A saved explainer needs no training images",
            "Section VI-C",
            "That is a matter of design, and not a measurement.",
        ),
        Claim(
            "The networks are as accurate as printed",
            "Table I",
            "It is [out of reach](#conditions). It gives ResNet-18 76.8%, where torchvision states 69.8%.",
        ),
    ]


def _concepts() -> pd.DataFrame:
    return with_uncentred_faith(table("concepts")).set_index(["method", "model", "class"]).sort_index()


def prototype_claim() -> Claim:
    likeness = table("overlap").groupby(["method", "model", "class"]).likeness.mean()
    both = pd.concat([likeness, 100 * _concepts().coherence_uncentred], axis=1, join="inner")
    differences = both.loc["trance"] - both.loc["ice-nmf"]
    n_agreeing = int((differences.likeness * differences.coherence_uncentred > 0).sum())
    p_value = stats.binomtest(n_agreeing, len(differences), alternative="greater").pvalue
    count = f"{n_agreeing} of {len(differences)}"
    rows = [
        (method_name(method), f"{means.coherence_uncentred:.1f}", f"{means.likeness:.2f}")
        for method, means in both.groupby("method").mean().loc[["trance", "ice-nmf"]].iterrows()
    ]
    return Claim(
        "Coherence reflects consistent prototypes",
        "Proposition 2 and Section VI-C",
        f"Both put TraNCE and NMF in the same order in {count} classes.",
        [
            Test(
                "InceptionV3, sign test",
                f"{count}, p = {p_value:.2f}",
                rules.YES if p_value < MAX_P_VALUE else rules.UNCLEAR,
            )
        ],
        measure="Same order",
        evidence=[
            "Coherence is computed from logits, and never sees a prototype. Our measure of consistency, *likeness*, is the mean cosine between a concept's prototypes where it peaks. "
            f"Random vectors have a likeness of {likeness['random vectors'].mean():.2f}.",
            markdown(["Method", "Coherence", "Likeness"], rows),
        ],
        is_capped=True,
    )


def sum_claim() -> Claim:
    images = table("local")
    share = images.first_order / images.logit
    baseline = (images.baseline / images.logit).mean()
    verdict = rules.under_our_definition(rules.on_smallness([interval(share - 1)], MAX_SUM_DIFFERENCE))
    return Claim(
        "Contributions add up to near the logit",
        "Section V-B, though Fig. 2 itself has 0.87 against 12.22",
        f"Not in our VAE, whose baseline holds {baseline:.0%} of the logit.",
        [Test(f"{len(images)} images, both networks", f"{interval(share):.2f}", verdict)],
        measure="Sum over the logit",
        evidence=[
            f"The sum is of similarity times weight, and within {MAX_SUM_DIFFERENCE} of 1 would count. "
            f"But our VAE is centred, so with every concept off it still gives {baseline:.0%} of the logit. The paper's sum has no term for that. "
            f"[Our own split](methods.md#contributions), with a baseline and a residual, misses the logit by {images.gap.abs().max():.3f} at most."
        ],
        is_capped=True,
    )


def _layer_faith(model: str, depth: int, n_concepts: int = N_CONCEPTS) -> Estimate:
    """Depth 0 is the last layer, and 0 concepts are the constant mean."""
    layer = select(table("layers"), model=model, depth=depth).layer.iloc[0]
    return estimate(held_out_logits("layers", model, f"{layer} {n_concepts}"), "faith")


def last_layer_claim() -> Claim:
    leads = {}
    rows = []
    for model in PRINTED_TABLES:
        network = NETWORK_NAMES[model]
        last, *earlier = [_layer_faith(model, depth) for depth in range(4)]
        leads[network] = min((last - layer for layer in earlier), key=lambda lead: lead.low)
        rows.append((network, *(f"{layer.value:.1f}" for layer in [last, *earlier])))
        rows.append(("– constant mean", *(f"{_layer_faith(model, depth, 0).value:.1f}" for depth in range(4))))
    return Claim(
        "The last layer is the most faithful",
        "Fig. 8",
        f"By {min(lead.value for lead in leads.values()):.1f} points or more, as it is for a constant answer.",
        [Test(network, f"{lead:+}", rules.on_lead(lead)) for network, lead in leads.items()],
        measure="Lead over the next best",
        evidence=[markdown(["Faith", "Last", "−1", "−2", "−3"], rows)],
        is_capped=True,
    )


def concept_count_claim() -> Claim:
    gains = {model: _layer_faith(model, 0) - _layer_faith(model, 0, 8) for model in PRINTED_TABLES}
    over_control = [
        f"{_layer_faith(model, 0, 8).value - _layer_faith(model, 0, 0).value:+.1f} on {NETWORK_NAMES[model]}"
        for model in PRINTED_TABLES
    ]
    return Claim(
        "The number of concepts matters little",
        "Fig. 8",
        f"32 concepts add at most {max(gain.value for gain in gains.values()):.1f} points to the Faith of 8.",
        [Test(NETWORK_NAMES[model], f"{gain:+}", rules.on_smallness([gain])) for model, gain in gains.items()],
        measure="32 concepts over 8",
        evidence=[f"Eight concepts lead the constant mean by {' and '.join(over_control)}."],
        is_capped=True,
    )


def rate_claim() -> Claim:
    faith = _concepts().faith_uncentred
    rates = table("accuracy").set_index(["model", "class"]).true_positive_rate[faith["trance"].index]
    rate_ranks = stats.rankdata(rates.groupby("class").mean())

    def correlation(method: str) -> tuple[float, float]:
        """Spearman's, of the classes' means over the networks, with an exact p-value."""
        faith_ranks = stats.rankdata(faith[method].groupby("class").mean())
        test = stats.permutation_test(
            [rate_ranks], lambda ranks: stats.pearsonr(ranks, faith_ranks)[0], permutation_type="pairings"
        )
        return test.statistic, test.pvalue

    rho, p_value = correlation("trance")
    verdict = rules.UNCLEAR
    if p_value < MAX_P_VALUE:
        verdict = rules.YES if rho > 0 else rules.NO
    return Claim(
        "Faith follows the true-positive rate",
        "Section V-D",
        f"The rank correlation is {rho:+.2f}, over only {len(rate_ranks)} classes.",
        [Test(f"{len(rate_ranks)} classes in {len(rates)} cells", f"{rho:+.2f}, p = {p_value:.2f}", verdict)],
        measure="Rank correlation",
        evidence=[f"For the constant mean it is {correlation('constant mean')[0]:+.2f}."],
        is_capped=True,
    )


def _table_four() -> pd.DataFrame:
    """Our TraNCE cells, with the printed columns beside them."""
    ours = _concepts().loc["trance"].reset_index()
    ours["backbone"] = ours.model.map(backbone)
    return ours.merge(printed("trance_table4"), on=["backbone", "wordnet_id"], suffixes=("", "_printed"))


def contrast_claim() -> Claim:
    cells = _table_four()
    printed_count = cells.contrasting_printed.mean()
    verdict = rules.on_smallness([interval(cells.contrasting - printed_count)], MAX_COUNT_DIFFERENCE)
    figure = f"{interval(cells.contrasting):.1f} *({printed_count:.1f})*"
    return Claim(
        "About 20 of 32 concepts are contrasting",
        "Table IV",
        f"We count {cells.contrasting.mean():.0f}, by our own definition.",
        [Test(f"{len(cells)} cells", figure, rules.under_our_definition(verdict))],
        measure="Count *(printed)*",
        evidence=[
            f"Within {MAX_COUNT_DIFFERENCE} would count. We call a concept contrasting if its weight lies over half a standard deviation from the mean. "
            f"Normal noise would give {relations.contrasting_by_chance(N_CONCEPTS):.1f}. [The cells are below](#table-iv)."
        ],
        is_capped=True,
    )


def other_networks_claim() -> Claim:
    cells = _table_four()
    tests = []
    for model, classes in cells.groupby("model"):
        ours = interval(100 * classes.faith_uncentred)
        printed_faith = classes.faith_printed.mean()
        tests.append(
            Test(NETWORK_NAMES[model], f"{ours:.1f} *({printed_faith:.1f})*", rules.on_value(ours, printed_faith))
        )
    return Claim(
        "Faith is high on other networks and classes",
        "Table IV",
        f"It is {100 * cells.faith_uncentred.mean():.1f} over {len(cells)} cells, against {cells.faith_printed.mean():.1f}.",
        tests,
        measure="Faith *(printed)*",
        is_capped=True,
    )


def stability_claim() -> Claim:
    stability = _concepts().stability_seeds
    nmf = stability["ice-nmf"].dropna()
    vae = stability["trance"].dropna()
    lead = interval(vae - nmf)
    halves = select(table("concepts", FIVE_CLASSES), model=RESNET18_A1).groupby("method").stability_halves.mean()
    return Claim(
        "NMF is less stable than a VAE",
        "Section III-B",
        f"From our start, its seeds agree to {nmf.mean():.2f}, and the VAE's to {vae.mean():.2f}.",
        [Test(f"Three seeds, {len(vae)} cells", f"{lead:+.2f}", rules.under_our_definition(rules.on_lead(lead)))],
        measure="The VAE's lead in agreement",
        evidence=[
            "Agreement is the mean cosine of matched concepts. Our NMF starts from NNDSVD, which is hardly random, and the paper has a random start in mind. "
            f"Between two halves of the images, NMF agrees to {halves['ice-nmf']:.2f} and the VAE to {halves['trance']:.2f} ([on ResNet-18](comparisons.md#tests-that-no-method-optimises))."
        ],
        is_capped=True,
    )


def cost_claim() -> Claim:
    concepts = _concepts()
    vae = concepts.loc["trance"]
    nmf = concepts.loc["ice-nmf"]
    forward = concepts.forward_seconds.groupby("model").median()
    ratio = vae.predict_seconds.add(forward, level="model") / nmf.predict_seconds.add(forward, level="model")
    explaining = (vae.explain_seconds / nmf.explain_seconds).median()
    fitting = (vae.fit_seconds / nmf.fit_seconds).median()
    return Claim(
        "The VAE costs little at inference",
        "Section VI-C",
        f"A prediction takes {ratio.mean():.2f} times as long as through NMF.",
        [
            Test(
                "A prediction, with its forward pass",
                f"{interval(ratio):.2f}",
                rules.on_smallness([interval(ratio - 1)], rules.MAX_RELATIVE_CHANGE),
            )
        ],
        measure="Time over NMF's",
        evidence=[f"Explaining an image takes {explaining:.1f} times as long, and the capped fit {fitting:.0f} times."],
        is_capped=True,
    )


def overlap_claim() -> Claim:
    def count(correlations: pd.Series) -> str:
        return f"{(correlations > MIN_DUPLICATE_CORRELATION).sum()} of {len(correlations)}"

    within = select(table("overlap"), method="trance").nearest
    return Claim(
        "Duplicate and shared concepts are rare",
        "Fig. 12",
        f"No rate is printed. Maps correlate above {MIN_DUPLICATE_CORRELATION} for {count(within)} concepts within a class, and {count(table('shared').nearest)} between eagle and macaw.",
    )
