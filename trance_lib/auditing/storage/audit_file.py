"""Saving and loading an audit. The file holds all that the page and a new last layer need, so the images may go."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image

from ...images import ImageSet, load_images
from ...models import SplitModel
from ...reducers.base import under_prefix
from ...storage.container import Arrays, Format, read_container, write_container
from ...storage.model_check import AbsentModel, describe_model, matching_model
from ...utils.torch_state import plain_torch
from ..data.audited_images import AuditedImages
from ..data.masks import GivenMasks
from ..data.reader import ImageReader
from ..detect.backgrounds import SubjectSegmenter
from ..detect.sources import SourceDifference
from ..intervene.donor_edits import MAX_PATCH_SIDE
from ..intervene.edits import EditSources
from ..quality.clusters import Clusters
from ..quality.faults import Copy
from ..result import AuditResult, AuditSettings
from ..scan import ScanResult, TopImages
from . import entries
from .entries import Entry, Tensors, pack_pictures, prefixed, unpack_pictures
from .moved import Folders, update_paths
from .upgrade import upgrade_audit

AUDIT = Format("trance-audit", 4, "a saved audit")


def write_audit(path: str | os.PathLike[str], result: AuditResult, with_pictures: bool = True) -> Path | None:
    """Write the file atomically. Without pictures it holds no pixel and no path.

    Returns the path at which the replaced file is kept, if there was one.
    """
    scan = result.scan
    data = scan.data
    settings = result.settings
    with_pictures = with_pictures and data.has_pictures
    files = result.files
    header, arrays = describe_model(result.model)
    header |= {
        "made_from": result.model.made_from,
        "last_layer": scan.last_layer,
        "outcomes": data.class_names,
        "settings": {
            "layers": settings.layers,
            "n_concepts": settings.n_concepts,
            "seed": settings.seed,
            "budget": settings.budget,
            "least_effect": settings.least_effect,
        },
        "paths": data.paths,
        "digests": data.digests,
        "whites": [source.context.white for source in data.sources.sources] if data.sources else [],
        "split": data.split,
        "is_drawn": data.is_drawn,
        "groups": data.groups,
        "sources": [
            [each.label, each.rivals, each.accuracy, each.measurements, each.is_clear] for each in result.sources
        ],
        "copies": [
            [copy.original, copy.image, copy.path if with_pictures else None, copy.label, copy.leaks]
            for copy in result.copies
        ],
        "doubtful": result.doubtful,
        "left_out": result.left_out,
        "class_gaps": result.class_gaps,
        "why_no_attributes": result.why_no_attributes,
        "keep_together": result.clusters.column,
        "other_files": sorted(set(files).difference(data.paths)),
        "saved_in": str(Path(path).expanduser().absolute().parent),
    }
    if not with_pictures:
        _remove_paths(header)
    arrays |= {
        "labels": data.labels,
        "held": data.held,
        "units": result.clusters.units,
        "clusters": result.clusters.numbers,
        "parts": result.clusters.parts,
        "predicted": scan.predicted,
        "margins": scan.margins,
        "features": scan.features,
        "measurements": scan.measurements,
        "strengths": scan.strengths,
        "peaks": scan.peaks,
    }
    arrays |= prefixed("thumbnails/", pack_pictures(data.thumbnails if with_pictures else [b""] * len(data.labels)))
    if scan.masks:
        arrays |= {"masked": scan.masks.images, "masks": scan.masks.bits}
    if scan.subjects:
        arrays["subjects"] = np.append(scan.subjects.direction, scan.subjects.offset)

    parts: dict[str, Iterable[tuple[Entry, Arrays]]] = {
        "detectors": _write_detectors(scan),
        "galleries": (entries.write_gallery(gallery, with_pictures) for gallery in scan.galleries.values()),
        "suspects": (entries.write_suspect(suspect, with_pictures) for suspect in result.suspects),
        "mistakes": (entries.write_mistake(mistake, with_pictures) for mistake in result.mistakes),
    }
    for key, written in parts.items():
        header[key] = []
        for number, (entry, own_arrays) in enumerate(written):
            header[key].append(entry)
            arrays |= prefixed(f"{key}/{number}/", own_arrays)
    return write_container(path, header, arrays, AUDIT, files)


@plain_torch()
def read_audit(
    path: str | os.PathLike[str],
    model: SplitModel | None = None,
    weights: str | os.PathLike[str] | None = None,
    device: str | None = None,
    image_folder: Folders | None = None,
    needs_model: bool = True,
) -> AuditResult:
    """If the model is needed and none is given, the one that the file names is loaded."""
    path = Path(path).expanduser()
    contents = read_container(path, AUDIT)
    upgrade_audit(contents)
    header = contents.header
    tensors = contents.tensors
    update_paths(header, path, weights, image_folder)
    model = matching_model(path, contents, model, device) if needs_model else AbsentModel(header)

    def parts(key: str) -> Iterator[tuple[Entry, Tensors]]:
        return ((entry, under_prefix(f"{key}/{number}/", tensors)) for number, entry in enumerate(header[key]))

    data = AuditedImages(
        sources=None if None in header["paths"] else _images(header["paths"], header["whites"]),
        thumbnails=unpack_pictures(under_prefix("thumbnails/", tensors)),
        labels=tensors["labels"].numpy(),
        held=tensors["held"].numpy(),
        class_names=model.classes.outcomes,
        digests=header["digests"],
        split=header["split"],
        is_drawn=header["is_drawn"],
        groups=header["groups"],
    )
    scan = ScanResult(
        data,
        detectors=[entries.read_detectors(entry, own, model.device) for entry, own in parts("detectors")],
        last_layer=header["last_layer"],
        predicted=tensors["predicted"].numpy(),
        margins=tensors["margins"].numpy(),
        features=tensors["features"].numpy(),
        measurements=tensors["measurements"].numpy(),
        strengths=tensors["strengths"].numpy(),
        peaks=tensors["peaks"].numpy(),
        top_images=[],
        galleries={entry["concept"]: entries.read_gallery(entry, own, data) for entry, own in parts("galleries")},
    )
    for _, own in parts("detectors"):
        scan.top_images += map(TopImages, own["images"].numpy(), own["maps"].numpy())
    if "masks" in tensors:
        scan.masks = GivenMasks(data.sources, tensors["masked"].numpy(), tensors["masks"].numpy())
    if "subjects" in tensors:
        scan.subjects = SubjectSegmenter(tensors["subjects"][:-1].numpy(), float(tensors["subjects"][-1]))

    def picture(image: int) -> Image.Image:
        return cast(Image.Image, data.source(image).read(2 * MAX_PATCH_SIDE))  # A file is never a tensor.

    edit_sources = EditSources(None if data.sources is None else picture, scan.masks or scan.subjects)
    saved = header["settings"]
    return AuditResult(
        AuditSettings(saved["layers"], saved["n_concepts"], saved["seed"], saved["budget"], saved["least_effect"]),
        scan,
        ImageReader(model, data),
        suspects=[entries.read_suspect(entry, own, edit_sources) for entry, own in parts("suspects")],
        mistakes=[entries.read_mistake(entry, own, data) for entry, own in parts("mistakes")],
        sources=[SourceDifference(*each) for each in header["sources"]],
        copies=[Copy(*each) for each in header["copies"]],
        doubtful=[(image, label) for image, label in header["doubtful"]],
        left_out=header["left_out"],
        class_gaps=header["class_gaps"],
        why_no_attributes=header["why_no_attributes"],
        clusters=Clusters(header["keep_together"], *(tensors[key].numpy() for key in ("units", "clusters", "parts"))),
        other_files=header["other_files"],
    )


def without_file_names(left_out: list[str]) -> list[str]:
    """One sentence in place of the reasons, which name files."""
    if not left_out:
        return []
    return [f"There were {len(left_out)} notes on files, labels or classes that could not be used."]


def _write_detectors(scan: ScanResult) -> Iterator[tuple[Entry, Arrays]]:
    """Each group of detectors, with the top images of its concepts."""
    first = 0
    for group in scan.detectors:
        entry, arrays = entries.write_detectors(group)
        tops = scan.top_images[first : first + len(group)]
        arrays["images"] = np.stack([top.images for top in tops])
        arrays["maps"] = np.stack([top.maps for top in tops])
        first += len(group)
        yield entry, arrays


def _remove_paths(header: Entry) -> None:
    name = header["made_from"].get("model") or header["model"]
    if name and os.path.isabs(name.removeprefix("local-dir:")):
        name = None
    if header["made_from"]:
        header["made_from"] = {"model": name, "averaged": header["made_from"].get("averaged", False)}
    header |= {
        "model": header["model"] and name,
        "model_files": [],
        "function": Path(header["function"]).name,
        "saved_in": "",
        "other_files": [],
        "paths": [None] * len(header["paths"]),
        "why_no_attributes": header["why_no_attributes"].partition(". ")[0],  # An error may go on to name a file.
        "left_out": without_file_names(header["left_out"]),
    }


def _images(paths: list[str], whites: list[float | None]) -> ImageSet:
    """Each image is read with the value of white that it had in the audit."""
    whites = whites or [None] * len(paths)
    sources_by_white = {}
    for white in set(whites):
        own_paths = [Path(path) for path, own in zip(paths, whites) if own == white]
        sources_by_white[white] = iter(load_images(own_paths, white=white).sources)
    return ImageSet(next(sources_by_white[white]) for white in whites)
