"""Non-negative matrix factorisation, the reducer of ICE and CRAFT."""

import warnings
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from .algebra import nndsvd, non_negative_least_squares, unit
from .base import Context, FitWarning, LinearReducer, require_non_negative, require_room
from .products import ReusedMatrix
from .registry import register

HALS_BLOCK = 32


@register("ice-nmf", n_concepts=10)
@dataclass
class NMF(LinearReducer):
    """Minimise ‖X − Z W‖² over Z ≥ 0 and W ≥ 0. The vectors have unit length."""

    max_sweeps: int = 500
    tolerance: float = 1e-4  # stop when five sweeps lower the squared error by less than this share of it

    def fit(self, rows: Tensor, context: Context) -> Self:
        """Hierarchical least squares, from NNDSVD."""
        require_room(rows, self.n_concepts)
        require_non_negative(rows)
        reused = ReusedMatrix(rows)
        codes, vectors = nndsvd(reused, self.n_concepts, context.seed)
        codes_t, total, error = codes.T.contiguous(), rows.square().sum().double(), torch.inf
        for sweep in range(1, self.max_sweeps + 1):
            hals_sweep(codes_t, reused.times(vectors.T).T, vectors @ vectors.T)
            products, gram = reused.transposed_times(codes_t.T).T, codes_t @ codes_t.T
            hals_sweep(vectors, products, gram)
            if sweep % 5 == 0:
                previous, error = error, float(total + (vectors * (gram @ vectors - 2 * products)).double().sum())
                # The second term is float32's noise, which is all that is left of an exact factorisation's error.
                if previous - error <= self.tolerance * error + 2e-7 * total:
                    break
        else:
            warnings.warn(f"NMF has not converged in {self.max_sweeps} sweeps: raise max_sweeps.", FitWarning, 2)
        self.vectors = unit(vectors)
        return self

    def encode(self, rows: Tensor) -> Tensor:
        """Non-negative least squares."""
        return non_negative_least_squares(rows @ self.vectors.T, self.vectors @ self.vectors.T)


def hals_sweep(factor: Tensor, products: Tensor, gram: Tensor, least: float = 0) -> None:
    """Solve for each row of `factor` in turn, in place, with the others fixed (hierarchical least squares).

    What the rows outside a block do to it is one matrix product, so that a step reads only its own block.
    """
    diagonal = gram.diagonal().clamp(min=1e-20)[:, None]
    products, gram = products.contiguous() / diagonal, gram / diagonal
    for start in range(0, len(factor), HALS_BLOCK):
        block = slice(start, start + HALS_BLOCK)
        own, targets = factor[block], products[block]
        if len(own) < len(factor):
            outside = gram[block].clone()
            outside[:, block] = 0
            targets = torch.addmm(targets, outside, factor, alpha=-1)
        for row, target, weights in zip(own, targets, gram[block, block]):
            row.add_(torch.addmv(target, own.T, weights, alpha=-1)).clamp_(min=least)
