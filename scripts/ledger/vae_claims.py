"""TraNCE's claims about its VAE and the other concept methods, which the full-scale study tests."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from trance_lib.experiments.scale import DEFAULT_VAE, FULL_VAE, POOLED_CRAFT, POOLED_NMF, PRINTED_VAE
from trance_lib.metrics.faith import fidelity

from . import rules, scale
from .claims import Claim, Test
from .results import (
    FIVE_CLASSES,
    FULL,
    NETWORK_NAMES,
    PRINTED_TABLES,
    RESNET50,
    RESNET50_A1,
    Estimate,
    Logits,
    estimate,
    held_out_logits,
    normal,
    points,
    printed_mean,
    select,
    table,
)
from .scale import ALL, FITTED, HELD, SIDES
from .tables import markdown, method_name

CONTROL = "constant mean"


@dataclass(frozen=True)
class Condition:
    """Images and a network on which methods can be compared."""

    name: str
    model: str
    logits: Callable[[str], dict[str, Logits]]  # of a method

    def score(self, method: str, score: str = "faith") -> Estimate:
        return estimate(self.logits(method), score)


def capped_logits(model: str, method: str) -> dict[str, Logits]:
    if method == POOLED_CRAFT:
        return held_out_logits("pooled", model, "craft")
    return held_out_logits("concepts", model, method)


def capped_conditions() -> list[Condition]:
    return [
        Condition(f"Capped, {NETWORK_NAMES[model]}, held out", model, partial(capped_logits, model))
        for model in PRINTED_TABLES
    ]


def full_conditions(size: str = ALL) -> list[Condition]:
    """Held out, and then fitted."""
    return [Condition(side.capitalize(), RESNET50, partial(scale.logits, side=side, size=size)) for side in SIDES]


def _on_both_sides(measure: Callable[[Condition], str]) -> str:
    held, fitted = full_conditions()
    return f"{measure(held)} held out and {measure(fitted)} fitted"


def value_claim(score: str) -> Claim:
    printed = printed_mean(RESNET50, "trance", score)
    tests = []
    for condition in full_conditions():
        ours = condition.score(FULL_VAE, score)
        figure = f"{ours} *({printed:.1f})*; {points(condition.logits(CONTROL), score):.1f}"
        tests.append(Test(condition.name, figure, rules.on_value(ours, printed)))
    finding = _on_both_sides(lambda condition: f"{points(condition.logits(FULL_VAE), score):.1f}")
    return Claim(
        f"{score.capitalize()} is about {printed:.0f}",
        "Table II",
        f"It is {finding}.",
        tests,
        measure="Ours *(printed)*; constant mean",
    )


def lead_over(rival: str, condition: Condition, score: str = "faith") -> Estimate:
    return condition.score(FULL_VAE, score) - condition.score(rival, score)


def lead_claim(rival: str) -> Claim:
    printed = printed_mean(RESNET50, "trance", "faith") - printed_mean(RESNET50, rival, "faith")
    tests = []
    for condition in full_conditions():
        lead = lead_over(rival, condition)
        tests.append(Test(condition.name, f"{lead:+} *({printed:+.1f})*", rules.on_lead(lead, printed)))
    evidence = []
    if rival == "ice-pca":
        evidence = [
            "Held-out Fidelity for each class and seed. PCA's fit is not random.",
            _by_seed(rival),
            "With fewer images the lead is:",
            _lead_by_images(rival),
            "The capped VAE shows how much it matters which images are scored. These are five classes on the a1 weights, with centred logits:",
            _fitted_and_held_out(),
        ]
    finding = _on_both_sides(lambda condition: f"{lead_over(rival, condition).value:+z.1f}")
    return Claim(
        f"The VAE beats {method_name(rival)}",
        "Table II",
        f"Its lead in Faith is {finding}.",
        tests,
        measure="Lead in Faith *(printed)*",
        evidence=evidence,
    )


def _by_seed(rival: str) -> str:
    rows = []
    for name, (reference, predicted) in scale.logits(FULL_VAE, HELD).items():
        by_seed = ", ".join(f"{100 * value:.1f}" for value in fidelity(reference, predicted))
        rows.append((name.capitalize(), by_seed, f"{100 * fidelity(*scale.logits(rival, HELD)[name]).mean():.1f}"))
    return markdown(["Fidelity", "TraNCE, by seed", method_name(rival)], rows)


def _lead_by_images(rival: str) -> str:
    rows = [
        (size, *(f"{lead_over(rival, condition):+}" for condition in full_conditions(size)))
        for size in scale.SIZES[:-1]
    ]
    return markdown(["Images a class", "Held out", "Fitted"], rows)


def _fitted_and_held_out() -> str:
    methods = ("trance", "ice-pca", "ice-nmf")
    rows = []
    for side, name in {HELD: "concepts", FITTED: "fitted"}.items():
        means = 100 * select(table(name, FIVE_CLASSES), model=RESNET50_A1).groupby("method").fidelity_centred.mean()
        rows.append((side.capitalize(), *(f"{means[method]:.1f}" for method in methods)))
    return markdown(["Fidelity", *map(method_name, methods)], rows)


def better_craft(condition: Condition) -> str:
    return max(("craft", POOLED_CRAFT), key=lambda method: points(condition.logits(method), "fidelity"))


def _gain(reference: np.ndarray, predicted: np.ndarray) -> float:
    """The slope, through 0, of the rebuilt logit on the true one."""
    return predicted.mean(0) @ reference / (reference @ reference)


def _mean_gain(by_class: dict[str, Logits]) -> float:
    return np.mean([_gain(*logits) for logits in by_class.values()])


def _shrinkage_row(title: str, by_class: dict[str, Logits]) -> tuple[str, ...]:
    rescaled = {name: (true, rebuilt / _gain(true, rebuilt)) for name, (true, rebuilt) in by_class.items()}
    score = points(by_class, "fidelity")
    return title, f"{score:.1f}", f"{_mean_gain(by_class):.2f}", f"{points(rescaled, 'fidelity'):.1f}"


def _shrinkage_table() -> str:
    titles = {"craft": "CRAFT", POOLED_CRAFT: "CRAFT on the pooled map", POOLED_NMF: "NMF of whole images, pooled"}
    rows = [_shrinkage_row(title, scale.logits(method, HELD)) for method, title in titles.items()]
    for condition in capped_conditions():
        title = f"CRAFT, capped, {NETWORK_NAMES[condition.model]}"
        rows.append(_shrinkage_row(title, condition.logits(better_craft(condition))))
    return markdown(["Held out", "Fidelity", "Gain", "Rescaled"], rows)


def craft_claim() -> Claim:
    tests = []
    for condition in full_conditions():
        lead = lead_over(better_craft(condition), condition)
        verdict = rules.under_our_definition(rules.on_smallness([lead], rules.LEVEL))
        tests.append(Test(condition.name, f"{lead:+}", verdict))
    held, _ = full_conditions()
    gain = _mean_gain(held.logits(better_craft(held)))
    peers = select(table("craft_xai", FULL), images="cropped", shift=0).set_index("code")
    ours = peers.loc["ours"]
    theirs = peers.loc["Craft-xai"]
    return Claim(
        "The VAE is level with CRAFT",
        f"Table II prints a Fidelity of {printed_mean(RESNET50, 'craft', 'fidelity'):.1f} for CRAFT, and does not say how CRAFT rebuilt the activations",
        f"As we score it, CRAFT shrinks the logit to {gain:.0%}.",
        tests,
        measure="Lead in Faith",
        evidence=[
            "CRAFT is scored by the better of rebuilding each position and rebuilding the pooled map. Most of its error is shrinkage. "
            "*Gain* is the rebuilt logit over the true one, and *rescaled* is the Fidelity once each class's gain is divided out.",
            _shrinkage_table(),
            f"**The shrinkage comes from the method.** Fitted on the same {theirs.fitted_on:.0f} churches with ResNet-34, Craft-xai 0.0.3 has a Fidelity of "
            f"{100 * theirs.fidelity:.1f} and a gain of {theirs.gain:.2f}. Our code has {100 * ours.fidelity:.1f} and {ours.gain:.2f}. "
            f"CRAFT learns its concepts from enlarged 64 px patches, whose rebuilt church logit averages {theirs.patch_logit:.1f}, against {theirs.logit:.1f} for whole images. "
            "Concepts from such patches lack much of what a whole church excites, and NMF has no intercept to make up for it. "
            "The top of `scripts/ledger/peers.py` says how to run this comparison.",
        ],
    )


def activation_claim() -> Claim:
    errors = scale.fits().set_index(["scored_on", "method", "class"]).activation_error.sort_index()
    tests = []
    for side in SIDES:
        for name, lead in (errors[side, "ice-pca"] - errors[side, FULL_VAE]).items():
            tests.append(Test(f"{name.capitalize()}, {side}", f"{lead:+.3f}", rules.on_lead(normal(lead))))
    return Claim(
        "The VAE loses less of the activations",
        "The abstract, Fig. 1 and Section III-B",
        f"Held out, its error is {errors[HELD, FULL_VAE].mean():.2f} and PCA's {errors[HELD, 'ice-pca'].mean():.2f}.",
        tests,
        measure="PCA's error less the VAE's",
        evidence=[
            "The error is that of the rebuilt activations, relative to their size. PCA is the best linear reducer by this measure. These figures have no interval."
        ],
    )


def coherence_claim() -> Claim:
    def excess(condition: Condition) -> Estimate:
        return condition.score(FULL_VAE, "coherence") - condition.score(FULL_VAE, "fidelity")

    printed = printed_mean(RESNET50, "trance", "coherence") - printed_mean(RESNET50, "trance", "fidelity")
    tests = [
        Test(condition.name, f"{excess(condition):+} *({printed:+.1f})*", rules.on_lead(excess(condition), printed))
        for condition in full_conditions()
    ]
    held, _ = full_conditions()
    control = points(held.logits(CONTROL), "coherence")
    return Claim(
        "Coherence exceeds Fidelity",
        "Figs. 6 and 7",
        f"By {excess(held).value:.1f} points, but a constant answer's is {control:.0f}.",
        tests,
        measure="Difference *(printed)*",
        evidence=["[Under this reading of Coherence](#two-coherences), that follows from the size of the error alone."],
    )


def _loss_table() -> str:
    """Means over both classes."""
    rows = []
    for method, size in product((FULL_VAE, DEFAULT_VAE), scale.SIZES):
        means = scale.fits(size, method=method, scored_on=HELD).mean(numeric_only=True)
        epoch = f"{means.kept_epoch:.0f} of {means.epochs:.0f}"
        losses = (f"{means.training_loss:.0f}", f"{means.validation_loss:.0f}")
        rows.append((f"{method_name(method)}, {size}", epoch, *losses))
    return markdown(["Fit, images a class", "Epoch", "Training", "Validation"], rows)


def loss_claim() -> Claim:
    fits = scale.fits(method=FULL_VAE, scored_on=HELD).set_index("class")
    excesses = fits.validation_loss / fits.training_loss - 1
    tests = [
        Test(name.capitalize(), f"{excess:+.0%}", rules.on_smallness([normal(excess)], rules.MAX_RELATIVE_CHANGE))
        for name, excess in excesses.items()
    ]
    return Claim(
        "Training and validation losses differ little",
        "Section V-A and Fig. 5",
        f"The validation loss is {excesses.mean():.0%} higher.",
        tests,
        measure="Validation over training",
        evidence=[
            "The losses are those of the epoch that is kept, which is the best on the validation images. The table has means over both classes.",
            _loss_table(),
            "The plot follows the first seed on church. The gap narrows with more images, but does not close.",
            f"![The losses by epoch](../results/{FULL}/losses.png)",
        ],
    )


def recipe_claim() -> Claim:
    size = "100"  # as in data/profiles/full-scale.yaml
    held, _ = full_conditions(size)
    ours = held.score(PRINTED_VAE, "fidelity")
    control = held.score(CONTROL, "fidelity")
    verdict = rules.under_our_definition(rules.on_lead(ours - control))
    return Claim(
        "The VAE trains with the stated recipe",
        "Section V-A",
        f"As we read it, it scores {ours.value:.0f}, and a constant answer {control.value:.0f}.",
        [Test(f"{size} images a class, held out", f"{ours}; {control.value:.1f}", verdict)],
        measure="Fidelity; constant mean",
        evidence=[
            f"With our scaling and learning rate, the same images give {held.score(FULL_VAE, 'fidelity').value:.1f}. "
            "The paper does not say how its loss is weighted, so a failure may be that of our reading. "
            "It does warn that a VAE is sensitive to its settings (Section VI-C)."
        ],
        is_capped=True,
    )
