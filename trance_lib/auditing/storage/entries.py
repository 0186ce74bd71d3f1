"""The keys of a saved audit's parts. Each function pair writes and reads one part, and names its keys in full.

So no renaming in Python changes a file. A file names the kinds of its detectors and edits, and never any code.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...concepts.prototypes import Gallery
from ...reducers.base import under_prefix
from ...storage.container import Arrays
from ..data.audited_images import AuditedImages
from ..detect.backgrounds import RimDetectors
from ..detect.columns import ColumnDetector
from ..detect.detectors import Detectors
from ..detect.galleries import example_of
from ..detect.mark_search import MarkDetector
from ..intervene.edits import EDIT_KINDS, EditSources, ImageEdit, SavedEdit
from ..intervene.pixel_tests import EditResult, PixelTest
from ..quality.mistakes import Counts, Mistake
from ..suspects import Association, Suspect

Entry = dict[str, Any]  # a part of the header
Tensors = dict[str, Tensor]


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: value for name, value in arrays.items()}


def pack_pictures(pictures: list[bytes]) -> Arrays:
    """Image files, one after another."""
    ends = np.cumsum([len(picture) for picture in pictures], dtype=np.int64)
    return {"jpegs": np.frombuffer(b"".join(pictures), np.uint8), "ends": ends}


def unpack_pictures(tensors: Tensors) -> list[bytes]:
    if "jpegs" not in tensors:
        return []
    parts = np.split(tensors["jpegs"].numpy(), tensors["ends"].numpy())
    return [part.tobytes() for part in parts[:-1]]


def write_detectors(detectors: Detectors) -> tuple[Entry, Arrays]:
    entry: Entry = {"kind": "plain", "layer": detectors.layer, "are_local": detectors.are_local}
    arrays: Arrays = {"vectors": detectors.vectors, "offsets": detectors.offsets}
    if isinstance(detectors, RimDetectors):
        entry["kind"] = "rim"
    if isinstance(detectors, ColumnDetector):
        entry |= {"kind": "column", "column": detectors.column, "groups": detectors.groups}
    if isinstance(detectors, MarkDetector):
        entry |= {"kind": "mark", "early_layers": detectors.early_layers, "cells": detectors.n_cells}
        arrays |= {"mean": detectors.mean, "scale": detectors.scale}
        if detectors.usual_cells is not None:
            arrays["usual"] = detectors.usual_cells
    return entry, arrays


def read_detectors(entry: Entry, tensors: Tensors, device: torch.device) -> Detectors:
    common = entry["layer"], tensors["vectors"].to(device), tensors["offsets"].to(device), entry["are_local"]
    if entry["kind"] == "column":
        return ColumnDetector.of(entry["column"], entry["groups"])
    if entry["kind"] == "mark":
        mean = tensors["mean"].to(device)
        scale = tensors["scale"].to(device)
        return MarkDetector(*common, entry["early_layers"], mean, scale, entry["cells"], tensors.get("usual"))
    return RimDetectors(*common) if entry["kind"] == "rim" else Detectors(*common)


def write_gallery(gallery: Gallery, with_pictures: bool) -> tuple[Entry, Arrays]:
    entry = {
        "concept": gallery.concept,
        "ceiling": gallery.ceiling,
        "name": gallery.name,
        "suggestion": gallery.suggestion,
        "images": [example.image for example in gallery.clearest],
    }
    crops = [example.crop if with_pictures and example.crop else b"" for example in gallery.clearest]
    return entry, pack_pictures(crops) | {"maps": np.stack([example.map for example in gallery.clearest])}


def read_gallery(entry: Entry, tensors: Tensors, data: AuditedImages) -> Gallery:
    parts = zip(entry["images"], tensors["maps"].numpy(), unpack_pictures(tensors))
    examples = [example_of(data, image, concept_map, crop) for image, concept_map, crop in parts]
    return Gallery(entry["concept"], [], [], entry["ceiling"], entry["name"], examples, entry["suggestion"])


def write_mistake(mistake: Mistake, with_pictures: bool) -> tuple[Entry, Arrays]:
    gallery, arrays = write_gallery(mistake.gallery, with_pictures)
    entry = {
        "label": mistake.label,
        "taken_for": mistake.taken_for,
        "concept": mistake.concept,
        "threshold": mistake.threshold,
        "has_it": mistake.has_concept,
        "counts": list(mistake.counts),  # wrong and right inside the group, then wrong and right outside it
        "gallery": gallery,
        "p_value": mistake.p_value,
    }
    return entry, arrays


def read_mistake(entry: Entry, tensors: Tensors, data: AuditedImages) -> Mistake:
    return Mistake(
        label=entry["label"],
        taken_for=entry["taken_for"],
        concept=entry["concept"],
        threshold=entry["threshold"],
        has_concept=entry["has_it"],
        counts=Counts(*entry["counts"]),
        gallery=read_gallery(entry["gallery"], tensors, data),
        p_value=entry["p_value"],
    )


def write_suspect(suspect: Suspect, with_pictures: bool) -> tuple[Entry, Arrays]:
    entry: Entry = {
        "label": suspect.label,
        "concept": suspect.concept,
        "threshold": suspect.threshold,
        "separation": suspect.separation,
        "layers": suspect.layers,
        "hints": suspect.hints,
        "parts": suspect.parts,
        "kind": suspect.kind,
        "name": suspect.name,
        "about": suspect.about,
        "association": suspect.association,  # the correlation, its p-value and the loss of accuracy
        "test": None,
    }
    entry["edit"], arrays = _write_edit(suspect.edit, with_pictures)
    if suspect.test:
        entry["test"], test_arrays = _write_test(suspect.test, with_pictures)
        arrays |= test_arrays
    if suspect.outlines:
        arrays["outlined"] = np.array(list(suspect.outlines))
        arrays["outlines"] = np.stack(list(suspect.outlines.values()))
    return entry, arrays


def read_suspect(entry: Entry, tensors: Tensors, sources: EditSources) -> Suspect:
    outlines = {}
    if "outlines" in tensors:
        outlines = dict(zip(tensors["outlined"].tolist(), tensors["outlines"].numpy()))
    return Suspect(
        label=entry["label"],
        concept=entry["concept"],
        threshold=entry["threshold"],
        separation=entry["separation"],
        layers=entry["layers"],
        hints=entry["hints"],
        test=entry["test"] and _read_test(entry["test"], tensors),
        parts=[(concept, threshold) for concept, threshold in entry["parts"]],
        kind=entry["kind"],
        name=entry["name"],
        about=entry["about"],
        edit=entry["edit"] and _read_edit(entry["edit"], under_prefix("edit/", tensors), sources),
        outlines=outlines,
        association=entry["association"] and Association(*entry["association"]),
    )


def _write_edit(edit: ImageEdit | None, with_pictures: bool) -> tuple[Entry | None, Arrays]:
    """An edit whose class is not registered, such as a user's function, is not saved."""
    kind = next((kind for kind, edit_class in EDIT_KINDS.items() if type(edit) is edit_class), None)
    if edit is None or kind is None:
        return None, {}
    saved = edit.to_saved(with_pictures)
    arrays: Arrays = dict(saved.arrays)
    if with_pictures and saved.pictures:
        arrays |= pack_pictures(saved.pictures)
    return saved.settings | {"kind": kind}, prefixed("edit/", arrays)


def _read_edit(entry: Entry, tensors: Tensors, sources: EditSources) -> ImageEdit | None:
    if entry["kind"] not in EDIT_KINDS:
        raise ValueError(f"This audit has an edit of the kind {entry['kind']!r}. Import the module that defines it.")
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    return EDIT_KINDS[entry["kind"]].from_saved(SavedEdit(entry, arrays, unpack_pictures(tensors)), sources)


def _write_test(test: PixelTest, with_pictures: bool) -> tuple[Entry, Arrays]:
    arrays: Arrays = {}
    if test.hide:
        arrays |= prefixed("hide/", _write_edit_result(test.hide, with_pictures))
    if test.paste:
        arrays |= prefixed("paste/", _write_edit_result(test.paste, with_pictures))
    if test.feature_shift is not None:
        arrays["move"] = test.feature_shift
    entry = {"note": test.note, "passes": test.n_passes, "can_hide": test.can_hide, "was_cut_short": test.was_cut_short}
    return entry, arrays


def _read_test(entry: Entry, tensors: Tensors) -> PixelTest:
    return PixelTest(
        hide=_read_edit_result(under_prefix("hide/", tensors)),
        paste=_read_edit_result(under_prefix("paste/", tensors)),
        feature_shift=tensors["move"].numpy() if "move" in tensors else None,
        note=entry["note"],
        n_passes=entry["passes"],
        can_hide=entry["can_hide"],
        was_cut_short=entry["was_cut_short"],
    )


def _write_edit_result(result: EditResult, with_pictures: bool) -> Arrays:
    arrays = {
        "images": result.images,
        "edited": result.edited,
        "control": result.control,
        "predicted": result.predicted,
        "features": result.features,
        "worked": np.array([result.success_rate]),
        "flips": result.flips,
        "donors": result.donors,
        "unedited": result.unedited,
        "unedited_flips": result.unedited_flips,
    }
    present: Arrays = {name: values for name, values in arrays.items() if values is not None}
    return present | pack_pictures(result.pictures if with_pictures else [])


def _read_edit_result(tensors: Tensors) -> EditResult | None:
    if not tensors:
        return None
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    return EditResult(
        images=arrays["images"],
        edited=arrays["edited"],
        control=arrays["control"],
        predicted=arrays["predicted"],
        features=arrays["features"],
        pictures=unpack_pictures(tensors),
        success_rate=arrays["worked"].item(),
        flips=arrays.get("flips"),
        donors=arrays.get("donors"),
        unedited=arrays.get("unedited"),
        unedited_flips=arrays.get("unedited_flips"),
    )
