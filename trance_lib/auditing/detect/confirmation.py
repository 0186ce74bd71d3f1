"""The one test that every suspect gets, whatever proposed it: does the model do worse on images that break its pattern?

An image *follows* a suspect's pattern if it is of the suspect's class and has it, or of another class and lacks it.
The other images *break* the pattern. An image's *margin* is the lead of its true class's logit over the next.
"""

import numpy as np

from ..intervene.real_groups import MIN_GROUP_SIZE, FourGroups
from ..scan import ScanResult
from ..suspects import ATTRIBUTE, COLUMN, FALSE_DISCOVERY_RATE, LOOK, MARK, MIN_PREVALENCE_GAP, Association, Suspect
from .layers import EMBEDDING
from .plain_suspects import RELATED_CORRELATION
from .statistics import correlations_within_classes, unit_columns, within_classes

MIN_MEASURED_IMAGES = 10  # in a group, for its accuracy to count. With ten, it is known to about 25 points.
# In standard deviations. Cutting a normal distribution in two gives 2.7. Set between the real parts of flowers, which
# reach 3.9, and the place in Waterbirds and the sex in CelebA, which have 5.2.
MIN_TWO_SIDED_SEPARATION = 4.0


def confirm(scan: ScanResult, suspects: list[Suspect]) -> np.ndarray:
    """Give each suspect its `association`, from held-out images. Returns those that no confirmed suspect explains.

    One fact is confirmed once. A suspect that is related to a stronger one has no loss of its own, and the loss of
    any other leaves out the images that break the stronger one's pattern.
    """
    from scipy.stats import false_discovery_control

    unexplained = scan.held.copy()
    if not suspects:
        return unexplained
    correlations, p_values = np.transpose([_correlation_with_margin(scan, suspect) for suspect in suspects])
    for suspect, correlation, p_value in zip(suspects, correlations, false_discovery_control(p_values), strict=True):
        suspect.association = Association(float(correlation), float(p_value), 0.0)

    def precedence(suspect: Suspect) -> tuple[bool, bool, bool, float]:
        """What can be seen or is known comes before what was inferred. What cannot be a finding hides none."""
        is_visible = suspect.kind in (MARK, LOOK)
        return not is_visible, suspect.kind != COLUMN, may_belong_to_class(scan, suspect), -suspect.importance(scan)

    confirmed: list[int] = []
    for suspect in sorted(suspects, key=precedence):
        related = correlations_within_classes(scan.strengths[:, [suspect.concept, *confirmed]], scan.labels)
        is_new = np.abs(related).max(initial=0) < RELATED_CORRELATION
        if suspect.association and is_new and suspect.prevalence_gap(scan) >= MIN_PREVALENCE_GAP:
            suspect.association = suspect.association._replace(loss=_accuracy_loss(scan, suspect, unexplained))
        if suspect.is_confirmed:
            confirmed.append(suspect.concept)
            unexplained &= suspect.follows_pattern(scan)
    return unexplained


def may_belong_to_class(scan: ScanResult, suspect: Suspect) -> bool:
    """True for an attribute that the audit found, unless images either have it or lack it, in the class and outside it.

    Every class has typical and less typical images, and any model does worse on the latter. That is no shortcut,
    whether it is a matter of degree or a form that no other class takes, such as a dandelion's yellow flower.
    """
    if suspect.kind != ATTRIBUTE or scan.detector(suspect.concept).layer != EMBEDDING:
        return False
    if np.bincount(2 * (scan.labels == suspect.label) + suspect.carried(scan), minlength=4).min() < MIN_GROUP_SIZE:
        return True
    values = np.stack([scan.strengths[:, suspect.concept], suspect.carried(scan)], 1)[scan.held]
    strengths, carried = within_classes(values, scan.labels[scan.held]).T
    step = strengths @ carried / max(carried @ carried, 1e-12)
    return bool(step <= MIN_TWO_SIDED_SEPARATION * (strengths - step * carried).std())


def _correlation_with_margin(scan: ScanResult, suspect: Suspect) -> tuple[float, float]:
    """Spearman's correlation within classes, and its two-sided p-value. It is positive if the pattern helps the model.

    The suspect's class counts as much as all the others together (Stouffer's method).
    """
    from scipy.stats import norm, rankdata

    correlations = []
    z_scores = []
    for is_own, sign in (True, 1), (False, -1):
        images = scan.held & ((scan.labels == suspect.label) == is_own)
        labels = scan.labels[images]
        ranks = rankdata(np.stack([sign * scan.strengths[images, suspect.concept], scan.margins[images]], 1), axis=0)
        strengths, margins = unit_columns(within_classes(ranks, labels)).T
        if strengths.any() and margins.any():
            correlations.append(strengths @ margins)
            z_scores.append(correlations[-1] * np.sqrt(len(labels) - len(np.unique(labels))))
    if not z_scores:
        return 0.0, 1.0
    return float(np.mean(correlations)), float(2 * norm.sf(abs(sum(z_scores)) / np.sqrt(len(z_scores))))


def _accuracy_loss(scan: ScanResult, suspect: Suspect, among: np.ndarray) -> float:
    """How much accuracy breaking the pattern costs, in the class or outside it, whichever is more.

    A side counts only if Fisher's test shows that it makes more mistakes there. Held-out images share the bias, so
    the other side may have too few that break it. The odds ratio is then applied to it, as a logistic regression would.
    """
    from scipy.stats import fisher_exact

    is_right = scan.predicted == scan.labels
    groups = FourGroups.of((scan.labels == suspect.label)[among], suspect.carried(scan)[among], is_right[among])
    wrong = groups.total - groups.right
    odds = (wrong + 0.5) / (groups.right + 0.5)  # Haldane's correction
    is_measured = groups.total >= MIN_MEASURED_IMAGES
    losses = [0.0]
    for side, other in (0, 1), (1, 0):
        p_value = fisher_exact([groups.right[side], wrong[side]], alternative="greater").pvalue
        if not is_measured[side].all() or p_value >= FALSE_DISCOVERY_RATE:
            continue
        losses.append(groups.accuracy[side, 0] - groups.accuracy[side, 1])
        if is_measured[other, 0] and not is_measured[other, 1]:
            estimated_odds = odds[other, 0] * odds[side, 1] / odds[side, 0]
            losses.append(groups.accuracy[other, 0] - 1 / (1 + estimated_odds))
    return float(max(losses))
