"""What older audits lack, filled in as they are loaded. The reader then knows only today's keys."""

from typing import Any

import numpy as np
import torch

from ...storage.container import Contents
from ...storage.upgrade import upgrade_model
from ..report.coverage import EARLIER_RELEASE, MAX_LOST_SHARE

MIN_SAME_PIXELS_FOR_MARK = 0.6  # Version 1 had no kinds of suspect. This was its sign of a mark.


def upgrade_audit(contents: Contents) -> None:
    """Bring the header and the tensors to the current version, in place."""
    version, header, tensors = contents
    if version < 2:
        _from_version_1(header, tensors)
    if version < 3:
        _from_version_2(header, tensors)
    if version < 4:
        _from_version_3(header, tensors)
    upgrade_model(header)


def _from_version_1(header: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
    weights = header["made_from"].get("weights")
    header.setdefault("model_files", [weights] if weights else [])
    header["digests"] = []
    header["sources"] = []
    tensors["measurements"] = torch.zeros(len(tensors["labels"]), 0)

    is_local = []  # for each concept
    for number, detectors in enumerate(header["detectors"]):
        detectors["kind"] = "plain"
        is_local += [detectors["are_local"]] * len(tensors[f"detectors/{number}/vectors"])
    names = {gallery["concept"]: gallery["name"] for gallery in header["galleries"]}
    for number, suspect in enumerate(header["suspects"]):
        suspect["kind"] = "part" if is_local[suspect["concept"]] else "appearance"
        if suspect["hints"].get("same_pixels", 0) >= MIN_SAME_PIXELS_FOR_MARK:
            suspect["kind"] = "mark"
        suspect |= {"name": names[suspect["concept"]], "about": "", "edit": None}
        if suspect["test"]:
            suspect["test"]["can_hide"] = True
            suspect["test"].setdefault("passes", 0)
        for edit in "hide", "paste":
            if f"suspects/{number}/{edit}/images" in tensors:
                tensors[f"suspects/{number}/{edit}/worked"] = torch.ones(1)


def _from_version_2(header: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
    """Some of these keys were added within version 2."""
    defaults = {"split": "", "is_drawn": False, "groups": {}, "copies": [], "doubtful": [], "saved_in": ""}
    for key, default in defaults.items():
        header.setdefault(key, default)
    header["other_files"] = []
    header["class_gaps"] = _class_gaps_in(header["left_out"], tensors["labels"].numpy())
    for number, suspect in enumerate(header["suspects"]):
        if suspect["test"]:
            suspect["test"]["was_cut_short"] = False
        if suspect["edit"]:
            suspect["edit"].setdefault("origins", [])
        prefix = f"suspects/{number}/"
        if f"{prefix}hide/regions" in tensors:
            tensors[f"{prefix}outlined"] = tensors[f"{prefix}hide/images"]
            tensors[f"{prefix}outlines"] = tensors[f"{prefix}hide/regions"]


def _from_version_3(header: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
    header |= {"why_no_attributes": EARLIER_RELEASE, "keep_together": ""}
    tensors["margins"] = torch.where(tensors["predicted"] == tensors["labels"], 1.0, -1.0)  # Only the sign is known.
    for key in "units", "clusters", "parts":
        tensors[key] = torch.zeros(0, dtype=torch.int64)
    for suspect in header["suspects"]:
        suspect["association"] = None
        if suspect["kind"] == "appearance":
            suspect["kind"] = "attribute"


def _class_gaps_in(left_out: list[str], labels: np.ndarray) -> list[str]:
    """Older versions have only notes, and a note about a file does not give its class."""
    gaps = [note for note in left_out if note.startswith(("No class of the model", "The class “", "There were "))]
    smallest_class = np.unique(labels, return_counts=True)[1].min()
    if len(left_out) - len(gaps) >= max(MAX_LOST_SHARE * smallest_class, 3):
        gaps.append("Many files could not be read, perhaps most of a class: mend or remove them.")
    return gaps
