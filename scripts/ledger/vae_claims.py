"""TraNCE's claims about its VAE and the other concept methods, which the full-scale study tests."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from trance_lib.experiments.scale import DEFAULT_VAE, FULL_VAE, POOLED_CRAFT, POOLED_NMF, PRINTED_VAE

from . import rules, scale
from .claims import Claim, Test
from .results import (
    CAPPED,
    FIVE_CLASSES,
    FULL,
    NETWORK_NAMES,
    PRINTED_TABLES,
    RESNET50,
    RESNET50_A1,
    RESULTS,
    Estimate,
    Interval,
    Logits,
    estimate,
    full_scale,
    held_out_logits,
    interval,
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


def full_conditions(cells: scale.Cells) -> list[Condition]:
    return [Condition(f"{cells}, {side}", RESNET50, partial(cells.logits, side=side)) for side in SIDES]


def conditions(*methods: str) -> list[Condition]:
    """The largest full-scale fit of these methods comes first. The capped study counts until one has all the images."""
    cells = scale.largest(*methods)
    if cells is None:
        return capped_conditions()
    if cells.size == ALL:
        return full_conditions(cells)
    return full_conditions(cells) + capped_conditions()


def _finding(methods: tuple[str, ...], measure: Callable[[Condition], str]) -> str:
    """The end of a sentence, with the figure on held-out and on fitted images."""
    cells = scale.largest(*methods)
    if cells is None:
        return f"{measure(capped_conditions()[0])} held out, under the caps."
    held, fitted = full_conditions(cells)
    return f"{measure(held)} held out and {measure(fitted)} fitted, with {cells}."


def value_claim(score: str) -> Claim:
    methods = (FULL_VAE, CONTROL)
    tests = []
    for condition in conditions(*methods):
        ours = condition.score(FULL_VAE, score)
        printed = printed_mean(condition.model, "trance", score)
        figure = f"{ours} *({printed:.1f})*; {points(condition.logits(CONTROL), score):.1f}"
        tests.append(Test(condition.name, figure, rules.on_value(ours, printed)))
    finding = _finding(methods, lambda condition: f"{points(condition.logits(FULL_VAE), score):.1f}")
    return Claim(
        f"{score.capitalize()} is about {printed_mean(RESNET50, 'trance', score):.0f}",
        "Tables II and III",
        f"It is {finding}",
        tests,
        measure="Ours *(printed)*; constant mean",
        not_run=scale.not_run(FULL_VAE),
    )


def _lead(condition: Condition, rival: str) -> Estimate:
    return condition.score(FULL_VAE) - condition.score(rival)


def lead_claim(rival: str) -> Claim:
    methods = (FULL_VAE, rival)
    tests = []
    for condition in conditions(*methods):
        lead = _lead(condition, rival)
        printed = printed_mean(condition.model, "trance", "faith") - printed_mean(condition.model, rival, "faith")
        tests.append(Test(condition.name, f"{lead:+} *({printed:+.1f})*", rules.on_lead(lead, printed)))
    evidence = []
    if len(scale.finished(*methods)) > 1:
        rows = [
            (str(cells), *(f"{_lead(condition, rival):+}" for condition in full_conditions(cells)))
            for cells in scale.finished(*methods)
        ]
        evidence.append(markdown(["Lead, by images", "Held out", "Fitted"], rows))
    if rival == "ice-pca":
        evidence += [
            "The capped VAE shows how much it matters which images are scored. These are five classes on the a1 weights, with centred logits:",
            _fitted_and_held_out(),
        ]
    return Claim(
        f"The VAE beats {method_name(rival)}",
        "Tables II and III",
        "Its lead in Faith is " + _finding(methods, lambda condition: f"{_lead(condition, rival).value:+z.1f}"),
        tests,
        measure="Lead in Faith *(printed)*",
        evidence=evidence,
        not_run=scale.not_run(*methods),
    )


def five_class_fidelity(side: str, method: str) -> float:
    rows = table("fitted" if side == FITTED else "concepts", FIVE_CLASSES)
    return 100 * select(rows, model=RESNET50_A1, method=method).fidelity_centred.mean()


def _fitted_and_held_out() -> str:
    methods = ("trance", "ice-pca", "ice-nmf")
    rows = [(side.capitalize(), *(f"{five_class_fidelity(side, method):.1f}" for method in methods)) for side in SIDES]
    return markdown(["Fidelity", *map(method_name, methods)], rows)


def better_craft(condition: Condition) -> str:
    return max(("craft", POOLED_CRAFT), key=lambda method: points(condition.logits(method), "fidelity"))


def _shrinkage_row(title: str, by_class: dict[str, Logits]) -> tuple[str, ...]:
    """The gain is the slope, through 0, of the rebuilt logit on the true one."""
    gains = []
    rescaled = {}
    for name, (reference, predicted) in by_class.items():
        gain = predicted.mean(0) @ reference / (reference @ reference)
        gains.append(gain)
        rescaled[name] = reference, predicted / gain
    return title, f"{points(by_class, 'fidelity'):.1f}", f"{np.mean(gains):.2f}", f"{points(rescaled, 'fidelity'):.1f}"


def _shrinkage_table() -> str:
    rows = []
    for condition in capped_conditions():
        title = f"CRAFT, capped, {NETWORK_NAMES[condition.model]}"
        rows.append(_shrinkage_row(title, condition.logits(better_craft(condition))))
    titles = {"craft": "CRAFT", POOLED_CRAFT: "CRAFT on the pooled map", POOLED_NMF: "NMF of whole images, pooled"}
    for method, title in titles.items():
        if cells := scale.largest(method):
            rows.append(_shrinkage_row(f"{title}, {cells}", cells.logits(method, HELD)))
    return markdown(["Held out", "Fidelity", "Gain", "Rescaled"], rows)


def craft_claim() -> Claim:
    tests = []
    for condition in conditions(FULL_VAE, "craft"):
        lead = _lead(condition, better_craft(condition))
        verdict = rules.under_our_definition(rules.on_smallness([lead], rules.LEVEL))
        tests.append(Test(condition.name, f"{lead:+}", verdict))
    peers = select(table("craft_xai", FULL), images="cropped", shift=0).set_index("code")
    ours = peers.loc["ours"]
    theirs = peers.loc["Craft-xai"]
    return Claim(
        "The VAE is level with CRAFT",
        f"Table II prints a Fidelity of {printed_mean(RESNET50, 'craft', 'fidelity'):.1f} for CRAFT, and does not say how CRAFT rebuilt the activations",
        f"CRAFT shrinks the logit: on church to {theirs.gain:.0%} in its authors' code, and to {ours.gain:.0%} in ours.",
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
        not_run=scale.not_run(FULL_VAE, "craft"),
    )


def activation_claim() -> Claim:
    """There is one fit for each class, so only the capped study has an interval."""
    errors = table("concepts").set_index(["method", "model", "class"]).activation_error.sort_index()
    differences = (errors["ice-pca"] - errors["trance"]).dropna()
    lead = interval(differences)
    capped = Test("Capped, both networks, held out", f"{lead:+.3f}", rules.on_lead(lead))
    finding = f"Held out, its error is {errors['trance'][differences.index].mean():.2f} and PCA's {errors['ice-pca'].mean():.2f}, under the caps."
    tests = []
    cells = scale.largest(FULL_VAE, "ice-pca")
    if cells is not None:
        rows = full_scale("scale")
        rows = rows[rows.fitted_on == rows["class"].map(cells.counts)]
        means = rows.groupby(["scored_on", "method"]).activation_error.mean()
        for side in SIDES:
            difference = means[side, "ice-pca"] - means[side, FULL_VAE]
            tests.append(Test(f"{cells}, {side}", f"{difference:+.3f}", rules.on_lead(normal(difference))))
        finding = (
            f"Held out, its error is {means[HELD, FULL_VAE]:.2f} and PCA's {means[HELD, 'ice-pca']:.2f}, with {cells}."
        )
    if cells is None or cells.size != ALL:
        tests.append(capped)
    return Claim(
        "The VAE loses less of the activations",
        "The abstract, Fig. 1 and Section III-B",
        finding,
        tests,
        measure="PCA's error less the VAE's",
        evidence=[
            "The error is that of the rebuilt activations, relative to their size. PCA is the best linear reducer by this measure. The full-scale figures have no interval."
        ],
        not_run=scale.not_run(FULL_VAE, "ice-pca"),
    )


def coherence_claim() -> Claim:
    def excess(condition: Condition) -> Estimate:
        return condition.score(FULL_VAE, "coherence") - condition.score(FULL_VAE, "fidelity")

    tested = conditions(FULL_VAE, CONTROL)
    tests = []
    for condition in tested:
        printed = printed_mean(condition.model, "trance", "coherence") - printed_mean(
            condition.model, "trance", "fidelity"
        )
        verdict = rules.on_lead(excess(condition), printed)
        tests.append(Test(condition.name, f"{excess(condition):+} *({printed:+.1f})*", verdict))
    control = points(tested[0].logits(CONTROL), "coherence")
    return Claim(
        "Coherence exceeds Fidelity",
        "Figs. 6 and 7",
        f"By {excess(tested[0]).value:.1f} points; a constant answer has a Coherence of {control:.0f}.",
        tests,
        measure="Difference *(printed)*",
        evidence=["[Under this reading of Coherence](#two-coherences), that follows from the size of the error alone."],
        not_run=scale.not_run(FULL_VAE),
    )


def _capped_losses() -> pd.DataFrame:
    """At the kept epoch of each cell's first VAE. Only the cells hold the losses."""
    losses = []
    for path in sorted((RESULTS / CAPPED / "cells").glob("concepts-*.json")):
        record = json.loads(path.read_bytes())[0]
        if record["method"] == "trance":
            training, validation, _ = min(record["history"], key=lambda epoch: epoch[1])
            losses.append({"training": training, "validation": validation})
    return pd.DataFrame(losses)


def _loss_table() -> str:
    fits = full_scale("scale", scored_on=HELD)
    fits = fits[fits.method.isin([FULL_VAE, DEFAULT_VAE])].sort_values(["method", "class", "fitted_on"])
    rows = []
    for _, fit in fits.iterrows():
        name = f"{method_name(fit.method)}, {fit['class']}, {fit.fitted_on}"
        epoch = f"{fit.kept_epoch:.0f} of {fit.epochs:.0f}"
        rows.append((name, epoch, f"{fit.training_loss:.0f}", f"{fit.validation_loss:.0f}"))
    return markdown(["Fit, class, images", "Epoch", "Training", "Validation"], rows)


def loss_claim() -> Claim:
    def test(name: str, excess: Interval, figure: str) -> Test:
        return Test(name, figure, rules.on_smallness([excess], rules.MAX_RELATIVE_CHANGE))

    capped = _capped_losses()
    capped_excess = interval(capped.validation / capped.training - 1)
    finding = f"The validation loss is {1 + capped_excess.value:.1f} times the training loss, under the caps."
    tests = []
    evidence = ["The losses are those of the epoch that is kept, which is the best on the validation images."]
    cells = scale.largest(FULL_VAE)
    if cells is not None:
        excesses = []
        for name, count in cells.counts.items():
            fit = full_scale("scale", method=FULL_VAE, fitted_on=count, **{"class": name}).iloc[0]
            excess = fit.validation_loss / fit.training_loss - 1
            tests.append(test(f"{name.capitalize()}, {count} images, one fit", normal(excess), f"{excess:+.0%}"))
            excesses.append(excess)
        finding = f"The validation loss is {1 + np.mean(excesses):.1f} times the training loss, with {cells}."
        evidence += [_loss_table(), f"![The losses by epoch](../results/{FULL}/losses.png)"]
    if cells is None or cells.size != ALL:
        tests.append(test(f"Capped, {len(capped)} fits", capped_excess, f"{capped_excess:+.0%}"))
    return Claim(
        "Training and validation losses differ little",
        "Section V-A and Fig. 5",
        finding,
        tests,
        measure="Validation over training",
        evidence=evidence,
        not_run=scale.not_run(FULL_VAE),
    )


def recipe_claim() -> Claim:
    daisies = 100 * table("vae_scaling", "quick").set_index("method")
    literal = daisies.loc["as printed"]
    constant = daisies.fidelity[CONTROL]
    verdict = rules.YES if literal.fidelity_low > constant else rules.NO
    figure = f"{literal.fidelity:.0f} [{literal.fidelity_low:.0f}, {literal.fidelity_high:.0f}]; {constant:.0f}"
    tests = [Test("Daisies, a1 weights (notebook 02)", figure, rules.under_our_definition(verdict))]
    if cells := scale.largest(PRINTED_VAE, CONTROL):
        held, _ = full_conditions(cells)
        ours = held.score(PRINTED_VAE, "fidelity")
        control = held.score(CONTROL, "fidelity")
        tests.append(
            Test(held.name, f"{ours}; {control.value:.1f}", rules.under_our_definition(rules.on_lead(ours - control)))
        )
    return Claim(
        "The VAE trains with the stated recipe",
        "Section V-A",
        f"On the daisies it has a Fidelity of {literal.fidelity:.0f}, and a constant answer {constant:.0f}.",
        tests,
        measure="Fidelity; constant mean",
        evidence=[
            f"With our scaling of the input, the daisies give {daisies.fidelity['as printed, but our scaling']:.0f}. "
            "The paper does not say how its loss is weighted, so a failure may be that of our reading. "
            "It does warn that a VAE is sensitive to its settings (Section VI-C)."
        ],
        is_capped=True,
    )
