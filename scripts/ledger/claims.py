"""A claim of a paper, and the rules that give its verdict."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from .results import NETWORKS, Estimate, Interval

MARGINAL = 5  # points: what the paper's Section VI-A calls a marginal change
LEVEL = 2  # points: two methods are level when the whole interval of their difference is within this
YES, NO, UNCLEAR, UNTESTABLE = "**reproduced**", "**not reproduced**", "**inconclusive**", "not testable here"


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


def verdict_on_lead(lead: Estimate | Interval, printed: float) -> str:
    """A lead that is shown is reproduced, whatever its size. One that falls short of the printed one is not."""
    return YES if lead.low > 0 else NO if lead.high < printed else UNCLEAR


def verdict_on_leads(leads: dict[str, Estimate], printed: float) -> str:
    verdicts = {}
    for model, lead in leads.items():
        verdict, is_level = verdict_on_lead(lead, printed), lead.low > -LEVEL and lead.high < LEVEL
        how = " (behind)" if lead.high < 0 else " (level)" if is_level and verdict != YES else ""
        verdicts[model] = verdict + how
    if len(set(verdicts.values())) == 1:
        return next(iter(verdicts.values()))
    return ", ".join(f"{verdict} on {NETWORKS[model]}" for model, verdict in verdicts.items())


def verdict_on_smallness(changes: list[Estimate]) -> str:
    """That none of these changes is more than marginal."""
    if any(change.low > MARGINAL or change.high < -MARGINAL for change in changes):
        return NO
    return YES if all(change.low > -MARGINAL and change.high < MARGINAL for change in changes) else UNCLEAR


def judged_centred(claims: Callable[[bool], list[Claim]]) -> list[Claim]:
    """The claims on centred logits, each marked if the raw ones give another verdict."""
    return [
        ours
        if ours.verdict == raw.verdict
        else replace(ours, verdict=f"{ours.verdict}. † On raw logits: {raw.verdict.replace('**', '')}")
        for ours, raw in zip(claims(True), claims(False))
    ]
