"""Classes that come from different sources: plain measurements of their pixels tell them apart."""

from typing import NamedTuple

import numpy as np

from ...utils.messages import listed
from .measurements import COLOURLESS, MEASUREMENTS
from .statistics import N_FOLDS, fisher_discriminant

# These three were set by hand on clean sets, whose subjects alone often give 80 to 95%.
RIDGE = 0.03  # on the covariance of the standardised measurements
MIN_ACCURACY = 0.97  # balanced, and cross-validated
MIN_ACCURACY_LOWER_BOUND = 0.92  # of its one-sided 95% interval
MIN_FOR_SOURCE_TEST = 18  # images of a class. With fewer, even no mistake at all would miss the lower bound.
# These two bound the time.
MAX_IMAGES_PER_CLASS = 300
MAX_RIVALS = 12


class SourceDifference(NamedTuple):
    """How well a class is told from some others."""

    label: int
    rivals: list[int]
    accuracy: float
    measurements: str  # the ones that differ most, in words
    is_clear: bool = True  # whether it is told almost without fail from half of the classes that it was compared with


def find_sources(measurements: np.ndarray, labels: np.ndarray, seed: int) -> list[SourceDifference]:
    """The clear differences, or else the best separated pair of classes. Two classes give one entry, not two.

    Colours are left out, since a class may well have its own.
    """
    if not measurements.size:
        return []
    generator = np.random.default_rng(seed)
    members = {label: generator.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels).tolist()}
    members = {label: own[:MAX_IMAGES_PER_CLASS] for label, own in members.items() if len(own) >= MIN_FOR_SOURCE_TEST}

    def difference(label: int, rivals: list[int], is_clear: bool) -> SourceDifference:
        accuracy = float(np.mean([scores[label, other] for other in rivals]))
        words = most_distinct_measurements(measurements, labels == label, np.isin(labels, rivals))
        return SourceDifference(label, rivals, accuracy, words, is_clear)

    found: list[SourceDifference] = []
    scores: dict[tuple[int, int], float] = {}
    for label, own in members.items():
        tried = [other for other in generator.permutation(list(members)).tolist() if other != label][:MAX_RIVALS]
        rivals = []
        for other in sorted(tried):
            scores[label, other] = discrimination_accuracy(measurements[own], measurements[members[other]])
            if _is_significant(scores[label, other], min(len(own), len(members[other]))):
                rivals.append(other)
        has_new_rival = bool(set(rivals) - {source.label for source in found})
        if 2 * len(rivals) >= len(tried) and has_new_rival:
            found.append(difference(label, rivals, is_clear=True))
    if scores and not found:
        label, other = max(scores, key=scores.__getitem__)
        found.append(difference(label, [other], is_clear=False))
    return found


def most_distinct_measurements(measurements: np.ndarray, these: np.ndarray, those: np.ndarray) -> str:
    """In words, the three measurements that each best separate two sets of images."""
    from scipy.stats import mannwhitneyu

    points = measurements[:, COLOURLESS]
    aurocs = mannwhitneyu(points[these], points[those], method="asymptotic").statistic / (these.sum() * those.sum())
    return listed([MEASUREMENTS[COLOURLESS[i]] for i in np.argsort(-np.abs(aurocs - 0.5), kind="stable")[:3]])


def discrimination_accuracy(these: np.ndarray, those: np.ndarray) -> float:
    """The cross-validated accuracy of Fisher's discriminant, with both sets counting alike."""
    points = np.vstack([these, those])[:, COLOURLESS]
    points = points / (points.std(0) + 0.01)
    is_first = np.arange(len(points)) < len(these)
    folds = np.arange(len(points)) % N_FOLDS
    is_right = np.empty(len(points), bool)
    for fold in range(N_FOLDS):
        is_tested = folds == fold
        discriminant = fisher_discriminant(points[~is_tested], is_first[~is_tested], balanced=True, ridge=RIDGE)
        scores = (points[is_tested] - discriminant.midpoint) @ discriminant.direction
        is_right[is_tested] = (scores > 0) == is_first[is_tested]
    return float(is_right[is_first].mean() + is_right[~is_first].mean()) / 2


def _is_significant(accuracy: float, n_per_class: int) -> bool:
    from scipy.stats import beta

    n_right = 2 * n_per_class * accuracy
    n_wrong = 2 * n_per_class * (1 - accuracy)
    return accuracy >= MIN_ACCURACY and beta.ppf(0.05, n_right, n_wrong + 1) >= MIN_ACCURACY_LOWER_BOUND
