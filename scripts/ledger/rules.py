"""The rules that give a verdict. The ledger states them in words.

A verdict for a claim rests on the worse end of an interval, and one against it on the better end. So a wider interval
can only move a verdict towards "inconclusive".
"""

from collections.abc import Iterable
from typing import Protocol

YES = "reproduced"
NEAR = "approached"
MIXED = "mixed"
UNCLEAR = "inconclusive"
NO = "not reproduced"
UNTESTED = "not tested"

MAX_ERROR_RATIO = {YES: 1.25, NEAR: 1.5}  # of our error to the printed one
MIN_LEAD_SHARE = 0.5  # of the printed lead
MARGINAL = 5  # points: what the paper's Section VI-A calls a marginal change
LEVEL = 2  # points: two methods are level when the interval of their difference is within this
MAX_RELATIVE_CHANGE = 0.1  # "little", of a quantity that is not in points


class Range(Protocol):
    @property
    def low(self) -> float: ...
    @property
    def high(self) -> float: ...


def on_value(ours: Range, printed: float) -> str:
    """That a score is as printed. Its error is 100 minus the score."""
    for verdict, ratio in MAX_ERROR_RATIO.items():
        if 100 - ours.low <= ratio * (100 - printed):
            return verdict
    if 100 - ours.high > MAX_ERROR_RATIO[NEAR] * (100 - printed):
        return NO
    return UNCLEAR


def on_lead(lead: Range, printed: float = 0) -> str:
    """That a lead is as printed. Where no size is printed, an interval above 0 is enough."""
    enough = MIN_LEAD_SHARE * printed
    if lead.low > 0:
        return YES if lead.low >= enough else NEAR
    if lead.high <= 0 or lead.high < enough:
        return NO
    return UNCLEAR


def on_smallness(changes: list[Range], limit: float = MARGINAL) -> str:
    """That none of these changes exceeds the limit."""
    if any(change.low > limit or change.high < -limit for change in changes):
        return NO
    if all(change.low > -limit and change.high < limit for change in changes):
        return YES
    return UNCLEAR


def under_our_definition(verdict: str) -> str:
    """Where the paper leaves the measure open, a failure may be that of our definition."""
    return UNCLEAR if verdict == NO else verdict


def overall(verdicts: Iterable[str]) -> str:
    """The verdict of a claim, from those of its tests."""
    kinds = set(verdicts)
    if not kinds:
        return UNTESTED
    if len(kinds) == 1:
        return kinds.pop()
    if NO in kinds and kinds & {YES, NEAR}:
        return MIXED
    return NEAR if kinds == {YES, NEAR} else UNCLEAR
