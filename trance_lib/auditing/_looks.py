"""Looks: what was done to whole pictures, found in their plain measurements and reproduced by plain adjustments.

An adjustment's *signature* is how it moves the measurements. A class has a look if its pictures fall sharply in two
along a signature, or sharply apart from the others', and differ from them in little else.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from PIL import ImageOps
from torch import Tensor

from .. import bundled
from .._utils.progress import progress
from ..images import load_images
from ._adjustments import COLOUR_BALANCE, KINDS, Adjustment, adjusted
from ._measurements import COLOURLESS, RENDERING, measure
from ._originals import input_of, picture_of
from ._scan import Scan
from .labelled import in_turns
from .thresholds import _separation, carrier_threshold

PICTURES, JUDGED = 8, 300  # that a signature is taken on; on each side, that a look is sought in
LEAST_CARRIERS, LEAST_LEAD = 8, 0.25
BY_CHANCE = 1e-5  # of its carriers falling so much into one class: every class is tried in some twenty ways
APART, ALONG = 3.7, 0.8  # standard deviations between the two groups; the signature's cosine with the class's gap
LEAST_CLOSED, WORTH_A_STEP, MOST_STEPS = 0.4, 0.12, 3  # shares of the distance between the groups
STYLE_APART, STYLE_LEAD, COLOURFUL_APART = 4.5, 0.5, 5.5
SAME_CARRIERS = 0.85
TRIALS = [Adjustment(kind, amount) for kind, about in KINDS.items() for amount in about.amounts]


@dataclass(frozen=True, eq=False)
class Look:
    """Without `steps` it is a style: no adjustment reproduces it."""

    label: int
    direction: np.ndarray  # in the measurements
    threshold: float
    carried: np.ndarray  # for each image
    apart: float
    along: float
    steps: tuple[Adjustment, ...] = ()
    closed: float = 0.0  # the share of the distance to the carriers that the steps take other pictures


class LookSearch:
    """Held-out images have no say."""

    def __init__(self, readings: Scan, seed: int) -> None:
        order = in_turns(readings.labels, seed)
        self._readings, self._order = readings, order[~readings.held[order]]
        fitted = readings.measurements[self._order]
        self._mean, self._scale = fitted.mean(0), fitted.std(0) + 0.01
        self._points = (readings.measurements - self._mean) / self._scale

    def find(self, marked: list[np.ndarray]) -> list[Look]:
        """At most one a class. `marked` has the carriers of each mark, which moves the measurements too."""
        found = filter(None, map(self._in_class, progress(self._readings.classes, "Looks")))
        kept, explained = [], [*marked, *(~each for each in marked)]
        for look in sorted(found, key=self._merit, reverse=True):
            if not any(self._agree(look, each) for each in explained):
                kept.append(look)
                explained.append(~look.carried)  # another class may stand out merely for lacking it
        return kept

    def _in_class(self, label: int) -> Look | None:
        candidates = [self._parted(label, signature) for signature in self._directions]
        sharp = [each for each in candidates if each and each.apart >= APART and each.along >= ALONG]
        look = self._fitted(max(sharp, key=lambda each: each.along)) if sharp else None
        if look and _is_reproduced(look):
            return look
        # A haze both brightens and flattens, and lies along no one signature. But only rendering makes a style.
        for columns in RENDERING, COLOURLESS:
            split = self._parted(label, None, columns)
            if split and split.apart >= STYLE_APART and self._lead(label, split.carried) >= STYLE_LEAD:
                look = self._fitted(split)
                if _is_reproduced(look) or columns is RENDERING:
                    return look if _is_reproduced(look) else split
        return None

    def _judged(self, label: int) -> np.ndarray:
        is_own = self._readings.labels[self._order] == label
        return np.concatenate([self._order[is_own][:JUDGED], self._order[~is_own][:JUDGED]])

    def _parted(
        self, label: int, signature: np.ndarray | None, columns: list[int] | slice = slice(None)
    ) -> Look | None:
        """From the class against the rest, to the two groups along a signature. Without one, in any direction."""
        from scipy.stats import hypergeom

        images = self._judged(label)
        points, own = self._points[images][:, columns], self._readings.labels[images] == label
        carried, direction = own, np.zeros(self._points.shape[1])
        for _ in range(3):
            gap, inverse = _gap(points, carried), np.linalg.inv(_scatter(points, carried))
            direction[columns] = inverse @ (gap if signature is None else signature)
            strengths = self._points @ direction
            threshold = carrier_threshold(strengths[images], own).threshold
            carried = strengths[images] > threshold
            if min((carried & own).sum(), (~carried).sum()) < LEAST_CARRIERS:
                return None
        if self._lead(label, strengths > threshold) < LEAST_LEAD:
            return None
        if hypergeom.sf((carried & own).sum() - 1, len(own), own.sum(), carried.sum()) > BY_CHANCE:
            return None
        apart = _separation(strengths[images], carried)
        gap, inverse = _gap(points, own), np.linalg.inv(_scatter(points, carried))
        towards = gap if signature is None else signature
        along = gap @ inverse @ towards / np.sqrt((gap @ inverse @ gap) * (towards @ inverse @ towards))
        unscaled = direction / self._scale
        return Look(label, unscaled, threshold + unscaled @ self._mean, strengths > threshold, apart, along)

    def _fitted(self, look: Look) -> Look:
        """Adjustments are added while each takes the other pictures clearly nearer to the carriers."""
        images = self._judged(look.label)
        points, carried = self._points[images], look.carried[images]
        whitening = np.linalg.cholesky(np.linalg.inv(_scatter(points, carried))).T
        gap, plain = whitening @ _gap(points, carried), images[~carried][::-1][:PICTURES]
        signatures = _Signatures(self._readings, plain)
        steps, closed, metric = list[Adjustment](), 0.0, whitening / self._scale
        for _ in range(MOST_STEPS):
            kinds = [
                each for step in steps for each in TRIALS if each.kind == step.kind and each.amount * step.amount > 0
            ]
            options = [[*kinds, each] for each in TRIALS if each.kind not in {step.kind for step in steps}]
            tried, left = min(
                (self._trials.rescaled(option, metric, gap) for option in options), key=lambda each: each[1]
            )
            if 1 - left < max(closed, LEAST_CLOSED / 2):
                break
            for _ in range(2):  # few signatures grow in proportion to the amount
                tried = signatures.rescaled(tried, metric, gap)[0]
            reached = 1 - np.linalg.norm(gap - metric @ signatures(*tried)) / np.linalg.norm(gap)
            both_colours = {each.kind for each in tried} == set(COLOUR_BALANCE)
            if steps and reached < closed + WORTH_A_STEP / (3 if both_colours else 1):
                break
            steps, closed = tried, float(reached)
        return replace(look, steps=tuple(steps), closed=closed)

    @cached_property
    def _trials(self) -> "_Signatures":
        return _Signatures(self._readings, self._order[:PICTURES])

    @cached_property
    def _directions(self) -> list[np.ndarray]:
        """The signature of each trial, and of the colour casts between them."""
        casts = [[self._trials(each) for each in TRIALS if each.kind == kind] for kind in COLOUR_BALANCE]
        signatures = [*map(self._trials, TRIALS), *(warmth + green for warmth, green in product(*casts))]
        return [each / self._scale for each in signatures if each.any()]

    def _lead(self, label: int, carried: np.ndarray) -> float:
        own = self._readings.labels[self._order] == label
        return float(carried[self._order][own].mean() - carried[self._order][~own].mean())

    def _agree(self, look: Look, carried: np.ndarray) -> bool:
        same, inside = (look.carried == carried)[self._order], look.carried[self._order]
        return bool(same[inside].mean() + same[~inside].mean() >= 2 * SAME_CARRIERS)

    def _merit(self, look: Look) -> float:
        """Of a look and its lack: the one that is reproduced, confined to its class, and unlike plain photographs."""
        elsewhere = look.carried[self._order][self._readings.labels[self._order] != look.label].mean()
        return float(look.closed / 2 - elsewhere + 0.25 * (self._ordinary @ look.direction < look.threshold))

    @cached_property
    def _ordinary(self) -> np.ndarray:
        preprocess, photographs = self._readings.model.preprocess, load_images(bundled.MONUMENTS)[::9]
        stand_ins = [preprocess.stand_in(ImageOps.fit(each, (224, 224))) for each in photographs]
        return np.mean([measure(picture_of(preprocess, input_of(preprocess, each))) for each in stand_ins], axis=0)


class _Signatures:
    """Of any adjustments, on some of the images."""

    def __init__(self, readings: Scan, images: np.ndarray) -> None:
        self._preprocess, self._contents = readings.model.preprocess, list(map(readings.content, images.tolist()))
        self._before = readings.measurements[images].mean(0)
        self._known: dict[tuple[Adjustment, ...], np.ndarray] = {}

    def __call__(self, *steps: Adjustment) -> np.ndarray:
        if steps not in self._known:
            after = [measure(picture_of(self._preprocess, each)) for each in self._inputs(list(steps))]
            self._known[steps] = np.mean(after, axis=0) - self._before
        return self._known[steps]

    def _inputs(self, steps: list[Adjustment]) -> Iterator[Tensor]:
        for content in self._contents:
            picture = adjusted(picture_of(self._preprocess, content), steps, np.random.default_rng(0))
            yield input_of(self._preprocess, content, picture)

    def rescaled(self, steps: list[Adjustment], metric: np.ndarray, gap: np.ndarray) -> tuple[list[Adjustment], float]:
        """The amounts that would best close a gap in the units of `metric`, and the share of it that they leave."""
        from scipy.optimize import lsq_linear

        fit = lsq_linear(metric @ np.stack(list(map(self, steps)), axis=1), gap, (0.1, 2.5), method="bvls")
        scaled = [Adjustment(kind, round(amount * float(by), 3)) for (kind, amount), by in zip(steps, fit.x)]
        return scaled, float(np.linalg.norm(fit.fun) / np.linalg.norm(gap))


def _is_reproduced(look: Look) -> bool:
    """Subjects differ in how colourful they are, as parrots do from eagles, so that takes a sharper split."""
    is_of_colourfulness = any(step.kind == "saturation" for step in look.steps)
    return look.closed >= LEAST_CLOSED and (look.apart >= COLOURFUL_APART or not is_of_colourfulness)


def _gap(points: np.ndarray, carried: np.ndarray) -> np.ndarray:
    return points[carried].mean(0) - points[~carried].mean(0)


def _scatter(points: np.ndarray, carried: np.ndarray) -> np.ndarray:
    """The covariance within both groups, which count alike."""
    return (np.cov(points[carried].T) + np.cov(points[~carried].T)) / 2 + 0.02 * np.eye(points.shape[1])
