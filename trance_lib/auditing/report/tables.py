"""An audit's records as tables."""

from typing import Any

import numpy as np
import pandas as pd

from ..detect.hints import HINT_THRESHOLDS, first_in_its_place
from ..findings import UNTESTED, Finding, four_groups
from ..quality.mistakes import Mistake
from ..scan import ScanResult
from ..suspects import Association, Suspect, ranks_in_class

EFFECTS = [f"{edit}{end}" for edit in ("hide", "paste") for end in ("", "_low", "_high", "_images")]
ACCURACIES = [f"accuracy_{name}" for name in ("with", "without", "before_hiding", "hidden", "before_pasting", "pasted")]
COLUMNS = [
    "class",
    "rank",
    "layer",
    "name",
    "verdict",
    "share",
    "share_elsewhere",
    "lead",
    "separation",
    *HINT_THRESHOLDS,
    "off_centre",
    "part_of",
    *EFFECTS,
]
COLUMNS += [*ACCURACIES, "carriers", "layers", "model_labelled", "note", "kind", "about"]
COLUMNS += ["accuracy_others_with", "accuracy_others_without", "confirmed", *Association._fields]


def suspect_table(scan: ScanResult, suspects: list[Suspect], least_effect: float) -> pd.DataFrame:
    """docs/audit-methods.md explains the columns."""
    rows = [_row(scan, suspect, least_effect) for suspect in suspects]
    extra = list(dict.fromkeys(name for row in rows for name in row if name not in COLUMNS))
    table = pd.DataFrame(rows, columns=COLUMNS + extra).rename_axis("suspect")
    table["rank"] = ranks_in_class(suspects)
    table["part_of"] = pd.array(first_in_its_place(scan, suspects), dtype="Int64")
    return table


def _row(scan: ScanResult, suspect: Suspect, least_effect: float) -> dict[str, Any]:
    carried = suspect.carried(scan)
    own = scan.labels == suspect.label
    test = suspect.test or UNTESTED
    is_right = scan.predicted == scan.labels
    accuracy = four_groups(scan, suspect).accuracy
    row = {
        "class": scan.class_name(suspect.label),
        "layer": scan.detector(suspect.concept).layer,
        "name": suspect.name,
        "verdict": test.verdict(least_effect),
        "share": carried[own].mean(),
        "share_elsewhere": carried[~own].mean(),
        "lead": _mean(carried[own & scan.held]) - _mean(carried[~own & scan.held]),
        "separation": suspect.separation,
        "accuracy_with": accuracy[0, 0],
        "accuracy_without": accuracy[0, 1],
        "accuracy_others_without": accuracy[1, 0],
        "accuracy_others_with": accuracy[1, 1],
        "confirmed": suspect.is_confirmed,
        "carriers": int(carried.sum()),
        "layers": ", ".join(suspect.layers),
        "model_labelled": scan.galleries[suspect.concept].suggestion,
        "note": test.explained_note(least_effect),
        "kind": suspect.kind,
        "about": suspect.about,
    }
    for edit, result, before, after in (
        ("hide", test.hide, "hiding", "hidden"),
        ("paste", test.paste, "pasting", "pasted"),
    ):
        if result:
            row[edit], row[f"{edit}_low"], row[f"{edit}_high"] = test.deciding_contrast(result, least_effect).effect()
            row[f"{edit}_images"] = len(result.images)
            row[f"accuracy_before_{before}"] = is_right[result.images].mean()
            row[f"accuracy_{after}"] = np.mean(result.predicted == scan.labels[result.images])
    if suspect.association:
        row |= suspect.association._asdict()
    return row | suspect.hints


def finding_table(scan: ScanResult, findings: list[Finding]) -> pd.DataFrame:
    columns = {
        "kind": [finding.kind for finding in findings],
        "class": [None if finding.label is None else scan.class_name(finding.label) for finding in findings],
        "suspect": pd.array([finding.suspect for finding in findings], dtype="Int64"),
        "text": [finding.text for finding in findings],
    }
    return pd.DataFrame(columns).astype({"kind": str, "text": str}).rename_axis("finding")


def flagged_table(scan: ScanResult, finding: Finding) -> pd.DataFrame:
    table = image_table(scan).iloc[[each.image for each in finding.images]]
    return table.assign(note=[each.note for each in finding.images], copy=[each.copy_path for each in finding.images])


def share_table(scan: ScanResult, suspects: list[Suspect]) -> pd.DataFrame:
    """suspects x classes"""
    carried = pd.DataFrame({number: suspect.carried(scan) for number, suspect in enumerate(suspects)})
    shares = carried.reindex(range(len(scan.labels))).groupby(scan.labels).mean().T
    return shares.rename(columns=scan.class_name).rename_axis(index="suspect", columns="class")


def carrier_table(scan: ScanResult, suspect: Suspect) -> pd.DataFrame:
    """A row for each image that carries the suspect, the strongest first."""
    table = image_table(scan).assign(strength=scan.strengths[:, suspect.concept])
    return table[suspect.carried(scan)].sort_values("strength", ascending=False, kind="stable")


def image_table(scan: ScanResult) -> pd.DataFrame:
    """A row for each image."""
    names = {label: scan.class_name(label) for label in np.union1d(scan.labels, scan.predicted).tolist()}
    table = pd.DataFrame({"path": scan.data.paths, "label": scan.labels, "predicted": scan.predicted})
    table = table.assign(label=table.label.map(names), predicted=table.predicted.map(names), held_out=scan.held)
    return table.rename_axis("image")


def mistake_table(scan: ScanResult, mistakes: list[Mistake]) -> pd.DataFrame:
    """Counts and accuracies are of held-out images that are right, or wrong in this way."""
    rows = []
    for mistake in mistakes:
        counts = mistake.counts
        inside = counts.wrong_inside + counts.right_inside
        outside = counts.wrong_outside + counts.right_outside
        rows.append(
            {
                "class": scan.class_name(mistake.label),
                "taken_for": "anything else" if mistake.taken_for is None else scan.class_name(mistake.taken_for),
                "group": "with" if mistake.has_concept else "without",
                "layer": scan.detector(mistake.concept).layer,
                "model_labelled": mistake.gallery.suggestion,
                "images": inside,
                "accuracy": counts.right_inside / inside if inside else np.nan,
                "other_images": outside,
                "other_accuracy": counts.right_outside / outside if outside else np.nan,
                "p_value": mistake.p_value,
                "confirmed": mistake.is_confirmed,
            }
        )
    columns = "class taken_for group layer model_labelled images accuracy other_images other_accuracy p_value confirmed"
    return pd.DataFrame(rows, columns=columns.split()).rename_axis("mistake")


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan
