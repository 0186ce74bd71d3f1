"""TraNCE's sanity checks: Figs. 9 to 11."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd

from trance_lib.experiments.distortions import LEVELS
from trance_lib.experiments.published import backbone

from . import rules
from .claims import Claim, Test
from .results import (
    CAPPED,
    FULL,
    INCEPTION,
    NETWORK_NAMES,
    RESNET50,
    Estimate,
    Interval,
    estimate,
    held_out_logits,
    interval,
    normal,
    select,
    table,
)
from .tables import markdown

STUDIES = {RESNET50: CAPPED, INCEPTION: FULL}
CLEAN = ("none", 0)

Step = tuple[str, float]  # a kind of distortion and its level


def _steps(kind: str) -> list[Step]:
    return [(kind, level) for level in LEVELS[kind]]


def _strongest(kind: str) -> Step:
    return _steps(kind)[-1]


def _rows(model: str, step: Step) -> pd.DataFrame:
    kind, level = step
    return select(table("distortions", STUDIES[model]), model=model, kind=kind, level=level).set_index("class")


@cache
def _faith(model: str, step: Step) -> Estimate:
    kind, level = step
    return estimate(held_out_logits("distortions", model, f"{kind} {level:g}", STUDIES[model]), "faith")


def _changes(model: str, kind: str) -> list[Estimate]:
    return [_faith(model, step) - _faith(model, CLEAN) for step in _steps(kind)]


def _largest_change(model: str, kind: str) -> Estimate:
    return max(_changes(model, kind), key=lambda change: abs(change.value))


def _fall_test(model: str, kind: str) -> Test:
    fall = _faith(model, CLEAN) - _faith(model, _strongest(kind))
    return Test(f"{NETWORK_NAMES[model]}: a fall", f"{_changes(model, kind)[-1]:+}", rules.on_lead(fall))


def _size_test(model: str, kind: str, adjust: Callable[[str], str] = str) -> Test:
    verdict = adjust(rules.on_smallness(_changes(model, kind)))
    return Test(f"{NETWORK_NAMES[model]}: under {rules.MARGINAL} points", f"{_largest_change(model, kind):+}", verdict)


def _table(kind: str) -> str:
    rows = []
    for model in STUDIES:
        for step in [CLEAN, *_steps(kind)]:
            means = 100 * _rows(model, step)[["fidelity", "fidelity_constant"]].mean()
            values = [_faith(model, step).value, *means]
            rows.append((f"{NETWORK_NAMES[model]}, {step[1]}", *(f"{value:.0f}" for value in values)))
    return markdown([kind.capitalize(), "Faith", "Fidelity", "Constant mean's Fidelity"], rows)


def noise_claim() -> Claim:
    clean = 100 * _rows(RESNET50, CLEAN).mean(numeric_only=True)
    noisy = 100 * _rows(RESNET50, _strongest("noise")).mean(numeric_only=True)
    return Claim(
        "Noise lowers Faith",
        "Fig. 9",
        f"Fidelity goes from {clean.fidelity:.0f} to {noisy.fidelity:.0f}, but a constant answer's from {clean.fidelity_constant:.0f} to {noisy.fidelity_constant:.0f}.",
        [_fall_test(model, "noise") for model in STUDIES],
        "Change in Faith",
        [
            "Fidelity divides the error by the logit, and noise drives the logit towards 0. So the constant mean falls too, and the fall says little about the concepts.",
            "The plots show all three distortions, on held-out images: kelpie and Chihuahua on ResNet-50, and macaw and eagle on InceptionV3. The VAE is fitted again at each level.",
            *(
                f"![Figs. 9 to 11 on {NETWORK_NAMES[model]}](../results/{study}/fig09_11_distortions_{backbone(model)}.png)"
                for model, study in STUDIES.items()
            ),
            _table("noise"),
        ],
        is_capped=True,
    )


def warp_claim() -> Claim:
    tests = []
    for model in STUDIES:
        tests += [_fall_test(model, "warp"), _size_test(model, "warp", rules.under_our_definition)]
    return Claim(
        "Warping lowers Faith a little",
        "Fig. 10",
        f"On ResNet-50 it changes by up to {_largest_change(RESNET50, 'warp').value:+.0f} points, under our choice of warp.",
        tests,
        "Change in Faith",
        [
            "The size of the fall depends on the warp's smoothness. The paper gives two, and [ours lies between them](methods.md#trance).",
            _table("warp"),
        ],
        is_capped=True,
    )


def rotation_claim() -> Claim:
    return Claim(
        "Faith is stable under rotation",
        "Fig. 11",
        f"On ResNet-50 it changes by up to {_largest_change(RESNET50, 'rotation').value:+.1f} points.",
        [_size_test(model, "rotation") for model in STUDIES],
        "Largest change in Faith",
        [_table("rotation")],
        is_capped=True,
    )


def _accuracy(model: str, step: Step) -> float:
    rows = _rows(model, step)
    return 100 * np.average(rows.accuracy, weights=rows.images)


def _accuracy_lost(model: str, step: Step) -> Interval:
    """For the variance, two hits and two misses are added to each side, so that 0 of n is not taken as certain."""
    variance = 0
    for side in (CLEAN, step):
        count = _rows(model, side).images.sum()
        share = (_accuracy(model, side) / 100 * count + 2) / (count + 4)
        variance += share * (1 - share) / (count + 4)
    return normal(_accuracy(model, CLEAN) - _accuracy(model, step), 100 * np.sqrt(variance))


def _accuracy_table(*kinds: str) -> str:
    steps = {"clean": CLEAN} | {f"{kind} {level}": (kind, level) for kind in kinds for level in LEVELS[kind]}
    rows = [(name, *(f"{_accuracy(model, step):.0f}" for model in STUDIES)) for name, step in steps.items()]
    return markdown(["Accuracy, %", *(NETWORK_NAMES[model] for model in STUDIES)], rows)


def accuracy_falls_claim() -> Claim:
    kinds = ("noise", "warp")
    tests = []
    for model in STUDIES:
        for kind in kinds:
            lost = _accuracy_lost(model, _strongest(kind))
            tests.append(Test(f"{NETWORK_NAMES[model]}, {kind}", f"{lost:.0f}", rules.on_lead(lost)))
    remaining = max(_accuracy(RESNET50, _strongest(kind)) for kind in kinds)
    return Claim(
        "Noise and warping lower accuracy",
        "Section VI-A",
        f"ResNet-50's goes from {_accuracy(RESNET50, CLEAN):.0f}% to {remaining:.0f}%.",
        tests,
        "Points lost",
        [_accuracy_table(*kinds)],
        is_capped=True,
    )


def accuracy_is_stable_claim() -> Claim:
    tests = []
    for model in STUDIES:
        losses = [_accuracy_lost(model, step) for step in _steps("rotation")]
        largest = max(losses, key=lambda lost: lost.value)
        tests.append(Test(NETWORK_NAMES[model], f"{largest:.0f}", rules.on_smallness(losses)))
    lowest = min(_accuracy(RESNET50, step) for step in _steps("rotation"))
    return Claim(
        "Accuracy is stable under rotation",
        "Section VI-A",
        f"ResNet-50's goes from {_accuracy(RESNET50, CLEAN):.0f}% to {lowest:.0f}%.",
        tests,
        "Most points lost",
        [_accuracy_table("rotation")],
        is_capped=True,
    )


def _relative_changes(column: str, *kinds: str) -> pd.Series:
    """At the strongest level, for each network, kind and class."""
    changes = []
    for model in STUDIES:
        clean = _rows(model, CLEAN)[column].abs()
        changes += [_rows(model, _strongest(kind))[column].abs() / clean - 1 for kind in kinds]
    return pd.concat(changes)


def similarity_claim() -> Claim:
    tests = []
    distorted = {column: _relative_changes(column, "noise", "warp") for column in ("similarity", "weight")}
    for column, changes in distorted.items():
        falls = rules.under_our_definition(rules.on_lead(interval(-changes)))
        tests.append(Test(f"{column.capitalize()} falls under noise and warping", f"{interval(changes):+.0%}", falls))
        rotated = interval(_relative_changes(column, "rotation"))
        is_stable = rules.under_our_definition(rules.on_smallness([rotated], rules.MAX_RELATIVE_CHANGE))
        tests.append(Test(f"{column.capitalize()} is stable under rotation", f"{rotated:+.0%}", is_stable))
    return Claim(
        "Similarity and weights fall under distortion",
        "Figs. 9 to 11",
        f"Similarity changes by {distorted['similarity'].mean():+.0%} and weight by {distorted['weight'].mean():+.0%}, on our scale.",
        tests,
        "Change",
        [
            "These are the sizes for the top concept of a VAE that is fitted again on the distorted images, at the strongest level. "
            "Our VAE rescales its input, so its codes have no fixed unit. The intervals are over classes and distortions."
        ],
        is_capped=True,
    )
