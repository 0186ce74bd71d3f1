"""Which images are held out. A user's split is followed or refused, and never drawn again."""

import os
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from ..utils.messages import listed
from .folders import PARTS, folder_parts, part_named
from .image_set import ImageSet
from .lazy_image import LazyImage

MAX_NAMES_SHOWN = 8


class Split(NamedTuple):
    """Images, and which of them are used for tests only."""

    images: ImageSet
    held: np.ndarray
    sentence: str


def with_held_out(images: ImageSet, held_out: ImageSet) -> Split:
    """An image that is in both sets is held out, unless that leaves none to search."""
    held_identities = set(map(_identity, held_out.sources))
    searched = ImageSet(source for source in images.sources if _identity(source) not in held_identities)
    searched = searched or images
    held = np.arange(len(searched) + len(held_out)) >= len(searched)
    sentence = f"{len(searched)} images were searched, and the {len(held_out)} that you set apart were held out."
    return Split(searched + held_out, held, sentence)


def implied_split(images: ImageSet) -> Split | None:
    """The split that the images' table, folders or data sets state. None if they all belong to one part.

    Train and the images of no part are searched, and val and test are held out. With only val and test, val is
    searched. Images without a label do not decide this, unless no image has one.
    """
    names = _part_names(images)
    labelled_names = {name for name, label in zip(names, images.labels) if label is not None}
    deciding_names = labelled_names or set(names)
    if len(deciding_names) < 2:
        return None
    parts = {name: _part_of(name) for name in set(names)}
    if unknown := sorted(name for name in deciding_names if name and not parts[name]):
        raise ValueError(
            f"It is not clear whether the images in {_quoted(unknown)} are for training or held out: "
            "name each folder or value of the split train, val or test, or remove those images."
        )
    present = [part for part in (None, *PARTS) if part in {parts[name] for name in deciding_names}]
    if len(present) == 1:
        return None
    held_parts = {"val", "test"} - {present[0]}
    if held_parts.isdisjoint(present):
        raise ValueError(
            f"Some images are in {_quoted(sorted(deciding_names - {''}))}, and the others are in no part of the "
            "split: put each of those in train, val or test."
        )
    held = np.array([parts[name] in held_parts for name in names])
    sentence = (
        f"By the images' own split, {_counted(names, ~held)} were searched, and {_counted(names, held)} held out."
    )
    return Split(images, held, sentence)


def parts_of(images: ImageSet) -> list[str | None]:
    """For each image: train, val or test, or None if it does not say."""
    return list(map(_part_of, _part_names(images)))


def _part_of(name: str) -> str | None:
    return part_named(re.sub(r"^[012] \((.*)\)$", r"\1", name))


def _identity(source: LazyImage) -> str | int:
    return os.path.realpath(source.path) if source.path else id(source.given)


def _part_names(images: ImageSet) -> list[str]:
    """Each image's part as its user names it. Empty for an image of no part."""
    stated = [source.part for source in images.sources]
    paths = [path.absolute() for path in images.paths if path]
    if not any(stated) and len(paths) == len(images):  # such as a list of files, or two folders that were joined
        stated = folder_parts(paths, [source.label for source in images.sources])
    names = [re.sub(r"^(\d)[.,]0+$", r"\1", name or "") for name in stated]
    if "0" in names and set(names) <= {"", "0", "1", "2"}:  # as Waterbirds and CelebA number their parts
        return [f"{name} ({PARTS[int(name)]})" if name else "" for name in names]
    return names


def _counted(names: list[str], chosen: np.ndarray) -> str:
    counts = Counter(name for name, is_chosen in zip(names, chosen) if is_chosen)
    return listed([f"{count} of “{name}”" if name else f"{count} of no part" for name, count in counts.items()])


def _quoted(names: list[str]) -> str:
    shown = [f"“{name}”" for name in names[:MAX_NAMES_SHOWN]]
    if len(names) > MAX_NAMES_SHOWN:
        shown.append(f"{len(names) - MAX_NAMES_SHOWN} more")
    return listed(shown)
