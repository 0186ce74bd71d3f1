"""Non-negative matrix factorisation, the reducer of ICE and CRAFT."""

import warnings
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..utils.torch_state import off_mps
from .algebra import ReusedMatrix, hals_sweep, nndsvd, non_negative_least_squares, unit
from .base import Context, FitWarning, LinearReducer, require_non_negative, require_rank
from .registry import register

SWEEPS_PER_CHECK = 5
ROUNDING_ERROR = 2e-7  # of ‖X‖² in float32; even an exact factorisation leaves this much


@register(saved_name="NMF", saved_settings=("n_concepts", "max_sweeps", "tolerance"))
@dataclass
class NMF(LinearReducer):
    """Minimise ‖X − Z W‖² over Z ≥ 0 and W ≥ 0. The vectors have unit length."""

    max_sweeps: int = 500
    tolerance: float = 1e-4  # fitting stops when five sweeps lower the squared error by less than this share

    def fit(self, rows: Tensor, context: Context) -> Self:
        """Hierarchical alternating least squares, started from NNDSVD."""
        require_rank(rows, self.n_concepts)
        require_non_negative(rows)
        matrix = ReusedMatrix(rows)
        codes, vectors = nndsvd(matrix, self.n_concepts, context.seed)
        codes_t = codes.T.contiguous()
        sum_of_squares = off_mps(rows.square().sum()).double()
        previous_error = torch.inf
        for sweep in range(1, self.max_sweeps + 1):
            hals_sweep(codes_t, matrix.times(vectors.T).T, vectors @ vectors.T)
            products = matrix.transposed_times(codes_t.T).T
            gram = codes_t @ codes_t.T
            hals_sweep(vectors, products, gram)
            if sweep % SWEEPS_PER_CHECK == 0:
                error = float(sum_of_squares + off_mps(vectors * (gram @ vectors - 2 * products)).double().sum())
                if previous_error - error <= self.tolerance * error + ROUNDING_ERROR * sum_of_squares:
                    break
                previous_error = error
        else:
            message = f"NMF has not converged in {self.max_sweeps} sweeps. Raise max_sweeps."
            warnings.warn(message, FitWarning, stacklevel=2)
        self.vectors = unit(vectors)
        return self

    def encode(self, rows: Tensor) -> Tensor:
        return non_negative_least_squares(rows @ self.vectors.T, self.vectors @ self.vectors.T)
