"""Principal component analysis, ICE's second reducer."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..utils.torch_state import off_mps
from .base import Context, LinearReducer, require_rank
from .registry import register


@register(saved_name="PCA", saved_settings=("n_concepts",))
@dataclass
class PCA(LinearReducer):
    """The directions of greatest variance about the mean row. The codes may be negative."""

    def fit(self, rows: Tensor, context: Context) -> Self:
        require_rank(rows, self.n_concepts)
        self.offset = rows.mean(0)
        centred = rows - self.offset
        components = torch.linalg.eigh(off_mps(centred.T @ centred).double()).eigenvectors.T.flip(0)
        vectors = components[: self.n_concepts].to(rows.dtype).to(rows.device)
        # A component's sign is arbitrary. It is pointed along the longer tail, which is what a heat map should show.
        skew = (centred @ vectors.T).pow(3).sum(0)
        self.vectors = vectors * torch.where(skew < 0, -1, 1)[:, None]
        return self

    def encode(self, rows: Tensor) -> Tensor:
        return (rows - self.offset) @ self.vectors.T
