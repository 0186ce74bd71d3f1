"""Which pixels of a coarse outline belong to a mark, by their colours.

An outline is as coarse as the network's grid. Pasted whole, it brings some of its class's scenery along,
and that moves even a model that has never seen the mark.
"""

from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from ..detect.mark_search import MAX_HOLE_AREA

# These were set on the demo's ruler and on planted marks.
LEVELS = 8  # of each of red, green and blue
MIN_ODDS = 1.5  # A mark's colours are so much commoner inside the outlines than outside. Scenery stays below 1.
EDGE_WIDTH = 0.01  # of the picture's side: where a mark blends into its surroundings


class MarkColours(NamedTuple):
    """For each of the LEVELS³ colours, whether it is typical of a mark."""

    is_typical: np.ndarray

    @classmethod
    def of(cls, pictures: list[Image.Image], outlines: list[np.ndarray]) -> Self:
        """From carriers of the mark, each with its outline at its own size."""
        inside = []
        outside = []
        for picture, outline in zip(pictures, outlines):
            colours = _colour_numbers(picture)
            inside.append(_histogram(colours[outline]))
            outside.append(_histogram(colours[~outline]))
        # Nearly every carrier has the mark's colours, while the scenery in the outlines differs. So the lower quartile
        # keeps the mark and drops the scenery.
        return cls(np.quantile(inside, 0.25, axis=0) > MIN_ODDS * np.mean(outside, axis=0))

    def narrowed(self, picture: Image.Image, outline: np.ndarray, with_edge: bool = False) -> np.ndarray:
        """The part of an outline that has these colours, with what that encloses."""
        from scipy import ndimage

        width = 2 * max(round(EDGE_WIDTH * min(outline.shape)), 1) + 1
        mask = ndimage.maximum_filter(self.is_typical[_colour_numbers(picture)] & outline, width)
        holes, _ = ndimage.label(ndimage.binary_fill_holes(mask) & ~mask)
        is_small = np.bincount(holes.ravel()) < MAX_HOLE_AREA * mask.size
        mask |= is_small[holes] & (holes > 0)
        if not with_edge:
            mask = ndimage.minimum_filter(mask, width)
        return mask & outline


def have_usual_area(masks: list[np.ndarray]) -> np.ndarray:
    """False beyond Tukey's upper fence. Such a mask has run into scenery of the mark's colours, like a white sky."""
    areas = np.array([mask.mean() for mask in masks])
    lower, upper = np.quantile(areas, [0.25, 0.75])
    return areas <= upper + 1.5 * (upper - lower)


def _histogram(colours: np.ndarray) -> np.ndarray:
    """The share of each colour. It is smoothed a little, since a colour may lie on the border of two levels."""
    from scipy.ndimage import gaussian_filter

    counts = np.bincount(colours, minlength=LEVELS**3).astype(float)
    smoothed = gaussian_filter(counts.reshape(LEVELS, LEVELS, LEVELS), 0.4).ravel()
    return smoothed / max(smoothed.sum(), 1)


def _colour_numbers(picture: Image.Image) -> np.ndarray:
    return (np.asarray(picture) // (256 // LEVELS)) @ np.array([LEVELS**2, LEVELS, 1])
