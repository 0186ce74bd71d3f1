"""Linear statistics that several detectors share. `points` and `values` have a row for each image."""

from typing import NamedTuple

import numpy as np

N_FOLDS = 5  # in a cross-validation, by convention
MAX_P_VALUE = 0.01  # by convention, for a single test that accuses the data or refuses a model


class Discriminant(NamedTuple):
    """Fisher's linear discriminant of two groups of points."""

    mean_difference: np.ndarray
    midpoint: np.ndarray
    covariance: np.ndarray  # within the groups, regularised

    @property
    def direction(self) -> np.ndarray:
        return self.solve(self.mean_difference)

    def solve(self, difference: np.ndarray) -> np.ndarray:
        """The direction that best detects this difference against the variation within the groups."""
        return np.linalg.solve(self.covariance, difference)


def fisher_discriminant(
    points: np.ndarray, chosen: np.ndarray, *, balanced: bool = False, shrinkage: float = 0.0, ridge: float = 1e-12
) -> Discriminant:
    """Discriminate the chosen points from the rest.

    With `balanced`, both groups count equally in the covariance. Its diagonal is increased by `shrinkage` times the
    mean variance, which suits points of any scale, and by `ridge`, which suits standardised points.
    """
    inside = points[chosen].mean(0)
    outside = points[~chosen].mean(0)
    if balanced:
        covariance = (np.cov(points[chosen].T) + np.cov(points[~chosen].T)) / 2
    else:
        residuals = points - np.where(chosen[:, None], inside, outside)
        covariance = residuals.T @ residuals / len(points)
    covariance += (shrinkage * covariance.diagonal().mean() + ridge) * np.eye(len(covariance))
    return Discriminant(inside - outside, (inside + outside) / 2, covariance)


def within_classes(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row minus the mean of its class."""
    centred = values.astype(np.float32)
    for label in np.unique(labels):
        centred[labels == label] -= centred[labels == label].mean(0)
    return centred


def unit_columns(values: np.ndarray) -> np.ndarray:
    """Each column scaled to length 1. The products of centred unit columns are correlations."""
    return values / np.linalg.norm(values, axis=0).clip(min=1e-20)


def correlations_within_classes(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Of the first column with each of the others."""
    units = unit_columns(within_classes(values, labels))
    return units[:, 0] @ units[:, 1:]


# Thresholds that split a concept's strengths into carriers and other images.

# Thirty or more draws from a unimodal distribution seldom have a separability above 0.75.
MIN_BIMODAL_SEPARABILITY = 0.75
MIN_IMAGES_FOR_BIMODALITY = 30


class OtsuSplit(NamedTuple):
    threshold: float
    separability: float  # the share of the variance that lies between the two sides: 0.64 for a normal distribution


def carrier_threshold(strengths: np.ndarray, in_class: np.ndarray) -> OtsuSplit:
    """Otsu's threshold of all images, or of the class alone if its strengths are clearly bimodal.

    In that case the many other images would pull the threshold down.
    """
    overall = otsu_threshold(strengths, in_class)
    within = otsu_threshold(strengths[in_class], in_class[in_class])
    is_bimodal = within.separability > max(overall.separability, MIN_BIMODAL_SEPARABILITY)
    if is_bimodal and in_class.sum() >= MIN_IMAGES_FOR_BIMODALITY:
        return within
    return overall


def otsu_threshold(strengths: np.ndarray, in_class: np.ndarray) -> OtsuSplit:
    """Otsu's threshold. The class has the same total weight as the other images, however many those are."""
    order = np.argsort(strengths, kind="stable")
    values = strengths[order].astype(float)
    if values[0] == values[-1]:
        return OtsuSplit(float(values[0]), 0.0)
    weights = np.where(in_class, 1 / max(in_class.sum(), 1), 1 / max((~in_class).sum(), 1))[order]
    weights /= weights.sum()
    centred = values - weights @ values
    weight_below = np.cumsum(weights)[:-1]
    moment_below = np.cumsum(weights * centred)[:-1]
    between_variance = moment_below**2 / (weight_below * (1 - weight_below))
    between_variance[np.diff(values) == 0] = 0  # A threshold cannot separate equal values.
    best = int(between_variance.argmax())
    return OtsuSplit(float(values[best : best + 2].mean()), float(between_variance[best] / (weights @ centred**2)))


def standardised_gap(strengths: np.ndarray, carried: np.ndarray) -> float:
    """Cohen's d: the difference between the two groups' means, in standard deviations."""
    inside = strengths[carried]
    outside = strengths[~carried]
    return float((inside.mean() - outside.mean()) / np.sqrt((inside.var() + outside.var()) / 2 + 1e-12))
