"""What an edit did to a classifier's predictions, and the verdict on that."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

RELIED_ON = "relied on"
NOT_RELIED_ON = "not relied on"
INCONCLUSIVE = "inconclusive"
NOT_TESTED = "not tested"

MIN_EDITED_IMAGES = 10  # a judgement: fewer give too wide an interval to decide anything
MAX_EDITED_IMAGES = 2000  # in an audit. An effect that needs more lies within about 0.01 of the least effect.
PROOF_CONFIDENCE = 0.975  # Adding and hiding can each prove reliance, so they share an error rate of 5%.
CLEARING_CONFIDENCE = 0.9  # Two one-sided tests at 5%. Adding and hiding must both pass, so they need no correction.
EARLY_CONFIDENCE = 0.995  # Haybittle and Peto's rule: stopping early on so strict a level hardly adds to the error.
# The rest are judgements.
PSEUDO_DIFFERENCE = 0.25  # see `interval`
MIN_SUCCESS_RATE = 0.6  # An edit that mostly fails to add or remove a suspect cannot show that it is ignored.
# Every photograph has a background and an edge. An edit alone makes a finding of one if it flips so many predictions.
MIN_FLIPPED_SHARE = 0.2


class Interval(NamedTuple):
    """A mean, with its limits."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:+z.2f} (likely between {self.low:+z.2f} and {self.high:+z.2f})"


class Contrast(NamedTuple):
    """Edited images against one baseline, image by image."""

    differences: np.ndarray  # in the probability of the suspect's class
    flips: np.ndarray | None  # 1 where only the edited image gets that class, and -1 where only the baseline does
    donors: np.ndarray | None

    @property
    def flipped_share(self) -> float:
        """The share of predictions that turn to the suspect's class, minus the share that turn away from it."""
        return float(self.differences.mean() if self.flips is None else self.flips.mean())

    def effect(self) -> Interval:
        """The change in the probability of the suspect's class."""
        return interval(self.differences, self.donors)

    def exceeds(self, sign: int, least_effect: float, confidence: float) -> bool:
        """By the probability, or by the share of predictions that change: an unsure model flips on very little."""
        series = [each for each in (self.differences, self.flips) if each is not None]
        return any(interval(sign * each, self.donors, confidence).low > least_effect for each in series)

    def is_negligible(self, least_effect: float, confidence: float) -> bool:
        """Whether the whole interval lies within the least effect, and the predictions stay as they were."""
        effect = interval(self.differences, self.donors, confidence)
        predictions_stay = self.flips is None or abs(self.flips.mean()) <= least_effect
        return predictions_stay and max(-effect.low, effect.high) < least_effect

    def images_to_settle(self, least_effect: float) -> int | None:
        """How many would probably decide it. None if that is over `MAX_EDITED_IMAGES`."""
        n = len(self.differences)
        counts = np.arange(2 * n, MAX_EDITED_IMAGES)
        variance = self.differences.var(ddof=1)
        # What the donors add to the variance does not fall with more images.
        from_donors = max(_variance_of_mean(self.differences, self.donors)[0] - variance / n, 0)
        margins = _margin_of_error(from_donors + variance / counts, counts, counts, EARLY_CONFIDENCE)
        enough = counts[margins < abs(abs(self.differences.mean()) - least_effect)]
        return 10 * int(np.ceil(enough[0] / 10)) if len(enough) else None


@dataclass(frozen=True, eq=False)
class EditResult:
    """One edit of some held-out images. Probabilities are those of the suspect's class."""

    images: np.ndarray
    edited: np.ndarray  # each image's probability after the edit,
    control: np.ndarray  # and after the control edit
    predicted: np.ndarray  # after the edit
    features: np.ndarray  # what the last layer read after the edit
    pictures: list[bytes]  # a typical image: as it is, edited, and with the control edit
    flips: np.ndarray | None = None  # against the control edit, as in a `Contrast`
    donors: np.ndarray | None = None
    success_rate: float = 1.0  # the share of the images in which the suspect's detector saw that the edit had worked
    unedited: np.ndarray | None = None  # each image's probability as it is, where that is a fair baseline
    unedited_flips: np.ndarray | None = None

    @property
    def contrasts(self) -> list[Contrast]:
        """Against the control edit, and then against the unedited image."""
        found = [Contrast(self.edited - self.control, self.flips, self.donors)]
        if self.unedited is not None:
            found.append(Contrast(self.edited - self.unedited, self.unedited_flips, self.donors))
        return found

    @property
    def smaller_contrast(self) -> Contrast:
        """A proof needs both contrasts, so the smaller one decides it."""
        return _smallest(self.contrasts)

    @property
    def flipped_share(self) -> float:
        return self.smaller_contrast.flipped_share

    def effect(self) -> Interval:
        return self.smaller_contrast.effect()

    def proves(self, least_effect: float, confidence: float = PROOF_CONFIDENCE) -> bool:
        """Whether it moves the model beyond every baseline, in one direction or the other."""
        return any(all(each.exceeds(sign, least_effect, confidence) for each in self.contrasts) for sign in (1, -1))

    def clears(self, least_effect: float, is_hiding: bool, confidence: float = CLEARING_CONFIDENCE) -> bool:
        """Whether it is shown not to move the model."""
        is_negligible = any(each.is_negligible(least_effect, confidence) for each in self.clearing_contrasts(is_hiding))
        return is_negligible and self.success_rate >= MIN_SUCCESS_RATE

    def clearing_contrasts(self, is_hiding: bool) -> list[Contrast]:
        """Adding a suspect must leave the prediction as it was, even if a control edit would move it too.

        Hiding one leaves a smudge, so it may also move the prediction just as a smudge elsewhere does.
        """
        return self.contrasts if is_hiding else self.contrasts[-1:]

    def is_decided(self, least_effect: float, is_hiding: bool) -> bool:
        """Whether a test may stop here, before its images run out."""
        return self.proves(least_effect, EARLY_CONFIDENCE) or self.clears(least_effect, is_hiding, EARLY_CONFIDENCE)


@dataclass(frozen=True, eq=False)
class PixelTest:
    """A suspect hidden where it is, and added where it was not. A part that could not be done is None."""

    hide: EditResult | None = None
    paste: EditResult | None = None
    feature_shift: np.ndarray | None = None  # how adding it changes the last layer's input, in searched images
    note: str = ""
    n_passes: int = 0  # forward passes that it took
    can_hide: bool = True  # A look cannot be hidden, so adding it decides.
    was_cut_short: bool = False  # whether it is undecided, and some held-out images were not used

    @property
    def was_run(self) -> bool:
        """Whether any edit was made."""
        return self.paste is not None or self.hide is not None

    @property
    def is_complete(self) -> bool:
        """Whether every edit that clearing needs was made."""
        return self.paste is not None and (self.hide is not None or not self.can_hide)

    @property
    def flipped_share(self) -> float:
        """The larger share of predictions that adding turns to the suspect's class, or that hiding turns away."""
        results = (self.paste, 1), (self.hide, -1)
        return max((sign * result.flipped_share for result, sign in results if result), default=0.0)

    def proof(self, least_effect: float) -> EditResult | None:
        """The edit that proves reliance, if one does."""
        return next((result for result in (self.paste, self.hide) if result and result.proves(least_effect)), None)

    def unsettled(self, least_effect: float) -> list[EditResult]:
        """The edits that do not clear the model."""
        results = [result for result in (self.paste, self.hide) if result]
        return [result for result in results if not result.clears(least_effect, result is self.hide)]

    def deciding_result(self, least_effect: float) -> EditResult | None:
        """The edit that says most about the verdict."""
        return self.proof(least_effect) or next(iter(self.unsettled(least_effect)), self.paste or self.hide)

    def deciding_contrast(self, result: EditResult, least_effect: float) -> Contrast:
        """The contrast of this edit on which the verdict rests. Only that one is reported."""
        if result.proves(least_effect):
            return result.smaller_contrast
        return _smallest(result.clearing_contrasts(result is self.hide))

    def verdict(self, least_effect: float) -> str:
        """A model relies on a suspect that moves it, whether towards the suspect's class or away."""
        if self.proof(least_effect):
            return RELIED_ON
        if self.is_complete and not self.unsettled(least_effect):
            return NOT_RELIED_ON
        return INCONCLUSIVE if self.was_run else NOT_TESTED

    def explained_note(self, least_effect: float) -> str:
        """The note, and for an inconclusive test what would settle it."""
        unsettled = self.unsettled(least_effect)
        if self.verdict(least_effect) != INCONCLUSIVE or not unsettled:
            return self.note
        return f"{self.note} {self._advice(unsettled, least_effect)}".strip()

    def _advice(self, unsettled: list[EditResult], least_effect: float) -> str:
        if any(result.success_rate < MIN_SUCCESS_RATE for result in unsettled):
            return "The edit often failed to add or hide it, so a small effect does not clear the model."
        if self.was_cut_short:
            return "The test stopped before it had used every held-out image. audit.test(suspect) finishes it."
        needs = []
        for result in unsettled:
            contrast = self.deciding_contrast(result, least_effect)
            if any(contrast.exceeds(sign, least_effect, PROOF_CONFIDENCE) for sign in (1, -1)):
                return "The edit affects the model, but so does the control edit. The suspect may not be the cause."
            needed = contrast.images_to_settle(least_effect)
            if needed is None:
                return "Its effect is very close to the threshold (least_effect), so more images are unlikely to help."
            which = "of its class that have it" if result is self.hide else "of other classes"
            needs.append(f"about {needed} held-out images {which} ({len(result.images)} were used)")
        return f"A decision would need {' and '.join(needs)}."


def _smallest(contrasts: list[Contrast]) -> Contrast:
    return min(contrasts, key=lambda contrast: abs(contrast.differences.mean()))


def interval(
    differences: np.ndarray, donors: np.ndarray | None = None, confidence: float = PROOF_CONFIDENCE
) -> Interval:
    """Student's interval of the mean. Images that share a donor count as one cluster.

    Probabilities saturate at 0 and 1, and a few images that do not move say little about the next one.
    So two pseudo-observations of ±`PSEUDO_DIFFERENCE` widen the interval.
    """
    mean = float(np.mean(differences))
    variance, n_clusters = _variance_of_mean(differences, donors)
    if n_clusters < 2:
        return Interval(mean, -1.0, 1.0)
    margin = float(_margin_of_error(variance, len(differences), n_clusters, confidence))
    return Interval(mean, max(mean - margin, -1.0), min(mean + margin, 1.0))


def _variance_of_mean(differences: np.ndarray, donors: np.ndarray | None) -> tuple[float, int]:
    """The cluster-robust estimate, and the number of clusters."""
    n = len(differences)
    clusters = np.arange(n) if donors is None else np.unique(donors, return_inverse=True)[1]
    totals = np.bincount(clusters, differences - np.mean(differences))
    n_clusters = len(totals)
    return float(np.square(totals).sum() / n**2 * n_clusters / max(n_clusters - 1, 1)), n_clusters


def _margin_of_error(
    variance: float | np.ndarray, n: int | np.ndarray, n_clusters: int | np.ndarray, confidence: float
) -> np.ndarray:
    from scipy.stats import t

    pseudo_variance = 2 * PSEUDO_DIFFERENCE**2 / (n * (n - 1))
    return t.ppf((1 + confidence) / 2, n_clusters - 1) * np.sqrt(variance + pseudo_variance)
