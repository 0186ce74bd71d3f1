"""The printed tables with our columns filled in, for figures/papers. The notebooks have no labelled classes for them."""

from .results import CAPPED, FULL, RESULTS, ROOT

FOLDER = ROOT / "figures" / "papers"
# The full-scale study has other classes than TraNCE's tables.
STUDIES = {
    "table2_resnet50.csv": CAPPED,
    "table3_inception_v3.csv": CAPPED,
    "table4_contrasting.csv": CAPPED,
    "face_table.csv": FULL,
}


def contents() -> dict[str, str]:
    """By file name."""
    return {name: (RESULTS / study / name).read_text(encoding="utf-8") for name, study in STUDIES.items()}


def publish() -> None:
    for name, text in contents().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
