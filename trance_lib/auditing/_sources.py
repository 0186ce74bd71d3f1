"""Classes that come from different sources: plain measurements of their pixels tell them apart, unseen."""

from typing import NamedTuple

import numpy as np

from .._utils.messages import listed
from ._measurements import COLOURLESS, MEASUREMENTS

APART, SURELY_APART = 0.97, 0.92  # a balanced accuracy, and the lower end of its interval
FOLDS, MIN_FOR_SOURCE_TEST, MOST_IMAGES, MOST_RIVALS = 5, 15, 300, 12


class Source(NamedTuple):
    """A class that is told from at least half of those that it was tried against."""

    label: int
    rivals: list[int]
    accuracy: float
    measurements: str  # the most telling ones, in words


def find_sources(measurements: np.ndarray, labels: np.ndarray, seed: int) -> list[Source]:
    """Colours are left out, since a class may well have its own. Two classes give one entry, not two."""
    generator, found = np.random.default_rng(seed), list[Source]()
    members = {label: generator.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels).tolist()}
    members = {label: own[:MOST_IMAGES] for label, own in members.items() if len(own) >= MIN_FOR_SOURCE_TEST}
    for label, own in members.items() if measurements.size else ():
        tried = [other for other in generator.permutation(list(members)).tolist() if other != label][:MOST_RIVALS]
        scores = {other: told_apart(measurements[own], measurements[members[other]]) for other in tried}
        rivals = sorted(other for other, score in scores.items() if _is_sure(score, min(len(own), len(members[other]))))
        if 2 * len(rivals) >= len(tried) and set(rivals) - {each.label for each in found}:
            words = telling_measurements(measurements, labels == label, np.isin(labels, rivals))
            found.append(Source(label, rivals, float(np.mean([scores[other] for other in rivals])), words))
    return found


def telling_measurements(measurements: np.ndarray, these: np.ndarray, those: np.ndarray) -> str:
    """The three that best tell two sets of images apart, each by itself."""
    from scipy.stats import mannwhitneyu

    points = measurements[:, COLOURLESS]
    aurocs = mannwhitneyu(points[these], points[those], method="asymptotic").statistic / (these.sum() * those.sum())
    return listed([MEASUREMENTS[COLOURLESS[i]] for i in np.argsort(-np.abs(aurocs - 0.5), kind="stable")[:3]])


def told_apart(these: np.ndarray, those: np.ndarray) -> float:
    """The cross-validated accuracy of Fisher's discriminant, with both sets counting alike."""
    points, is_first = np.vstack([these, those])[:, COLOURLESS], np.arange(len(these) + len(those)) < len(these)
    points, folds = points / (points.std(0) + 0.01), np.arange(len(points)) % FOLDS
    right = np.empty(len(points), bool)
    for fold in range(FOLDS):
        first, second = points[(folds != fold) & is_first], points[(folds != fold) & ~is_first]
        scatter = (np.cov(first.T) + np.cov(second.T)) / 2 + 0.03 * np.eye(points.shape[1])
        direction = np.linalg.solve(scatter, first.mean(0) - second.mean(0))
        sides = (points[folds == fold] - (first.mean(0) + second.mean(0)) / 2) @ direction > 0
        right[folds == fold] = sides == is_first[folds == fold]
    return float(right[is_first].mean() + right[~is_first].mean()) / 2


def _is_sure(accuracy: float, on_each_side: int) -> bool:
    from scipy.stats import beta

    right, wrong = 2 * on_each_side * accuracy, 2 * on_each_side * (1 - accuracy)
    return accuracy >= APART and beta.ppf(0.05, right, wrong + 1) >= SURELY_APART
