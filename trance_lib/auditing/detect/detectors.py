"""An audit's concepts. Each is one direction in one layer, so that its map is one matrix product.

grids  images x height x width x channels
maps   images x concepts x height x width, in standard deviations from the mean
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...reducers.sparse import sparse_vectors
from ...utils.torch_state import decomposed
from .statistics import fisher_discriminant

MAX_ROWS = 20_000  # of activations, to estimate a covariance and a dictionary from. It bounds the time.
# These three were set by hand on planted sets. The shrinkages are shares of the mean variance.
WHITENING_SHRINKAGE = 0.1
FISHER_SHRINKAGE = 0.01
N_SHARPENINGS = 2
IMAGES_AT_ONCE = 32  # for memory


@dataclass(frozen=True, eq=False)
class Detectors:
    """Concepts of one layer. Either all have a location in a picture, or all describe the whole picture."""

    layer: str
    vectors: Tensor  # concepts x channels
    offsets: Tensor
    are_local: bool
    is_plain: ClassVar[bool] = True  # False for the special detectors of marks and backgrounds

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def layers(self) -> list[str]:
        """The layers that `maps_from` needs."""
        return [self.layer]

    def select(self, concept: int) -> Self:
        return replace(self, vectors=self.vectors[[concept]], offsets=self.offsets[[concept]])

    def maps_from(self, grids: Mapping[str, Tensor]) -> Tensor:
        return self.maps(grids[self.layer])

    def maps(self, grids: Tensor) -> Tensor:
        """images x concepts x height x width"""
        return F.linear(grids.float(), self.vectors, self.offsets).permute(0, 3, 1, 2)

    def strengths(self, maps: Tensor) -> Tensor:
        """images x concepts: the maximum of a local concept's map, and the mean of any other's."""
        return maps.amax((2, 3)) if self.are_local else maps.mean((2, 3))

    def first_strengths(self, grids: Mapping[str, Tensor]) -> np.ndarray:
        """The strength of the first concept in each image."""
        return self.strengths(self.maps_from(grids))[:, 0].cpu().numpy()


class Whitening:
    """Decorrelates the channels and scales them to unit variance, so that a rare pattern stands out even if faint."""

    def __init__(self, grids: Tensor, seed: int) -> None:
        everything = grids.flatten(0, 2)
        drawn = torch.randperm(len(everything), generator=torch.Generator().manual_seed(seed))[:MAX_ROWS]
        self.rows = everything[drawn.to(grids.device)].float()
        self.mean = self.rows.mean(0)
        variances, axes = decomposed(torch.linalg.eigh, torch.atleast_2d(torch.cov(self.rows.T)))
        self.matrix = axes / (variances.clamp(min=0) + WHITENING_SHRINKAGE * variances.mean() + 1e-20).sqrt()

    def __call__(self, rows: Tensor) -> Tensor:
        return (rows.float() - self.mean) @ self.matrix

    def detectors(self, layer: str, whitened: Tensor) -> Detectors:
        """Local detectors along these whitened directions."""
        vectors = F.normalize(whitened) @ self.matrix.T
        return Detectors(layer, vectors, -vectors @ self.mean, are_local=True)


def local_concepts(layer: str, grids: Tensor, count: int, n_classes: int, seed: int) -> Detectors:
    """A sparse dictionary of the whitened rows. Each concept is then sharpened on the places where it peaks."""
    whitening = Whitening(grids, seed)
    rows = whitening(whitening.rows)
    found = whitening.detectors(layer, sparse_vectors(rows, min(count, len(rows)), seed))
    n_images = max(len(grids) // (5 * n_classes), min(5, len(grids)))  # a fifth of a class
    for _ in range(N_SHARPENINGS):
        found = sharpened(found, grids, whitening, n_images)
    return found


def sharpened(found: Detectors, grids: Tensor, whitening: Whitening, n_images: int) -> Detectors:
    """Each concept becomes the mean of its peaks in the images that have most of it."""
    parts = [found.maps(batch).flatten(2).max(2) for batch in grids.split(IMAGES_AT_ONCE)]
    peaks = torch.cat([part.values for part in parts])
    cells = torch.cat([part.indices for part in parts])
    strongest = peaks.topk(n_images, dim=0).indices
    at_peaks = grids.flatten(1, 2)[strongest, cells.gather(0, strongest)]
    return whitening.detectors(found.layer, whitening(at_peaks.float().mean(0)))


def whole_picture_detectors(layer: str, directions: np.ndarray, means: np.ndarray, device: torch.device) -> Detectors:
    """Whole-picture concepts along these directions, standardised over the images that have these means."""
    directions = directions / (means @ directions.T).std(0).clip(min=1e-20)[:, None]
    offsets = -directions @ means.mean(0)
    vectors = torch.from_numpy(directions).float().to(device)
    return Detectors(layer, vectors, torch.from_numpy(offsets).float().to(device), are_local=False)


def image_means(grids: Tensor) -> np.ndarray:
    """images x channels"""
    return torch.cat([batch.float().mean((1, 2)) for batch in grids.split(IMAGES_AT_ONCE)]).cpu().double().numpy()


def separating_direction(means: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The direction in a layer that separates the chosen images from the rest."""
    return fisher_discriminant(means, chosen, shrinkage=FISHER_SHRINKAGE).direction
