"""A claim of a paper, and the rules that give its verdict. The page states them in words."""

from collections.abc import Callable
from dataclasses import dataclass

from .results import NETWORKS, OURS, UNCENTRED, Estimate, Interval

MARGINAL = 5  # points: what the paper's Section VI-A calls a marginal change
LEVEL = 2  # points: two methods are level when the whole interval of their difference is within this
YES, NEAR, MIXED, NO, UNCLEAR = "reproduced", "approached", "mixed", "not reproduced", "inconclusive"
UNTESTABLE = "not testable here"

Range = Estimate | Interval


@dataclass(frozen=True)
class Claim:
    claim: str
    plainly: str  # what it means, in one sentence
    printed: str
    ours: str
    control: str
    verdict: str


def per_network(values: dict[str, object], form: str = "") -> str:
    return "; ".join(f"{NETWORKS[model]} {value:{form}}" for model, value in values.items())


def on_value(ours: Range, printed: float, rival: float) -> str:
    """Approached means surely nearer to the printed value than to the one printed for a method that it beats."""
    if ours.high >= printed and ours.low > (printed + rival) / 2:
        return YES
    return NEAR if ours.low > (printed + rival) / 2 else NO if ours.high < printed else UNCLEAR


def on_lead(lead: Range, printed: float = 0) -> str:
    """Approached means a sure lead that falls surely short of the printed one."""
    if lead.low > 0:
        return YES if lead.high >= printed else NEAR
    return NO if lead.high < printed or lead.high <= 0 else UNCLEAR


def on_smallness(changes: list[Range], limit: float = MARGINAL) -> str:
    """That none of these changes passes the limit."""
    if any(change.low > limit or change.high < -limit for change in changes):
        return NO
    return YES if all(change.low > -limit and change.high < limit for change in changes) else UNCLEAR


def overall(verdicts: list[str]) -> str:
    """Of a claim with several parts."""
    kinds = set(verdicts)
    if len(kinds) == 1:
        return kinds.pop()
    return NEAR if kinds == {YES, NEAR} else UNCLEAR if kinds == {NO, UNCLEAR} else MIXED


def in_parts(parts: dict[str, str]) -> str:
    """The overall verdict, and each part's where they differ."""
    details = "; ".join(f"{NETWORKS.get(name, name)}: {verdict}" for name, verdict in parts.items())
    return f"**{overall(list(parts.values()))}**" + f" ({details})" * (len(set(parts.values())) > 1)


def under_both(claims: Callable[[str], list[Claim]]) -> list[Claim]:
    """Each claim under either reading of Coherence."""

    def both(uncentred: str, ours: str) -> str:
        return uncentred if uncentred == ours else f"*Uncentred:* {uncentred}<br>*Ours:* {ours}"

    return [
        Claim(
            a.claim, a.plainly, a.printed, both(a.ours, b.ours), both(a.control, b.control), both(a.verdict, b.verdict)
        )
        for a, b in zip(claims(UNCENTRED), claims(OURS), strict=True)
    ]
