"""Pairs of pictures that are one picture, changed by the usual augmentations.

Coarse sketches propose the pairs. Each pair is then aligned, and must agree in its fine detail nearly everywhere.
Two X-rays share their outline and not their detail, and two stamped pictures share one corner. Two handwritten ones
share everything, but so do many others, so a copy must also agree far better than the picture's lookalikes.

view         an affine map that reads a part of a picture: its middle, its middle in one direction, or at an angle
orientation  one of the eight combinations of quarter turns and mirroring
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from PIL import Image

# These, and the views, were set by hand on augmented copies. docs/independence.md names the sets.
SIDE = 48  # at which two pictures are compared
CENTRE = (SIDE - 1) / 2
SKETCH_SIDE = 8
N_FREQUENCIES = 5  # in each direction, that the search tree holds of a sketch
N_NEIGHBOURS = 11  # of each view
N_CANDIDATES = 3  # of each picture
MAX_DISTANCE_RATIO = 0.8  # of a candidate's sketch to a lookalike's, as in Lowe's ratio test
LOOKALIKE_RANKS = slice(6, 14)  # Nearer neighbours may be further copies.
MAX_BAR_RIPPLE = 2.0  # the mean over a row, in grey levels; JPEG leaves some
SKETCH_BLURS = 3, 4.5  # A sketch is the difference of these two.

N_ALIGNMENT_STEPS = 6
N_BLOCKS = 4  # in each direction
MARGIN = 4  # pixels at each edge that are not compared
MIN_DETAIL = 0.5  # a block's deviation, in grey levels
MIN_CORRELATION = 0.85  # of fine detail
MIN_LEAD_OVER_LOOKALIKES = 0.3

Grey = np.ndarray  # SIDE x SIDE


def _view(height: float = 1, width: float = 1, degrees: float = 0, shift: tuple[float, ...] = (0, 0)) -> np.ndarray:
    """2 x 3. The sizes and the shift are shares of the side."""
    angle = np.radians(degrees)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return np.column_stack([rotation * (height, width), np.multiply(shift, SIDE)])


VIEWS = np.array(
    [
        *(_view(share, share) for share in (1, 0.88, 0.76)),
        *(_view(0.86, 0.86, shift=shift) for shift in product((-0.07, 0, 0.07), repeat=2) if any(shift)),
        *(_view(degrees=degrees) for degrees in (-12, 12)),
        # Stretched or padded to a square, a picture shows more in one direction than its original's centre crop.
        *(_view(height=share) for share in (0.8, 0.68, 0.56)),
        *(_view(width=share) for share in (0.8, 0.68, 0.56)),
        *(_view(height, width, degrees) for height, width in ((0.7, 1), (1, 0.7)) for degrees in (-10, 10)),
    ]
)


class Match(NamedTuple):
    """Another picture, which in some orientation looks like one view of a picture."""

    other: int
    view: int
    orientation: int
    distance: float


def near_copies(picture: Callable[[int], Image.Image], labels: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of positions, the lower first.

    A mirrored or turned picture with another label is no copy, since its orientation may be what the label is about.
    """
    count = len(labels)

    @lru_cache(maxsize=10_000)
    def grey(image: int) -> Grey:
        return _grey_without_bars(picture(image))

    def correlation(image: int, match: Match) -> float:
        return detail_correlation(grey(image), _oriented(grey(match.other), match.orientation), VIEWS[match.view])

    index = SketchIndex(np.stack([_sketches(grey(image), VIEWS[:1])[0] for image in range(count)]))
    pairs = set()
    for image in range(count):
        matches = [match for match in index.matches(_sketches(grey(image), VIEWS)) if match.other != image]
        lookalikes = matches[LOOKALIKE_RANKS]
        max_distance = MAX_DISTANCE_RATIO * lookalikes[0].distance if lookalikes else np.inf
        for match in matches[:N_CANDIDATES]:
            pair = min(image, match.other), max(image, match.other)
            is_reoriented_class = match.orientation != 0 and labels[image] != labels[match.other]
            if match.distance >= max_distance or is_reoriented_class or pair in pairs:
                continue
            own = correlation(image, match)
            leads = (own - correlation(image, lookalike) for lookalike in lookalikes)
            if own >= MIN_CORRELATION and all(lead >= MIN_LEAD_OVER_LOOKALIKES for lead in leads):
                pairs.add(pair)
    return sorted(pairs)


def clusters_of(pairs: list[tuple[int, int]]) -> list[list[int]]:
    """The sets of pictures that the pairs connect."""
    from scipy.cluster.hierarchy import DisjointSet

    clusters = DisjointSet(sorted({image for pair in pairs for image in pair}))
    for pair in pairs:
        clusters.merge(*pair)
    return list(map(sorted, clusters.subsets()))


class SketchIndex:
    """Finds the pictures whose sketch, in any orientation, is like a given sketch."""

    def __init__(self, sketches: np.ndarray) -> None:
        from scipy.spatial import KDTree

        self._sketches = sketches
        self._tree = KDTree(_without_orientation(sketches))

    def matches(self, views: np.ndarray) -> list[Match]:
        """The best match with each neighbour of one picture's views, the nearest first."""
        n_neighbours = min(N_NEIGHBOURS, len(self._sketches))
        others = np.unique(self._tree.query(_without_orientation(views), n_neighbours, eps=1.0)[1])
        oriented = np.stack([_oriented(self._sketches[others], orientation) for orientation in range(8)], 1)
        cosines = np.tensordot(oriented, views, ((2, 3), (1, 2))).reshape(len(others), -1)
        best_orientations, best_views = np.divmod(cosines.argmax(1), len(views))
        distances = np.sqrt((2 - 2 * cosines.max(1)).clip(min=0))
        matches = map(Match, others.tolist(), best_views, best_orientations, distances)
        return sorted(matches, key=lambda match: match.distance)


def _without_orientation(sketches: np.ndarray) -> np.ndarray:
    """Mirroring changes only the signs of the cosine transform's coefficients, and a quarter turn transposes them."""
    from scipy.fft import dctn

    sizes = np.abs(dctn(sketches, axes=(1, 2), norm="ortho"))[:, :N_FREQUENCIES, :N_FREQUENCIES]
    transposed = sizes.swapaxes(1, 2)
    is_upper = ~np.tri(N_FREQUENCIES, dtype=bool)
    return np.where(is_upper, np.maximum(sizes, transposed), np.minimum(sizes, transposed)).reshape(len(sizes), -1)


def _oriented(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation >= 4:
        pixels = pixels[..., ::-1]
    return np.rot90(pixels, orientation, axes=(-2, -1))


def _sketches(grey: Grey, views: np.ndarray) -> np.ndarray:
    """views x side x side, each of length 1."""
    from scipy.ndimage import gaussian_filter, map_coordinates

    coarse = gaussian_filter(grey, SKETCH_BLURS[0]) - gaussian_filter(grey, SKETCH_BLURS[1])
    offsets = (np.indices((SKETCH_SIDE, SKETCH_SIDE)) - (SKETCH_SIDE - 1) / 2) / SKETCH_SIDE
    grid = np.array([*(offsets * (SIDE - 2 * MARGIN)), np.ones_like(offsets[0])])
    points = np.einsum("vij,jyx->ivyx", views, grid) + CENTRE
    sketches = map_coordinates(coarse, points, order=1, mode="nearest")
    sketches *= np.exp(-4 * (offsets**2).sum(0))  # Corners count less, since a rotation fills them in.
    return _unit_rows(sketches.reshape(len(views), -1)).reshape(sketches.shape).astype(np.float32)


def detail_correlation(moving: Grey, fixed: Grey, view: np.ndarray) -> float:
    """The correlation that two thirds of the blocks with any detail reach, once the pictures are aligned."""
    first = _detail_blocks(_aligned(moving, fixed, view))
    second = _detail_blocks(fixed)
    has_detail = np.maximum(first.std(1), second.std(1)) > MIN_DETAIL
    if has_detail.sum() < N_BLOCKS:
        return 0.0
    correlations = (_unit_rows(first) * _unit_rows(second)).sum(1)
    return float(np.quantile(correlations[has_detail], 1 / 3))


def _detail_blocks(grey: Grey) -> np.ndarray:
    """blocks x pixels"""
    from scipy.ndimage import gaussian_filter

    detail = gaussian_filter(grey, 0.6) - gaussian_filter(grey, 1.5)
    side = (SIDE - 2 * MARGIN) // N_BLOCKS
    blocks = detail[MARGIN:-MARGIN, MARGIN:-MARGIN].reshape(N_BLOCKS, side, N_BLOCKS, side)
    return blocks.swapaxes(1, 2).reshape(N_BLOCKS**2, -1)


def _aligned(moving: Grey, fixed: Grey, view: np.ndarray) -> Grey:
    """Lucas and Kanade's method, from coarse to fine. It fits an affine map, a brightness and a contrast."""
    from scipy.ndimage import gaussian_filter, map_coordinates

    grid = np.concatenate([np.indices(fixed.shape) - CENTRE, np.ones((1, SIDE, SIDE))])
    is_inside = np.hypot(grid[0], grid[1]) < SIDE / 2 - MARGIN
    affine = view.copy()

    def warped() -> Grey:
        return map_coordinates(moving, np.tensordot(affine, grid, 1) + CENTRE, order=1, mode="nearest")

    for blur in np.geomspace(3, 0.6, N_ALIGNMENT_STEPS):
        current = gaussian_filter(warped(), blur)
        target = gaussian_filter(fixed, blur)
        current *= target[is_inside].std() / max(current[is_inside].std(), 1e-6)
        motions = [slope * each for slope in np.gradient((current + target) / 2) for each in grid]
        terms = np.array([*motions, current, grid[2]])[:, is_inside]
        step = np.linalg.solve(terms @ terms.T + 1e-3 * np.eye(len(terms)), terms @ (target - current)[is_inside])
        affine += affine[:, :2] @ step[: len(motions)].reshape(2, 3)
    return warped()


def _grey_without_bars(picture: Image.Image) -> Grey:
    """A bar is a strip of one colour that lies on two opposite edges."""
    grey = picture.convert("F")
    pixels = np.asarray(grey)
    top = _bar_width(pixels)
    left = _bar_width(pixels.T)
    inside = grey.crop((left, top, grey.width - left, grey.height - top))
    return np.asarray(inside.resize((SIDE, SIDE), Image.Resampling.BILINEAR))


def _bar_width(rows: np.ndarray) -> int:
    is_bar = np.abs(rows - rows[0, 0]).mean(1) <= MAX_BAR_RIPPLE
    return int((is_bar & is_bar[::-1]).argmin())


def _unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-6)
