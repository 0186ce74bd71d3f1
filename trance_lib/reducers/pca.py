"""Principal components, ICE's other reducer."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from .base import Context, LinearReducer, require_room
from .registry import register


@register("ice-pca", n_concepts=10)
@dataclass
class PCA(LinearReducer):
    """The directions of greatest variance about the mean row. Codes are signed."""

    def fit(self, rows: Tensor, context: Context) -> Self:
        """From the eigenvectors of the covariance."""
        require_room(rows, self.n_concepts)
        self.offset = rows.mean(0)
        centred = rows - self.offset
        components = torch.linalg.eigh((centred.T @ centred).double()).eigenvectors.T.flip(0)
        vectors = components[: self.n_concepts].to(rows.dtype)
        # A component's sign is free: point it along its longer tail, which is what a heat map should show.
        self.vectors = vectors * torch.where((centred @ vectors.T).pow(3).sum(0) < 0, -1, 1)[:, None]
        return self

    def encode(self, rows: Tensor) -> Tensor:
        """Project on the components."""
        return (rows - self.offset) @ self.vectors.T
