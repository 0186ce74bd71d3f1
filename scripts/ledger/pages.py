"""Which table stands where."""

import re

from . import audit, reading
from .claims import judged_centred
from .face import face_claims
from .results import ROOT
from .tables import costs, fidelities, ledger, mark_sizes, other_tests, steps, tiles
from .trance import UNTESTED, class_and_cost_claims, comparison_claims, layer_and_distortion_claims

BLOCKS = {
    "other-tests": other_tests,
    "tiles": tiles,
    "marks": mark_sizes,
    "costs": costs,
    "trance": lambda: ledger(
        judged_centred(comparison_claims)
        + judged_centred(layer_and_distortion_claims)
        + class_and_cost_claims()
        + UNTESTED
    ),
    "face": lambda: ledger(face_claims()),
    "fidelity": fidelities,
    "steps": steps,
    "intruder": reading.intruder,
    "names": reading.names,
    "search": reading.search,
    "transformer": reading.transformer,
    "audit-kinds": audit.by_kind,
    "audit-remedies": audit.remedies,
    "audit-left-out": audit.left_out,
    "audit-alarms": audit.false_alarms,
}
PAGES = [ROOT / "docs" / "reproduction.md", ROOT / "docs" / "audit.md", ROOT / "README.md"]


def filled(text: str) -> str:
    """The page with each block between `<!-- name -->` and `<!-- end -->` written anew."""
    pattern = rf"<!-- ({'|'.join(BLOCKS)}) -->.*?<!-- end -->"
    return re.sub(pattern, lambda m: f"<!-- {m[1]} -->\n{BLOCKS[m[1]]()}\n<!-- end -->", text, flags=re.DOTALL)
