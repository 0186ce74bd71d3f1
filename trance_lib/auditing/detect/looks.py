"""Looks: adjustments of whole pictures, such as a tint. They are found in the statistics of the pixels.

An adjustment's *signature* is how it changes those measurements. A class has a look if a signature clearly separates
some or all of its images from the others, and the two sides differ in little else.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from PIL import ImageOps
from torch import Tensor

from ... import bundled
from ...images import load_images
from ...utils.progress import progress
from ..data.pictures import input_of, picture_of
from ..data.reader import ImageReader
from ..intervene.adjustments import COLOUR_BALANCE, KINDS, Adjustment, adjusted
from ..scan import ScanResult
from .measurements import COLOURLESS, RENDERING, measure
from .statistics import Discriminant, carrier_threshold, fisher_discriminant, standardised_gap

# These two bound the time.
N_SIGNATURE_PICTURES = 8
MAX_COMPARED = 300  # images of a class, and as many of the others

# The rest were set by hand on planted and clean sets.
MIN_CARRIERS = 8
MAX_P_VALUE = 1e-5  # of so many carriers falling into one class. Every class is tried in some twenty ways.
# The least prevalence gap between the class and the rest.
MIN_GAP = 0.25
MIN_STYLE_GAP = 0.5
# The least separation of carriers from the rest, in standard deviations.
MIN_SEPARATION = 3.7
MIN_STYLE_SEPARATION = 4.5
MIN_SATURATION_SEPARATION = 5.5
MIN_ALIGNMENT = 0.8  # the cosine between a signature and the class's difference from the rest
# Shares of the distance to the carriers: what all the adjustments must close, and what each further one must add.
MIN_CLOSED = 0.4
MIN_STEP_GAIN = 0.12
MAX_STEPS = 3
RIDGE = 0.02  # on the covariance of the standardised measurements
MIN_AGREEMENT = 0.85  # between the carriers of two things that count as one
TRIALS = [Adjustment(kind, amount) for kind, about in KINDS.items() for amount in about.amounts]


@dataclass(frozen=True, eq=False)
class Look:
    """Without `steps` it is a style: no adjustment reproduces it."""

    label: int
    direction: np.ndarray  # in the measurements
    threshold: float
    carried: np.ndarray  # for each image
    separation: float
    alignment: float
    steps: tuple[Adjustment, ...] = ()
    closed: float = 0.0  # the share of the distance to the carriers that the steps take other pictures


class LookSearch:
    """Finds the looks of each class. Held-out images are not used for discovery."""

    def __init__(self, scan: ScanResult, reader: ImageReader, seed: int) -> None:
        self._scan = scan
        self._reader = reader
        self._order = scan.shuffled(scan.searched, seed)
        fitted = scan.measurements[self._order]
        self._mean = fitted.mean(0)
        self._scale = fitted.std(0) + 0.01
        self._points = (scan.measurements - self._mean) / self._scale

    def find(self, marked: list[np.ndarray]) -> list[Look]:
        """At most one a class. `marked` has the carriers of each mark, which moves the measurements too."""
        found = filter(None, map(self._in_class, progress(self._scan.classes, "Looks")))
        kept = []
        explained = [*marked, *(~each for each in marked)]
        for look in sorted(found, key=self._merit, reverse=True):
            if not any(self._agree(look, each) for each in explained):
                kept.append(look)
                explained.append(~look.carried)  # another class may stand out merely for lacking it
        return kept

    def _in_class(self, label: int) -> Look | None:
        candidates = [self._split(label, signature) for signature in self._directions]
        sharp = [
            each
            for each in candidates
            if each and each.separation >= MIN_SEPARATION and each.alignment >= MIN_ALIGNMENT
        ]
        if sharp:
            look = self._fitted(max(sharp, key=lambda each: each.alignment))
            if _is_reproduced(look):
                return look
        # A haze changes both brightness and contrast, so no single signature matches it. Try any direction.
        # A difference that cannot be reproduced counts only if it lies in the measurements of rendering.
        for columns in RENDERING, COLOURLESS:
            split = self._split(label, None, columns)
            if not split or split.separation < MIN_STYLE_SEPARATION:
                continue
            if self._prevalence_gap(label, split.carried) >= MIN_STYLE_GAP:
                look = self._fitted(split)
                if _is_reproduced(look):
                    return look
                if columns is RENDERING:
                    return split
        return None

    def _compared(self, label: int) -> np.ndarray:
        is_own = self._scan.labels[self._order] == label
        return np.concatenate([self._order[is_own][:MAX_COMPARED], self._order[~is_own][:MAX_COMPARED]])

    def _split(self, label: int, signature: np.ndarray | None, columns: list[int] | slice = slice(None)) -> Look | None:
        """Split the images in two along a signature, or else in any direction, starting from the class."""
        from scipy.stats import hypergeom

        images = self._compared(label)
        points = self._points[images][:, columns]
        own = self._scan.labels[images] == label
        carried = own
        direction = np.zeros(self._points.shape[1])
        for _ in range(3):
            discriminant = _discriminant(points, carried)
            direction[columns] = discriminant.direction if signature is None else discriminant.solve(signature)
            strengths = self._points @ direction
            threshold = carrier_threshold(strengths[images], own).threshold
            carried = strengths[images] > threshold
            if min((carried & own).sum(), (~carried).sum()) < MIN_CARRIERS:
                return None
        if self._prevalence_gap(label, strengths > threshold) < MIN_GAP:
            return None
        if hypergeom.sf((carried & own).sum() - 1, len(own), own.sum(), carried.sum()) > MAX_P_VALUE:
            return None
        # The direction was fitted to these very images, which flatters a small set. So a standard error is taken off.
        separation = standardised_gap(strengths[images], carried)
        separation -= np.sqrt((4 + separation**2 / 2) / len(images))
        gap = points[own].mean(0) - points[~own].mean(0)
        inverse = np.linalg.inv(_discriminant(points, carried).covariance)
        towards = gap if signature is None else signature
        alignment = gap @ inverse @ towards / np.sqrt((gap @ inverse @ gap) * (towards @ inverse @ towards))
        unscaled = direction / self._scale
        return Look(label, unscaled, threshold + unscaled @ self._mean, strengths > threshold, separation, alignment)

    def _fitted(self, look: Look) -> Look:
        """Adjustments are added while each takes the other pictures clearly nearer to the carriers."""
        images = self._compared(look.label)
        points = self._points[images]
        carried = look.carried[images]
        discriminant = _discriminant(points, carried)
        whitening = np.linalg.cholesky(np.linalg.inv(discriminant.covariance)).T
        gap = whitening @ discriminant.mean_difference
        plain = images[~carried][::-1][:N_SIGNATURE_PICTURES]
        signatures = _Signatures(self._reader, self._scan.measurements, plain)
        metric = whitening / self._scale
        steps: list[Adjustment] = []
        closed = 0.0
        for _ in range(MAX_STEPS):
            kinds = [
                each for step in steps for each in TRIALS if each.kind == step.kind and each.amount * step.amount > 0
            ]
            options = [[*kinds, each] for each in TRIALS if each.kind not in {step.kind for step in steps}]
            tried, left = min(
                (self._trials.rescaled(option, metric, gap) for option in options), key=lambda each: each[1]
            )
            if 1 - left < max(closed, MIN_CLOSED / 2):
                break
            for _ in range(2):  # few signatures grow in proportion to the amount
                tried = signatures.rescaled(tried, metric, gap)[0]
            reached = 1 - np.linalg.norm(gap - metric @ signatures(*tried)) / np.linalg.norm(gap)
            min_gain = MIN_STEP_GAIN
            if {each.kind for each in tried} == set(COLOUR_BALANCE):  # The two make one colour cast.
                min_gain /= 3
            if steps and reached < closed + min_gain:
                break
            steps = tried
            closed = float(reached)
        return replace(look, steps=tuple(steps), closed=closed)

    @cached_property
    def _trials(self) -> "_Signatures":
        return _Signatures(self._reader, self._scan.measurements, self._order[:N_SIGNATURE_PICTURES])

    @cached_property
    def _directions(self) -> list[np.ndarray]:
        """The signature of each trial, and of the colour casts between them."""
        casts = [[self._trials(each) for each in TRIALS if each.kind == kind] for kind in COLOUR_BALANCE]
        signatures = [*map(self._trials, TRIALS), *(warmth + green for warmth, green in product(*casts))]
        return [each / self._scale for each in signatures if each.any()]

    def _prevalence_gap(self, label: int, carried: np.ndarray) -> float:
        own = self._scan.labels[self._order] == label
        return float(carried[self._order][own].mean() - carried[self._order][~own].mean())

    def _agree(self, look: Look, carried: np.ndarray) -> bool:
        same = (look.carried == carried)[self._order]
        inside = look.carried[self._order]
        return bool(same[inside].mean() + same[~inside].mean() >= 2 * MIN_AGREEMENT)

    def _merit(self, look: Look) -> float:
        """Ranks a look against its absence. It should be reproducible, rare in other classes, and unusual."""
        elsewhere = look.carried[self._order][self._scan.labels[self._order] != look.label].mean()
        merit = float(look.closed / 2 - elsewhere)
        if self._ordinary @ look.direction < look.threshold:
            merit += 0.25
        return merit

    @cached_property
    def _ordinary(self) -> np.ndarray:
        """The mean measurements of some plain photographs."""
        preprocess = self._reader.model.preprocess
        photographs = load_images(bundled.MONUMENTS)[::9]
        stand_ins = [preprocess.stand_in(ImageOps.fit(each, (224, 224))) for each in photographs]
        return np.mean([measure(picture_of(preprocess, input_of(preprocess, each))) for each in stand_ins], axis=0)


class _Signatures:
    """How any adjustments move the measurements of some of the images."""

    def __init__(self, reader: ImageReader, measurements: np.ndarray, images: np.ndarray) -> None:
        self._preprocess = reader.model.preprocess
        self._contents = [reader.content(image) for image in images.tolist()]
        self._before = measurements[images].mean(0)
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
    if any(step.kind == "saturation" for step in look.steps) and look.separation < MIN_SATURATION_SEPARATION:
        return False
    return look.closed >= MIN_CLOSED


def _discriminant(points: np.ndarray, carried: np.ndarray) -> Discriminant:
    return fisher_discriminant(points, carried, balanced=True, ridge=RIDGE)
