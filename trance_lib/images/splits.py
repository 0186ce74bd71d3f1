"""Which images are held out, where their table, their folders or their user says so."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._utils.messages import listed
from .folders import PARTS, part_named
from .image_set import ImageSet


class Split(NamedTuple):
    """Images, and which of them are for the tests alone."""

    images: ImageSet
    held: np.ndarray
    sentence: str


def with_held_out(images: ImageSet, held_out: ImageSet) -> Split:
    """A file that is in both is held out, unless that leaves none to search."""
    apart = {os.path.realpath(path) for path in held_out.paths if path} | {id(s.given) for s in held_out.sources}
    rest = ImageSet(s for s in images.sources if (os.path.realpath(s.path) if s.path else id(s.given)) not in apart)
    rest = rest or images
    sentence = f"{len(rest)} images were searched, and the {len(held_out)} that you set apart were held out."
    return Split(rest + held_out, np.arange(len(rest) + len(held_out)) >= len(rest), sentence)


def implied_split(images: ImageSet) -> Split | None:
    """The first of train, val and test that has images is searched, and the later ones are held out."""
    names = [source.part or "" for source in images.sources]
    parts = {name: part_named(re.sub(r"^[012] \((.*)\)$", r"\1", name)) for name in names}
    later = [part for part in PARTS if part in parts.values()][1:]
    if not later:
        return None
    held = np.array([parts[name] in later for name in names])

    def counted(chosen: np.ndarray) -> str:
        counts = Counter(name for name, is_chosen in zip(names, chosen) if is_chosen)
        return listed([f"{count} of “{name}”" if name else f"{count} of no part" for name, count in counts.items()])

    return Split(
        images, held, f"By the images' own split, {counted(~held)} were searched, and {counted(held)} held out."
    )


def doubt_about_split(classes: Sequence[str], held: np.ndarray) -> str:
    """Empty, unless a class has no held-out image. `classes` has each image's."""
    lacking = [f"“{name}”" for name in sorted(set(classes) - set(np.asarray(classes)[held].tolist()))]
    names = listed(lacking[:8] + [f"{len(lacking) - 8} more"] * (len(lacking) > 8))
    return names and f"No image of {names} is held out, so nothing about them can be tested: hold some out."
