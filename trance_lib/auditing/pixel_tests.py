"""What an edit did to a classifier's answers, and the verdict on that."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

RELIED_ON, NOT_RELIED_ON, INCONCLUSIVE, NOT_TESTED = "relied on", "not relied on", "inconclusive", "not tested"
NO_PLACE = "It is all over the picture, with no place to cut out, and no plain adjustment reproduces it."

MIN_EDITED_IMAGES, MOST_IMAGES = 10, 60  # for one edit
DONORS = 16
EVERYWHERE = 0.5  # of the picture: a region so large leaves no room for a control
CONFIDENCE = 0.975  # each of two intervals, so that both hold 95 times in 100
DOUBT = 0.25
_EARLY = 0.995  # a test that is looked at on the way stops only on a surer interval
_LEAST_WORKED = 0.6
MOST_PASSES = 5 * MOST_IMAGES + 4 * DONORS  # of the network, for one suspect


class Interval(NamedTuple):
    """A mean, with its limits."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Change:
    """One edit of some held-out images. Probabilities are those of the suspect's class."""

    images: np.ndarray
    edited: np.ndarray  # each image's probability after the edit,
    control: np.ndarray  # and after the same edit of a control region
    predicted: np.ndarray  # after the edit
    features: np.ndarray  # what the last layer read after the edit
    pictures: list[bytes]  # a typical image: as it is, edited, and its control
    flips: np.ndarray | None = None  # 1 where the edit gave the class and its control did not, -1 for the reverse
    donors: np.ndarray | None = None
    worked: float = 1.0  # the share of the edited images in which the finder saw that the edit had worked
    regions: np.ndarray | None = None  # of a suspect that was hidden, small

    def effect(self) -> Interval:
        """What the edit does to the probability, beyond what the control does."""
        return interval(self.edited - self.control, self.donors)

    def _proves(self, sign: int, least_effect: float, confidence: float = CONFIDENCE) -> bool:
        """By the probability, or by the share of answers that change: an unsure model flips on very little."""
        series = [self.edited - self.control] + ([] if self.flips is None else [self.flips])
        return any(interval(sign * each, self.donors, confidence).low > least_effect for each in series)

    def _clears(self, least_effect: float, confidence: float = CONFIDENCE) -> bool:
        effect = interval(self.edited - self.control, self.donors, confidence)
        answers_stay = self.flips is None or abs(self.flips.mean()) <= least_effect
        return -least_effect < effect.low and effect.high < least_effect and answers_stay and self._took()

    def _took(self) -> bool:
        return self.worked >= _LEAST_WORKED

    def _is_decided(self, sign: int, least_effect: float) -> bool:
        return self._proves(sign, least_effect, _EARLY) or self._clears(least_effect, _EARLY)

    def _images_to_settle(self, least_effect: float) -> int | None:
        """If further images behaved as these did. None if no sensible number would."""
        differences, counts = self.edited - self.control, np.arange(len(self.images) + 1, 2000)
        reaches = _reach(differences.var(ddof=1) / counts, counts, counts, CONFIDENCE)
        enough = counts[reaches < abs(abs(differences.mean()) - least_effect)]
        return 10 * int(np.ceil(max(enough[0], 1.5 * len(differences)) / 10)) if len(enough) else None


@dataclass(frozen=True, eq=False)
class PixelTest:
    """A suspect hidden where it is, and put in where it was not. A part that could not be done is None."""

    hide: Change | None = None
    paste: Change | None = None
    move: np.ndarray | None = None  # what putting it in adds to the last layer's inputs, in images that were fitted on
    note: str = ""
    passes: int = 0
    can_hide: bool = True  # a look cannot be taken out, so putting it in decides

    def verdict(self, least_effect: float) -> str:
        """Hiding what is relied on lowers the class's probability, and putting it in raises that."""
        if (self.hide and self.hide._proves(-1, least_effect)) or (self.paste and self.paste._proves(1, least_effect)):
            return RELIED_ON
        needed = [self.hide, self.paste] if self.can_hide else [self.paste]
        if all(change and change._clears(least_effect) for change in needed):
            return NOT_RELIED_ON
        return INCONCLUSIVE if self.hide or self.paste else NOT_TESTED

    def _why_unsettled(self, least_effect: float) -> str:
        """The note, and for an inconclusive test what would settle it."""
        changes = [change for change in (self.hide, self.paste) if change and not change._clears(least_effect)]
        if self.verdict(least_effect) != INCONCLUSIVE or not changes:
            return self.note
        needs = [(change._images_to_settle(least_effect), len(change.images)) for change in changes]
        if self.paste and self.paste._proves(-1, least_effect):
            advice = (
                "Adding it moves the model away from its class, which is the opposite of relying on it. "
                "A model that was tuned on this edit may have learned the edit's seams."
            )
        elif not all(change._took() for change in changes):
            advice = "The edit often failed to add or remove it, so a small effect clears nothing."
        elif any(needed is None for needed, _ in needs):
            advice = "Its effect is so near the least that counts that more images would hardly settle it."
        else:
            advice = "About {} held-out images of a kind would settle it, where {} were tried.".format(*max(needs))
        return f"{self.note} {advice}".strip()


def interval(differences: np.ndarray, donors: np.ndarray | None = None, confidence: float = CONFIDENCE) -> Interval:
    """Student's. Images that share a donor count as one cluster, so that donors are resampled as images are.

    Probabilities stick at 0 and 1, and a few images that all stay put show little about the next. So two made-up
    differences of ±`DOUBT` widen it.
    """
    n, mean = len(differences), float(np.mean(differences))
    totals = np.bincount(
        np.arange(n) if donors is None else np.unique(donors, return_inverse=True)[1], differences - mean
    )
    if len(totals) < 2:
        return Interval(mean, -1.0, 1.0)
    variance = np.square(totals).sum() / n**2 * len(totals) / (len(totals) - 1)
    reach = float(_reach(variance, n, len(totals), confidence))
    return Interval(mean, max(mean - reach, -1.0), min(mean + reach, 1.0))


def _reach(
    variance: float | np.ndarray, n: int | np.ndarray, clusters: int | np.ndarray, confidence: float
) -> np.ndarray:
    from scipy.stats import t

    return t.ppf((1 + confidence) / 2, clusters - 1) * np.sqrt(variance + 2 * DOUBT**2 / (n * (n - 1)))
