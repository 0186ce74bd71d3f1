"""Which table stands where."""

import re

from .face import face_claims
from .results import ROOT
from .tables import costs, fidelities, headline, ledger, mark_sizes, other_tests
from .trance import UNTESTED, class_and_cost_claims, comparison_claims, layer_and_distortion_claims

BLOCKS = {
    "other-tests": other_tests,
    "marks": mark_sizes,
    "costs": costs,
    "trance": lambda: ledger(comparison_claims() + layer_and_distortion_claims() + class_and_cost_claims() + UNTESTED),
    "face": lambda: ledger(face_claims()),
    "fidelity": fidelities,
    "headline": headline,
}
PAGES = [ROOT / "docs" / "reproduction.md", ROOT / "README.md"]


def filled(text: str) -> str:
    """The page with each block between `<!-- name -->` and `<!-- end -->` written anew."""
    pattern = rf"<!-- ({'|'.join(BLOCKS)}) -->.*?<!-- end -->"
    return re.sub(pattern, lambda m: f"<!-- {m[1]} -->\n{BLOCKS[m[1]]()}\n<!-- end -->", text, flags=re.DOTALL)
