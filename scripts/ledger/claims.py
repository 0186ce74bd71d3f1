"""A claim of a paper, as a row of the ledger's opening table and as a section of evidence."""

import re
from dataclasses import dataclass, field

from . import rules
from .tables import markdown


@dataclass(frozen=True)
class Test:
    """One measurement of a claim."""

    name: str
    figure: str
    verdict: str


@dataclass(frozen=True)
class Claim:
    title: str
    source: str  # where the paper makes the claim
    finding: str  # one plain sentence
    tests: list[Test] = field(default_factory=list)
    measure: str = ""  # what the tests' figures are
    evidence: list[str] = field(default_factory=list)  # further paragraphs and tables
    is_capped: bool = False  # it rests on fits with caps

    @property
    def verdict(self) -> str:
        return rules.overall(test.verdict for test in self.tests)


def summary(papers: dict[str, list[Claim]]) -> str:
    """The claims that we have a test for."""
    rows = []
    for paper, claims in papers.items():
        rows.append((f"**{paper}**", ""))
        rows += [_summary_row(claim) for claim in claims if claim.verdict != rules.UNTESTED]
    return markdown(["Claim, and what we found", "Verdict"], rows)


def _summary_row(claim: Claim) -> tuple[str, str]:
    anchor = re.sub(r"[^\w\- ]", "", claim.title.lower()).replace(" ", "-")
    verdict = f"**{claim.verdict}**"
    if claim.is_capped:
        verdict += "†"
    return f"[{claim.title}](#{anchor}). {claim.finding}", verdict


def untested(papers: dict[str, list[Claim]]) -> str:
    rows = []
    for paper, claims in papers.items():
        rows.append((f"**{paper}**", ""))
        rows += [
            (f"{claim.title} ({claim.source})", claim.finding) for claim in claims if claim.verdict == rules.UNTESTED
        ]
    return markdown(["Claim", "Why it has no verdict"], rows)


def sections(claims: list[Claim]) -> str:
    """A claim that we cannot test has only its row."""
    blocks = []
    for claim in claims:
        if claim.verdict != rules.UNTESTED:
            rows = [(test.name, test.figure, test.verdict) for test in claim.tests]
            blocks += [f"### {claim.title}", _opening(claim), markdown(["Test", claim.measure, "Verdict"], rows)]
            blocks += claim.evidence
    return "\n\n".join(blocks)


def _opening(claim: Claim) -> str:
    if claim.is_capped:
        return f"{claim.source}. **{claim.verdict.capitalize()}**, in a study [with caps](#conditions)."
    return f"{claim.source}. **{claim.verdict.capitalize()}.**"
