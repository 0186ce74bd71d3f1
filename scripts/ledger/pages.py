"""Which table stands where."""

import re
from functools import cache

from . import (
    audit,
    calibration,
    claims,
    comparisons,
    face,
    headline,
    natural,
    printed,
    reading,
    scale,
    tracing,
    trance,
)
from .results import ROOT

trance_claims = cache(trance.all_claims)
face_claims = cache(face.all_claims)

BLOCKS = {
    "headline": headline.findings,
    "verdicts": lambda: claims.summary({"TraNCE": trance_claims(), "FACE": face_claims()}),
    "untested": lambda: claims.untested({"TraNCE": trance_claims(), "FACE": face_claims()}),
    "by-images": scale.by_images,
    "trance": lambda: claims.sections(trance_claims()),
    "face-full": face.by_class,
    "calibration": calibration.against_the_demo,
    "ice-gap": calibration.ice_gap,
    "craft-gap": calibration.craft_gap,
    "changed-images": calibration.changed_images,
    "face": lambda: claims.sections(face_claims()),
    "tables-2-3": printed.tables_two_and_three,
    "table-4": printed.table_four,
    "face-table": lambda: face.beside_the_slides(face.capped(), "ImageNet", "Capped"),
    "coherence": printed.coherence_evidence,
    "our-coherence": lambda: scale.under_our_coherence() + "\n\n" + printed.under_our_coherence(),
    "offsets": printed.offsets,
    "fidelity": comparisons.fidelities,
    "other-tests": comparisons.other_tests,
    "tiles": comparisons.tiles,
    "marks": comparisons.mark_sizes,
    "costs": comparisons.costs,
    "intruder": reading.intruder,
    "names": reading.names,
    "search": reading.search,
    "transformer": reading.transformer,
    "natural-headline": natural.headline,
    "natural-findings": natural.findings,
    "natural-remedies": natural.remedies,
    "audit-targets": audit.targets,
    "audit-kinds": audit.by_kind,
    "audit-clean": audit.clean_alarms,
    "audit-cells": audit.fine_tuned_cells,
    "audit-remedies": audit.remedies,
    "audit-check": audit.checks,
    "audit-outlines": audit.outlines,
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

    def written(block: re.Match[str]) -> str:
        name = block[1]
        return f"<!-- {name} -->\n{BLOCKS[name]()}\n<!-- end -->"

    return re.sub(rf"<!-- ({'|'.join(BLOCKS)}) -->.*?<!-- end -->", written, text, flags=re.DOTALL)
