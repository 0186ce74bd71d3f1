"""Which table stands where."""

import re

from . import audit, face, printed, reading, tables, tracing, trance
from .claims import under_both
from .results import ROOT


def trance_claims() -> str:
    by_reading = trance.comparison_claims, trance.layer_claims, trance.distortion_claims, trance.rate_claims
    return tables.ledger([claim for claims in by_reading for claim in under_both(claims)] + trance.other_claims())


BLOCKS = {
    "headline": printed.headline,
    "coherence": trance.coherence_evidence,
    "trance": trance_claims,
    "tables-2-3": printed.tables_two_and_three,
    "table-4": printed.table_four,
    "offsets": printed.offsets,
    "face": lambda: tables.ledger(face.face_claims()),
    "face-table": face.beside_the_slides,
    "face-classes": face.over_craft,
    "sweep": face.sweep,
    "fidelity": tables.fidelities,
    "other-tests": tables.other_tests,
    "tiles": tables.tiles,
    "marks": tables.mark_sizes,
    "costs": tables.costs,
    "intruder": reading.intruder,
    "names": reading.names,
    "search": reading.search,
    "transformer": reading.transformer,
    "audit-targets": audit.targets,
    "audit-kinds": audit.by_kind,
    "audit-clean": audit.clean_alarms,
    "audit-cells": audit.fine_tuned_cells,
    "audit-remedies": audit.remedies,
    "audit-check": audit.checks,
    "leaks": audit.leaks,
    "labels": audit.labels,
    "tracing": tracing.targets,
    "audit-real": audit.real_findings,
    "audit-real-repairs": audit.real_repairs,
}
PAGES = [
    *(ROOT / "docs" / f"{name}.md" for name in ("reproduction", "comparisons", "why", "audit-benchmark")),
    ROOT / "README.md",
]


def filled(text: str) -> str:
    """The page with each block between `<!-- name -->` and `<!-- end -->` written anew."""
    pattern = rf"<!-- ({'|'.join(BLOCKS)}) -->.*?<!-- end -->"
    return re.sub(pattern, lambda m: f"<!-- {m[1]} -->\n{BLOCKS[m[1]]()}\n<!-- end -->", text, flags=re.DOTALL)
