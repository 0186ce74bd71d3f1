"""A model's mistakes, by the suspects that the misclassified images have or lack."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...concepts.prototypes import Gallery
from ..scan import ScanResult
from ..suspects import FALSE_DISCOVERY_RATE, MIN_ACCURACY_LOSS, Suspect

MIN_MISTAKES = 5  # held-out ones, below which no pattern could be told from chance
MAX_PATTERNS = 12  # as many as fit a page


class Counts(NamedTuple):
    """Held-out images of one class, inside and outside a group."""

    wrong_inside: int
    right_inside: int
    wrong_outside: int
    right_outside: int

    @property
    def loss(self) -> float:
        """How much more often the group is wrong. It is 0 if either side is empty."""
        n_inside = self.wrong_inside + self.right_inside
        n_outside = self.wrong_outside + self.right_outside
        if not n_inside or not n_outside:
            return 0.0
        return self.wrong_inside / n_inside - self.wrong_outside / n_outside


@dataclass(frozen=True, eq=False)
class Mistake:
    """A group of one class's images that is misclassified more often: those with a concept, or those without it."""

    label: int
    taken_for: int | None  # None stands for any other class.
    concept: int
    threshold: float
    has_concept: bool
    counts: Counts
    gallery: Gallery
    p_value: float = 1.0  # of Fisher's exact test, adjusted for the number of groups

    @property
    def is_confirmed(self) -> bool:
        return self.p_value < FALSE_DISCOVERY_RATE

    def wrong_images(self, scan: ScanResult) -> np.ndarray:
        """The numbers of the group's misclassified images."""
        has_concept = scan.strengths[:, self.concept] > self.threshold
        is_wrong = scan.predicted != self.label if self.taken_for is None else scan.predicted == self.taken_for
        return np.flatnonzero((scan.labels == self.label) & is_wrong & (has_concept == self.has_concept))


def find_mistakes(scan: ScanResult, suspects: list[Suspect]) -> list[Mistake]:
    """For each common confusion: the groups, by the suspects of its two classes, that lose enough accuracy."""
    from scipy.stats import false_discovery_control, fisher_exact

    is_wrong = scan.held & (scan.predicted != scan.labels)
    confusions = Counter(zip(scan.labels[is_wrong].tolist(), scan.predicted[is_wrong].tolist()))
    groups = [
        _group(scan, suspect, *confusion, has_concept)
        for confusion, count in confusions.most_common(MAX_PATTERNS)
        for suspect in suspects
        for has_concept in (True, False)
        if count >= MIN_MISTAKES and suspect.label in confusion
    ]
    p_values = [fisher_exact(np.reshape(group.counts, (2, 2)), alternative="greater").pvalue for group in groups]
    adjusted = false_discovery_control(np.minimum(p_values, 1))
    surest_first = [replace(groups[i], p_value=float(adjusted[i])) for i in np.argsort(p_values, kind="stable")]
    return [group for group in surest_first if group.counts.loss >= MIN_ACCURACY_LOSS][:MAX_PATTERNS]


def _group(scan: ScanResult, suspect: Suspect, label: int, taken_for: int, has_concept: bool) -> Mistake:
    images = scan.held & (scan.labels == label)
    inside = suspect.carried(scan) == has_concept
    cells = [(side, guess) for side in (inside, ~inside) for guess in (taken_for, label)]
    counts = Counts(*(int((images & side & (scan.predicted == guess)).sum()) for side, guess in cells))
    gallery = scan.galleries[suspect.concept]
    return Mistake(label, taken_for, suspect.concept, suspect.threshold, has_concept, counts, gallery)
