"""Where a suspect has no edit, the real images that break its pattern are the only evidence on a model."""

from typing import NamedTuple, Self

import numpy as np

from ..suspects import MIN_ACCURACY_LOSS
from .pixel_tests import INCONCLUSIVE, NOT_RELIED_ON, NOT_TESTED, RELIED_ON, Interval

MIN_GROUP_SIZE = 5  # images, for a group to be compared with another: the usual least count of a table
Z_95 = 1.96  # the normal quantile of a 95% interval


def wilson(right: np.ndarray, total: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's 95% interval of a share; 0 to 1 where there is nothing to count."""
    middle = (right + Z_95**2 / 2) / (total + Z_95**2)
    half_width = Z_95 * np.sqrt(right / np.maximum(total, 1) * (total - right) + Z_95**2 / 4) / (total + Z_95**2)
    return middle - half_width, middle + half_width


class FourGroups(NamedTuple):
    """Counts of images. The rows are a suspect's class and the others; the columns follow its pattern and break it."""

    right: np.ndarray
    total: np.ndarray

    @classmethod
    def of(cls, in_class: np.ndarray, carried: np.ndarray, is_right: np.ndarray) -> Self:
        cells = 2 * ~in_class + (carried != in_class)
        return cls(
            np.bincount(cells[is_right], minlength=4).reshape(2, 2), np.bincount(cells, minlength=4).reshape(2, 2)
        )

    @property
    def accuracy(self) -> np.ndarray:
        """NaN for an empty group."""
        return self.right / np.where(self.total > 0, self.total, np.nan)

    @property
    def losses(self) -> list[Interval]:
        """For each row that has enough images: the accuracy lost by breaking the pattern, with Newcombe's interval."""
        lows, highs = wilson(self.right, self.total)
        found = []
        for row in np.flatnonzero(self.total.min(1) >= MIN_GROUP_SIZE):
            following, breaking = self.accuracy[row]
            below = np.hypot(following - lows[row, 0], highs[row, 1] - breaking)
            above = np.hypot(highs[row, 0] - following, breaking - lows[row, 1])
            loss = following - breaking
            found.append(Interval(float(loss), float(loss - below), float(loss + above)))
        return found

    @property
    def verdict(self) -> str:
        """In the words of a test on pixels, though it shows an association only."""
        if any(loss.low > 0 and loss.mean >= MIN_ACCURACY_LOSS for loss in self.losses):
            return RELIED_ON
        if len(self.losses) < len(self.total):
            return NOT_TESTED
        return NOT_RELIED_ON if all(loss.high < MIN_ACCURACY_LOSS for loss in self.losses) else INCONCLUSIVE

    def in_words(self, class_name: str) -> str:
        """Of held-out images."""

        def side(row: int, usual: str, unusual: str) -> str:
            first = f"{self.right[row, 0]} of the {self.total[row, 0]} that {usual} it"
            if not self.total[row, 1]:
                return f"{first}, and there are none that {unusual} it"
            return f"{first}, and {self.right[row, 1]} of the {self.total[row, 1]} that {unusual} it"

        return (
            f"Among held-out images of “{class_name}”, the model is right on {side(0, 'have', 'lack')}. "
            f"Among the others, it is right on {side(1, 'lack', 'have')}."
        )
