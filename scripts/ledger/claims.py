"""A row of the ledger, and the words of its verdict."""

from dataclasses import dataclass

from .results import NETWORKS, Estimate

MARGINAL = 5  # points: what the paper's Section VI-A calls a marginal change
YES, NO, UNTESTABLE = "**reproduced**", "**not reproduced**", "not testable here"


@dataclass(frozen=True)
class Claim:
    claim: str
    printed: str
    ours: str
    control: str
    verdict: str


def per_network(values: dict[str, object], form: str = "") -> str:
    return "; ".join(f"{NETWORKS[model]} {value:{form}}" for model, value in values.items())


def verdict_on_leads(leads: dict[str, Estimate]) -> str:
    if all(lead.low > 0 for lead in leads.values()):
        return YES
    words = {
        model: "ahead" if lead.low > 0 else "behind" if lead.high < 0 else "level" for model, lead in leads.items()
    }
    return f"{NO}: " + ", ".join(f"{word} on {NETWORKS[model]}" for model, word in words.items())
