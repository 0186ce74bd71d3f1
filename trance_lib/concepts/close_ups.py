"""Close-ups: the part of a picture where a concept is, unpainted."""

from typing import NamedTuple

import numpy as np
from PIL import Image

SIDE = 192  # of a stored close-up, at most
LEVEL = 0.6  # of its peak: where a concept counts as present
LEAST_CELLS, LEAST_SHARE = 2.5, 0.2  # a close-up spans so many cells of the map, and so much of the picture
EVERYWHERE = 0.4  # a concept that is present in this share of the picture has no one place
_FINE = 64


class Place(NamedTuple):
    """A box, in shares of the picture's width and height."""

    left: float
    top: float
    right: float
    bottom: float

    def in_pixels(self, size: tuple[int, int]) -> tuple[float, float, float, float]:
        """The same box in a picture of this width and height."""
        return self.left * size[0], self.top * size[1], self.right * size[0], self.bottom * size[1]


WHOLE = Place(0, 0, 1, 1)


def place_of(strength: np.ndarray) -> Place:
    """The square around a map's peak that holds the patch about it; the whole picture for a tint, or for nothing."""
    from scipy import ndimage

    height, width = strength.shape
    zoom = _FINE / min(height, width)
    size = round(zoom * width), round(zoom * height)
    fine = np.asarray(Image.fromarray(strength.astype(np.float32)).resize(size, Image.Resampling.BICUBIC))
    present = fine > LEVEL * fine.max()
    if strength.max() <= 0 or present.mean() > EVERYWHERE:
        return WHOLE
    patches, _ = ndimage.label(present)
    ys, xs = np.nonzero(patches == patches.flat[fine.argmax()])
    # Between the patch's length and its area, so that a long thin one is shown in part and still up close.
    extent = np.sqrt(max(np.ptp(ys), np.ptp(xs)) * np.sqrt(len(ys)))
    side = np.clip(1.15 * extent, max(LEAST_CELLS * zoom, LEAST_SHARE * _FINE), None).clip(max=_FINE)
    peak_y, peak_x = np.unravel_index(fine.argmax(), fine.shape)
    left = np.clip((xs.mean() + peak_x + 1 - side) / 2, 0, size[0] - side)
    top = np.clip((ys.mean() + peak_y + 1 - side) / 2, 0, size[1] - side)
    return Place(*map(float, (left / size[0], top / size[1], (left + side) / size[0], (top + side) / size[1])))


def close_up(picture: Image.Image, strength: np.ndarray) -> Image.Image:
    """The picture's own pixels at `place_of` the map, never enlarged."""
    left, top, right, bottom = map(round, place_of(strength).in_pixels(picture.size))
    crop = picture.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
    crop.thumbnail((SIDE, SIDE), Image.Resampling.LANCZOS)
    return crop
