"""Saved audits of every released version keep opening. The files in tests/formats are never made again."""

from pathlib import Path

import pytest
import shortcuts

import trance_lib as tl

FORMATS = Path(__file__).parents[1] / "formats"


def two_class_model(reliance=12.0):
    return shortcuts.split(shortcuts.network(reliance, classes=2), ["red", "green"])


# The numbers are those that the release which wrote each file gave.
@pytest.mark.parametrize(
    ("file", "paste", "paste_low", "hide"),
    [("v2-groups.audit", 0.980044, 0.899035, -0.020964), ("v3.audit", 0.985793, 0.905252, -0.022186)],
)
def test_a_saved_audit_opens_with_the_values_that_it_was_saved_with(file, paste, paste_low, hide):
    audit = tl.Audit.load(FORMATS / file, two_class_model())
    row = audit.suspects.loc[0]
    assert (row["name"], row.kind, row.verdict, row.carriers) == ("square", "mark", "relied on", 36)
    assert (row.paste, row.paste_low, row.hide) == pytest.approx((paste, paste_low, hide), abs=1e-6)
    assert audit.groups.images.sum() == 80
    assert list(audit.findings.kind) == ["mark"]


def test_a_saved_audit_of_version_4_keeps_its_column_clusters_and_masks():
    audit = tl.Audit.load(FORMATS / "v4.audit", two_class_model())
    column = audit.suspects.set_index("name").loc["site"]
    assert (column.kind, column.about, column.carriers) == ("group", "“north”", 24)
    assert audit.suspects.correlation[0] == pytest.approx(0.071429, abs=1e-6)
    assert audit.result.clusters.numbers.max() == 29
    assert audit.result.scan.masks.images.tolist() == [0, 1]
