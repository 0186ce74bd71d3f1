"""The data for the script of an audit's page: the images, and which of them belong to each list."""

import base64
import os
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any

import numpy as np
import pandas as pd

from ...report.paths import PagePaths
from ...report.rendering import data_uri
from ..findings import FlaggedImage
from ..scan import ScanResult
from ..suspects import Suspect

# These keep the page small enough to send.
N_FIRST_SHOWN = 48  # images of a list
THUMBNAIL_SIDE = 96
MAX_THUMBNAILS = 2000
# Past these limits a list is cut short, and the page says so.
MAX_LISTED_IMAGES = 120_000
MAX_CARRIER_BITS = 30_000_000


def image_lists(
    scan: ScanResult,
    suspects: dict[int, Suspect],
    others: Mapping[str, Sequence[FlaggedImage]],
    paths: PagePaths,
    pictures: bool,
) -> dict[str, Any]:
    """The `suspects` come in the page's order. Each has one bit for each image, which is set if that is a carrier."""
    carried = {f"suspect-{number}": suspect.carried(scan) for number, suspect in suspects.items()}
    firsts = {key: _strongest(scan, suspect, carried[key]) for key, suspect in zip(carried, suspects.values())}
    by_importance = _by_importance(len(scan.labels), firsts, others)
    listed = np.sort(by_importance[:MAX_LISTED_IMAGES])
    row_of = {image: row for row, image in enumerate(listed.tolist())}

    lists: dict[str, Any] = {}
    for place, (key, is_carrier) in enumerate(carried.items()):
        bits = b""
        if place * len(listed) < MAX_CARRIER_BITS:
            bits = np.packbits(is_carrier[listed], bitorder="little").tobytes()
        lists[key] = {
            "first": [row_of[image] for image in firsts[key] if image in row_of],
            "bits": base64.b64encode(bits).decode(),
            "total": int(is_carrier.sum()),
            "held": int((is_carrier & scan.held).sum()),
        }
    for key, flagged in others.items():
        kept = [each for each in flagged if each.image in row_of]
        notes, note_texts = pd.factorize(np.array([each.note for each in kept], object))
        lists[key] = {
            "first": [row_of[each.image] for each in kept],
            "bits": "",
            "total": len(flagged),
            "held": int(sum(scan.held[each.image] for each in flagged)),
            "notes": notes.tolist(),
            "noteTexts": note_texts.tolist(),
        }
        if any(each.copy_path or each.copy is not None for each in kept):
            copy_paths = [paths.of_file(each.copy_path) if pictures and each.copy_path else None for each in kept]
            lists[key]["copies"] = [[row_of.get(each.copy), path] for each, path in zip(kept, copy_paths)]

    pictured = by_importance[:MAX_THUMBNAILS] if pictures else []
    thumbnails = {row_of[image]: data_uri(scan.thumbnail(image), THUMBNAIL_SIDE) for image in pictured}
    return _images(scan, listed, paths, pictures) | {"lists": lists, "pictures": thumbnails}


def _by_importance(
    n_images: int, of_suspects: dict[str, list[int]], others: Mapping[str, Sequence[FlaggedImage]]
) -> list[int]:
    """All images: those of findings and mistakes, those of the first three suspects, and then each list's in turn."""
    flagged = [each for own in others.values() for each in own[:N_FIRST_SHOWN]]
    copies = [each.copy for each in flagged if each.copy is not None]
    leading = chain.from_iterable(list(of_suspects.values())[:3])
    in_turn = (image for turn in zip_longest(*of_suspects.values()) for image in turn if image is not None)
    return list(dict.fromkeys(chain([each.image for each in flagged], copies, leading, in_turn, range(n_images))))


def _strongest(scan: ScanResult, suspect: Suspect, carried: np.ndarray) -> list[int]:
    carriers = np.flatnonzero(carried)
    return carriers[np.argsort(-scan.strengths[carriers, suspect.concept], kind="stable")[:N_FIRST_SHOWN]].tolist()


def _images(scan: ScanResult, listed: np.ndarray, paths: PagePaths, with_paths: bool) -> dict[str, Any]:
    """Each folder and class name is written once, to keep the page small."""
    files = scan.data.paths
    places = []
    for image in listed.tolist():
        file = files[image]
        places.append(os.path.split(paths.of_file(file)) if with_paths and file else ("", f"image {image}"))
    folder, folders = pd.factorize(np.array([each and each + os.sep for each, _ in places], object))
    used = np.union1d(scan.labels, scan.predicted).tolist()
    return {
        "names": [name for _, name in places],
        "folder": folder.tolist(),
        "folders": folders.tolist(),
        "classes": {label: scan.class_name(label) for label in used},
        "label": scan.labels[listed].tolist(),
        "predicted": scan.predicted[listed].tolist(),
        "held": scan.held[listed].astype(int).tolist(),
    }
