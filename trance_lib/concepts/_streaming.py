"""Keeping each concept's best examples while any number of images stream past."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image


class TopK:
    """For each concept, the `k` images that score highest above `floor`, and its map in each.

    Arrays are concepts x slots. An empty slot has the image -1.
    """

    def __init__(self, n_concepts: int, k: int, map_shape: tuple[int, ...], floor: float = -np.inf) -> None:
        self.scores, self.images = np.full((n_concepts, k), floor, np.float32), np.full((n_concepts, k), -1)
        self.maps = np.zeros((n_concepts, k, *map_shape), np.float32)

    def offer(self, image: int, scores: np.ndarray, maps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The concepts for which this image is kept, and its slot in each. Of equals the first image stays."""
        weakest = self.scores.min(1)
        slots = np.where(self.scores == weakest[:, None], self.images, -2).argmax(1)
        earlier = image < self.images[np.arange(len(slots)), slots]
        concepts = np.flatnonzero((scores > weakest) | ((scores == weakest) & earlier))
        won = concepts, slots[concepts]
        self.scores[won], self.images[won], self.maps[won] = scores[concepts], image, maps[concepts]
        return won

    def merge(self, scores: np.ndarray, images: np.ndarray, maps: np.ndarray) -> None:
        """Take in another's arrays, as if its images had been offered here."""
        scores, images = np.hstack([self.scores, scores]), np.hstack([self.images, images])
        best = np.arange(len(scores))[:, None], np.lexsort((images, -scores))[:, : self.scores.shape[1]]
        self.scores, self.images, self.maps = scores[best], images[best], np.hstack([self.maps, maps])[best]

    def ranked(self, concept: int) -> np.ndarray:
        """The slots that are filled, the best first."""
        order = np.lexsort((self.images[concept], -self.scores[concept]))
        return order[self.images[concept, order] >= 0]


def remembered_views(
    view: Callable[[int], Image.Image], thumbnail: Callable[[int], Image.Image], most: int
) -> Callable[[int], Image.Image]:
    """Concepts share their examples, so the last few views are kept. A file that has gone leaves its thumbnail."""

    @lru_cache(most)
    def remembered(image: int) -> Image.Image:
        try:
            return view(image)
        except OSError:
            return thumbnail(image)

    return remembered
