"""Reducers that learn no concepts. A score means something only as far as it beats theirs."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from .algebra import unit
from .base import Context, LinearReducer
from .registry import register


@register()
@dataclass
class ConstantMean(LinearReducer):
    """Answers every row with the mean row."""

    n_concepts: int = 1

    def fit(self, rows: Tensor, context: Context | None = None) -> Self:
        """Learn the mean row."""
        self.vectors, self.offset = rows.new_zeros(self.n_concepts, rows.shape[1]), rows.mean(0)
        return self


@register()
@dataclass
class RandomVectors(LinearReducer):
    """Gaussian directions. `with_mean` makes the first of them the mean row: the "mean plus noise" control."""

    with_mean: bool = False

    def fit(self, rows: Tensor, context: Context) -> Self:
        """Draw the vectors from the context's seed."""
        return self.draw(self.centred(rows, context).mean(0), context.seed)

    def draw(self, mean_row: Tensor, seed: int) -> Self:
        """The same from the mean row alone."""
        noise = torch.randn(self.n_concepts, len(mean_row), generator=torch.Generator().manual_seed(seed))
        self.vectors = unit(noise).to(mean_row)
        if self.with_mean:
            self.vectors[0] = unit(mean_row)
        return self
