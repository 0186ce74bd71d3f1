"""What a saved audit holds: all that a repair and the page need, so that the images may have gone."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from .._utils.files import checked_destination
from ..auditing.detectors import Detectors
from ..auditing.mistakes import Counts, Mistake
from ..auditing.pixel_tests import Change, PixelTest
from ..auditing.readings import Clearest, Readings
from ..auditing.suspects import Suspect
from ..concepts.prototypes import Gallery
from ..images import ImageSet, load_images
from ..models import SplitModel
from ..reducers.base import under_prefix
from .container import Arrays, Format, read_container, write_container
from .model_check import describe_model, matching_model

AUDIT = Format("trance-audit", 1, "a saved audit")
BY_IMAGE = ("labels", "predicted", "held", "features", "strengths", "peaks")
BY_EDITED_IMAGE = [each.name for each in fields(Change) if each.name != "pictures"]

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class SavedAudit:
    """An audit's settings and records."""

    settings: dict[str, Any]
    readings: Readings
    suspects: list[Suspect]
    mistakes: list[Mistake]
    left_out: list[str]


def write_audit(path: str | os.PathLike[str], saved: SavedAudit) -> None:
    """Write the file whole, or leave the old one."""
    readings = saved.readings
    checked_destination(path, [*readings.model.files, *(readings.images.files if readings.images else ())])
    header, arrays = describe_model(readings.model)
    header |= {"made_from": readings.model.made_from, "settings": saved.settings, "left_out": saved.left_out}
    header |= {"last_layer": readings.last_layer, "paths": readings.paths}
    header["whites"] = [source.scale.white for source in readings.images.sources] if readings.images else []
    arrays |= {name: getattr(readings, name) for name in BY_IMAGE} | _packed("thumbnails/", readings.thumbnails)

    header["detectors"], first = [{"layer": each.layer, "are_local": each.are_local} for each in readings.detectors], 0
    for i, group in enumerate(readings.detectors):
        images, maps = map(np.stack, zip(*readings.clearest[first : first + len(group)]))
        own: Arrays = {"vectors": group.vectors, "offsets": group.offsets, "images": images, "maps": maps}
        arrays, first = arrays | _prefixed(f"detectors/{i}/", own), first + len(group)
    header["galleries"] = [
        _add_gallery(arrays, f"galleries/{i}/", g) for i, g in enumerate(readings.galleries.values())
    ]
    header["suspects"] = [
        vars(suspect) | {"test": suspect.test and _add_test(arrays, f"suspects/{i}/", suspect.test)}
        for i, suspect in enumerate(saved.suspects)
    ]
    header["mistakes"] = [
        vars(mistake) | {"gallery": _add_gallery(arrays, f"mistakes/{i}/", mistake.gallery)}
        for i, mistake in enumerate(saved.mistakes)
    ]
    write_container(path, header, arrays, AUDIT)


def read_audit(
    path: str | os.PathLike[str], model: SplitModel | None, weights: str | os.PathLike[str] | None, device: str | None
) -> SavedAudit:
    """Without a `model`, the one that the file names is loaded."""
    contents = read_container(Path(path).expanduser(), AUDIT)
    header, tensors = contents.header, contents.tensors
    header.setdefault("model_files", list(filter(None, [header["made_from"].get("weights")])))
    if weights is not None:
        header["made_from"] = {"model": header["made_from"].get("model", header["model"]), "weights": weights}
    model = matching_model(path, contents, model, device)
    detectors, clearest = [], list[Clearest]()
    for i, about in enumerate(header["detectors"]):
        own = under_prefix(f"detectors/{i}/", tensors)
        vectors, offsets = own["vectors"].to(model.device), own["offsets"].to(model.device)
        detectors.append(Detectors(about["layer"], vectors, offsets, about["are_local"]))
        clearest += map(Clearest, own["images"].numpy(), own["maps"].numpy())
    readings = Readings(
        model=model,
        last_layer=header["last_layer"],
        detectors=detectors,
        images=None if None in header["paths"] else _images(header["paths"], header["whites"]),
        thumbnails=_unpacked("thumbnails/", tensors),
        clearest=clearest,
        galleries={},
        **{name: tensors[name].numpy() for name in BY_IMAGE},
    )
    for i, about in enumerate(header["galleries"]):
        readings.galleries[about["concept"]] = _gallery(readings, about, under_prefix(f"galleries/{i}/", tensors))
    suspects = [
        Suspect(**about | {"test": about["test"] and _test(about["test"], under_prefix(f"suspects/{i}/", tensors))})
        for i, about in enumerate(header["suspects"])
    ]
    mistakes = []
    for i, about in enumerate(header["mistakes"]):
        gallery = _gallery(readings, about["gallery"], under_prefix(f"mistakes/{i}/", tensors))
        mistakes.append(Mistake(**about | {"gallery": gallery, "counts": Counts(*about["counts"])}))
    return SavedAudit(header["settings"], readings, suspects, mistakes, header["left_out"])


def _images(paths: list[str], whites: list[float | None]) -> ImageSet:
    """Images that had one value of white have it again."""
    by_white = {
        white: iter(load_images([Path(path) for path, own in zip(paths, whites) if own == white], white=white).sources)
        for white in set(whites)
    }
    return ImageSet(next(by_white[white]) for white in whites)


def _add_gallery(arrays: Arrays, prefix: str, gallery: Gallery) -> dict[str, Any]:
    arrays[f"{prefix}maps"] = np.stack([example.map for example in gallery.clearest])
    arrays |= _packed(prefix, [example.crop or b"" for example in gallery.clearest])
    about = {name: getattr(gallery, name) for name in ("concept", "ceiling", "name", "suggestion")}
    return about | {"images": [example.image for example in gallery.clearest]}


def _gallery(readings: Readings, about: dict[str, Any], tensors: Tensors) -> Gallery:
    examples = list(map(readings.example, about["images"], tensors["maps"].numpy(), _unpacked("", tensors)))
    return Gallery(about["concept"], [], [], about["ceiling"], about["name"], examples, about["suggestion"])


def _add_test(arrays: Arrays, prefix: str, test: PixelTest) -> dict[str, Any]:
    for edit, change in {"hide/": test.hide, "paste/": test.paste}.items():
        if change:
            arrays |= _prefixed(prefix + edit, {name: getattr(change, name) for name in BY_EDITED_IMAGE})
            arrays |= _packed(prefix + edit, change.pictures)
    if test.move is not None:
        arrays[f"{prefix}move"] = test.move
    return {"note": test.note, "passes": test.passes}


def _test(about: dict[str, Any], tensors: Tensors) -> PixelTest:
    hide, paste = (
        Change(**{name: own[name].numpy() for name in BY_EDITED_IMAGE}, pictures=_unpacked("", own)) if own else None
        for own in (under_prefix("hide/", tensors), under_prefix("paste/", tensors))
    )
    return PixelTest(hide, paste, tensors["move"].numpy() if "move" in tensors else None, **about)


def _prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: value for name, value in arrays.items()}


def _packed(prefix: str, pictures: list[bytes]) -> Arrays:
    """JPEG files, one after another."""
    ends = np.cumsum([len(picture) for picture in pictures])
    return {f"{prefix}jpegs": np.frombuffer(b"".join(pictures), np.uint8), f"{prefix}ends": ends}


def _unpacked(prefix: str, tensors: Tensors) -> list[bytes]:
    return [
        part.tobytes() for part in np.split(tensors[f"{prefix}jpegs"].numpy(), tensors[f"{prefix}ends"].numpy())[:-1]
    ]
