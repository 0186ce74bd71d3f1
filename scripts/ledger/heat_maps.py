"""The attribution rows of Table II at their authors' settings, and under four ways to score a heat map."""

from collections.abc import Iterable
from itertools import product

import numpy as np
import pandas as pd

from trance_lib.attribution import METHODS, RANDOM_MAP

from . import rules
from .claims import Claim, Test
from .results import (
    INCEPTION,
    RESNET50,
    Logits,
    estimate,
    first_images,
    full_scale,
    held_out_logits,
    points,
    printed_mean,
)
from .tables import markdown

READINGS = {"masked": "Masked", "smoothed": "Smoothed", "top_half": "Top half", "weighted_activations": "Activations"}
WITH_A_BUDGET = ("IG", "GradientSHAP", "LIME", "SHAP")  # the others have no setting that we capped
N_CAPPED_IMAGES = 20  # a class, as in the profiles
N_FULL_IMAGES = 10


def _at_full_settings(method: str, reading: str = "masked") -> dict[str, Logits]:
    by_class = full_scale("readings", method=method).groupby("class")
    return {name: (rows.reference.to_numpy(), rows[[reading]].to_numpy().T) for name, rows in by_class}


def _capped_on_the_same_images(experiment: str, method: str, full: dict[str, Logits]) -> dict[str, Logits]:
    capped = first_images(held_out_logits(experiment, RESNET50, method), N_FULL_IMAGES)
    for name, (reference, _) in full.items():
        if not np.allclose(capped[name][0], reference, atol=0.01):
            raise ValueError(f"The two studies held out different images of {name}. Run both on the same --data.")
    return capped


def _printed_lead(model: str) -> float:
    best = np.nanmax([printed_mean(model, method, "faith") for method in METHODS])
    return printed_mean(model, "trance", "faith") - best


def _test(name: str, model: str, trance: dict[str, Logits], rival: dict[str, Logits]) -> tuple[Test, float]:
    lead = estimate(trance, "faith") - estimate(rival, "faith")
    verdict = rules.under_our_definition(rules.on_lead(lead, _printed_lead(model)))
    return Test(name, f"{lead:+} *({_printed_lead(model):+.1f})*", verdict), lead.value


def _cost_of_the_cap() -> str:
    rows = []
    for method in WITH_A_BUDGET:
        capped = points(first_images(held_out_logits("attribution", RESNET50, method), N_FULL_IMAGES), "fidelity")
        full = points(_at_full_settings(method), "fidelity")
        rows.append((method, f"{capped:.1f}", f"{full:.1f}", f"*{printed_mean(RESNET50, method, 'fidelity'):.1f}*"))
    return markdown(["Fidelity", "Capped", "Full settings", "*Printed*"], rows)


def _by_reading() -> list[str]:
    shown = [*METHODS, RANDOM_MAP]
    ours = pd.DataFrame(index=shown, columns=list(READINGS), dtype=float)
    for method in shown:
        ours.loc[method] = [points(_at_full_settings(method, reading), "fidelity") for reading in READINGS]
    paper = pd.Series({method: printed_mean(RESNET50, method, "fidelity") for method in METHODS})
    rows = []
    for method, values in ours.iterrows():
        printed_value = f"*{paper[method]:.0f}*" if method in paper else ""
        rows.append((method, *(f"{value:.0f}" for value in values), printed_value))
    misses = ours.loc[paper.index].sub(paper, axis=0).abs().mean()
    rows.append(("**Mean miss**", *(f"{miss:.0f}" for miss in misses), ""))
    lowest = min(points(_at_full_settings("GradCAM", reading), "coherence") for reading in READINGS)
    remark = (
        f"*{READINGS[misses.idxmin()]}* comes closest to the printed Fidelity, and misses it by {misses.min():.0f} points on average. "
        f"But a random map scores {ours.loc[RANDOM_MAP, misses.idxmin()]:.0f} that way, and no way fits the printed Coherence: "
        f"GradCAM's is {printed_mean(RESNET50, 'GradCAM', 'coherence'):.0f}, and our lowest is {lowest:.0f}."
    )
    return [markdown(["Fidelity", *READINGS.values(), "*Printed*"], rows), remark]


def _best_at_full_settings(readings: Iterable[str]) -> tuple[str, str]:
    """The method and reading with the highest Faith."""
    return max(product(METHODS, readings), key=lambda pair: points(_at_full_settings(*pair), "faith"))


def attribution_claim() -> Claim:
    results = []
    for readings in (["masked"], READINGS):
        method, reading = _best_at_full_settings(readings)
        rival = _at_full_settings(method, reading)
        trance = _capped_on_the_same_images("concepts", "trance", rival)
        results.append(_test(f"ResNet-50, {method}, {READINGS[reading].lower()}", RESNET50, trance, rival))
    maps = {method: held_out_logits("attribution", INCEPTION, method) for method in METHODS}
    best = max(METHODS, key=lambda method: points(maps[method], "faith"))
    trance = first_images(held_out_logits("concepts", INCEPTION, "trance"), N_CAPPED_IMAGES)
    results.append(_test(f"InceptionV3, capped, {best}, masked", INCEPTION, trance, maps[best]))
    leads = [lead for _, lead in results]
    random_map = points(_at_full_settings(RANDOM_MAP), "faith")
    return Claim(
        "TraNCE beats every heat map",
        "Tables II and III",
        f"By {min(leads):.1f} to {max(leads):.1f} points of Faith, as we score a map.",
        [test for test, _ in results],
        measure="Lead over the best *(printed)*",
        evidence=[
            f"TraNCE is the capped one here, on the paper's four classes. Its rivals are the best masked map, and on ResNet-50 also the best under any of the four ways below. A random map has a Faith of {random_map:.1f} on ResNet-50, masked.",
            "Four methods have a budget. Their full settings are 50 gradients for IG and GradientSHAP, and 1,000 samples on 50 superpixels for LIME and SHAP. "
            f"This is what the cap costs, on the same {N_FULL_IMAGES} images of each class with ResNet-50:",
            _cost_of_the_cap(),
            "So the cap does not explain the gap to the printed rows. Full settings give LIME and SHAP finer maps than the cap's 8 superpixels, and those score lower. "
            "The paper does not say how a heat map becomes a prediction. We try [four ways](methods.md#attribution-methods), of which the first is the library's.",
            *_by_reading(),
        ],
        is_capped=True,
    )
