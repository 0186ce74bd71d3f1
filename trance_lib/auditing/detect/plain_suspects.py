"""Parts: the local concepts of the scan that set a class apart, with duplicates merged."""

from dataclasses import replace

import numpy as np

from ..scan import ScanResult
from ..suspects import MIN_PREVALENCE_GAP, Suspect, suspect_of
from .statistics import unit_columns, within_classes

# These three bound the time and the length of the list.
MAX_PER_CLASS = 8
MAX_CANDIDATES = 80  # of each class get a threshold, which is the slow step
MAX_PARTS = 4

# The rest were set by hand on planted sets.
# Two concepts are the same thing if their strengths correlate this well within classes.
DUPLICATE_CORRELATION = 0.7
# This is enough if the second also loses its prevalence gap among the images that lack the first.
RELATED_CORRELATION = 0.35
MIN_NON_CARRIERS = 8  # If fewer images seem to lack a suspect, most are carriers that were missed.
MIN_CARRIER_AGREEMENT = 0.9  # the share of images on which two suspects must agree to have the same carriers


def find_plain_suspects(scan: ScanResult) -> list[Suspect]:
    """Class by class, the best first. Held-out images are not used for discovery."""
    strengths = scan.strengths[scan.searched]
    labels = scan.labels[scan.searched]
    standardised = (strengths - strengths.mean(0)) / strengths.std(0).clip(min=1e-20)
    is_plain = [group.is_plain and group.are_local for group in scan.detectors]
    concepts = np.flatnonzero(np.repeat(is_plain, [len(group) for group in scan.detectors]))
    suspects = []
    for label in np.unique(labels).tolist():
        class_means = standardised[labels == label].mean(0)[concepts]
        strongest = concepts[np.argsort(-class_means, kind="stable")[:MAX_CANDIDATES]]
        candidates = [suspect_of(scan, label, concept) for concept in strongest.tolist()]
        candidates = [each for each in candidates if each.prevalence_gap(scan, scan.searched) >= MIN_PREVALENCE_GAP]
        candidates.sort(key=lambda candidate: -candidate.separation)
        for group in _duplicate_groups(scan, candidates)[:MAX_PER_CLASS]:
            suspects.append(_representative(scan, group))
    return suspects


def have_same_carriers(first: np.ndarray, second: np.ndarray, in_class: np.ndarray) -> bool:
    """Whether two masks of carriers nearly agree. The class counts as much as all the other images."""
    agrees = first == second
    return bool(agrees[in_class].mean() + agrees[~in_class].mean() >= 2 * MIN_CARRIER_AGREEMENT)


def _duplicate_groups(scan: ScanResult, candidates: list[Suspect]) -> list[list[Suspect]]:
    """Group the candidates that detect the same thing. The groups are in the order of their best members.

    All concepts of a class correlate across classes, so the correlations are taken within classes.
    """
    if not candidates:
        return []
    labels = scan.labels[scan.searched]
    in_class = labels == candidates[0].label
    strengths = scan.strengths[:, [candidate.concept for candidate in candidates]][scan.searched]
    carried = strengths > [candidate.threshold for candidate in candidates]
    gaps = carried[in_class].mean(0) - carried[~in_class].mean(0)
    centred = within_classes(strengths, labels)
    balancing_weights = np.where(in_class, 1 / in_class.sum(), 1 / (~in_class).sum())
    class_correlations = _correlations(centred[in_class])
    overall_correlations = _correlations(centred * np.sqrt(balancing_weights)[:, None])

    def duplicates(i: int, leader: int) -> bool:
        own_without = ~carried[:, leader] & in_class
        others_without = ~carried[:, leader] & ~in_class
        is_measurable = min(own_without.sum(), others_without.sum()) >= MIN_NON_CARRIERS
        if is_measurable and class_correlations[i, leader] >= RELATED_CORRELATION:
            remaining_gap = carried[own_without, i].mean() - carried[others_without, i].mean()
            if remaining_gap < gaps[i] / 3:
                return True
        return bool(overall_correlations[i, leader] >= DUPLICATE_CORRELATION)

    groups: dict[int, list[Suspect]] = {}
    for i, candidate in enumerate(candidates):
        leader = next((leader for leader in groups if duplicates(i, leader)), i)
        groups.setdefault(leader, []).append(candidate)
    return list(groups.values())


def _correlations(centred: np.ndarray) -> np.ndarray:
    units = unit_columns(centred)
    return units.T @ units


def _representative(scan: ScanResult, group: list[Suspect]) -> Suspect:
    """The best of a group. Others that have the same carriers, in layers no coarser, add to its region."""
    best, *others = group
    in_class = scan.labels[scan.searched] == best.label
    best_carriers = best.carried(scan)[scan.searched]
    detected_in = {each.layers[0] for each in group}
    layers = [layer for layer in scan.concept_layers if layer in detected_in]
    fine_enough = layers[: layers.index(best.layers[0]) + 1]
    parts = [
        (each.concept, each.threshold)
        for each in others
        if each.layers[0] in fine_enough
        and have_same_carriers(each.carried(scan)[scan.searched], best_carriers, in_class)
    ]
    return replace(best, layers=layers, parts=parts[:MAX_PARTS])
