"""Matrix routines that several reducers share. All run on the device of their input."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ..utils.torch_state import decomposed, off_mps

MAX_SPARSE_DENSITY = 0.2  # Above this share of non-zeros a dense product is faster. ResNet-50's last layer has 0.05.
HALS_BLOCK_SIZE = 32
MAX_ADMM_CHECKS = 200
ADMM_STEPS_PER_CHECK = 20  # A check for convergence stalls a GPU.


class _SparseRows(NamedTuple):
    """A matrix in compressed sparse row form."""

    columns: Tensor
    starts: Tensor
    values: Tensor

    def __matmul__(self, other: Tensor) -> Tensor:
        # A weighted embedding bag is a sparse product. Torch's own sparse tensors are still in beta.
        return F.embedding_bag(
            self.columns, other.contiguous(), self.starts, mode="sum", per_sample_weights=self.values
        )


class ReusedMatrix:
    """A matrix X that is multiplied many times. It is stored as a sparse matrix if most entries are zero."""

    def __init__(self, matrix: Tensor) -> None:
        self.matrix = matrix
        self._plain: Tensor | _SparseRows = matrix
        self._transposed: Tensor | _SparseRows = matrix.T
        if matrix.is_cpu and matrix.count_nonzero() < MAX_SPARSE_DENSITY * matrix.numel():
            rows, columns = matrix.nonzero(as_tuple=True)
            values = matrix[rows, columns]
            by_column = columns.argsort(stable=True)
            self._plain = _SparseRows(columns, group_starts(rows, matrix.shape[0]), values)
            self._transposed = _SparseRows(rows[by_column], group_starts(columns, matrix.shape[1]), values[by_column])

    def times(self, other: Tensor) -> Tensor:
        """X B"""
        return self._plain @ other

    def transposed_times(self, other: Tensor) -> Tensor:
        """Xᵀ B"""
        return self._transposed @ other


def group_starts(groups: Tensor, n_groups: int) -> Tensor:
    """Where each group would start if the entries were sorted by group."""
    sizes = groups.bincount(minlength=n_groups)
    return sizes.cumsum(0) - sizes


def unit(vectors: Tensor) -> Tensor:
    """Each vector scaled to length 1. Zero stays zero."""
    return F.normalize(vectors, dim=-1)


def leading_svd(
    matrix: Tensor | ReusedMatrix, rank: int, seed: int, width: int | None = None, rounds: int = 6
) -> tuple[Tensor, Tensor, Tensor]:
    """U, S and Vᵀ for the `rank` largest singular values, by randomised iteration of a subspace of this `width`."""
    reused = matrix if isinstance(matrix, ReusedMatrix) else ReusedMatrix(matrix)
    n_rows, n_columns = reused.matrix.shape
    width = min(width or 2 * rank + 10, n_rows, n_columns)
    basis = torch.randn(n_columns, width, generator=torch.Generator().manual_seed(seed)).to(reused.matrix)
    for _ in range(rounds):
        left, _ = decomposed(torch.linalg.qr, reused.times(basis))
        basis, _ = decomposed(torch.linalg.qr, reused.transposed_times(left))
    left, values, right = decomposed(torch.linalg.svd, reused.times(basis), full_matrices=False)
    return left[:, :rank], values[:rank], (right @ basis.T)[:rank]


def nndsvd(rows: Tensor | ReusedMatrix, rank: int, seed: int, unit_parts: bool = False) -> tuple[Tensor, Tensor]:
    """Non-negative codes and vectors to start NMF from (Boutsidis and Gallopoulos, 2008).

    Of each pair of singular vectors, the positive or the negative part is kept, whichever is larger. With
    `unit_parts` that part gets the whole singular value, as in FACE's code, and not only its share.
    """
    left, values, right = leading_svd(rows, rank, seed)
    left_parts = torch.stack([left.T, -left.T]).clamp(min=0)
    right_parts = torch.stack([right, -right]).clamp(min=0)
    share, larger = (left_parts.norm(dim=2) * right_parts.norm(dim=2)).max(dim=0)
    if not unit_parts:
        values = values * share
    lengths = values.sqrt()[:, None]
    codes = lengths * unit(left_parts[larger, torch.arange(rank)])
    vectors = lengths * unit(right_parts[larger, torch.arange(rank)])
    return codes.T.contiguous(), vectors


def hals_sweep(factor: Tensor, products: Tensor, gram: Tensor, lower_bound: float = 0) -> None:
    """One sweep of hierarchical alternating least squares: update each row of `factor` in place, with the others fixed.

    The rows are taken in blocks. The effect of all rows outside a block is one matrix product.
    """
    diagonal = gram.diagonal().clamp(min=1e-20)[:, None]
    products = products.contiguous() / diagonal
    gram = gram / diagonal
    for start in range(0, len(factor), HALS_BLOCK_SIZE):
        block = slice(start, start + HALS_BLOCK_SIZE)
        block_rows = factor[block]
        targets = products[block]
        if len(block_rows) < len(factor):
            outside = gram[block].clone()
            outside[:, block] = 0
            targets = torch.addmm(targets, outside, factor, alpha=-1)
        for row, target, weights in zip(block_rows, targets, gram[block, block]):
            row.add_(torch.addmv(target, block_rows.T, weights, alpha=-1)).clamp_(min=lower_bound)


def non_negative_least_squares(products: Tensor, gram: Tensor) -> Tensor:
    """For each row x, the z ≥ 0 that minimises ‖x − z W‖, given `products` = X Wᵀ and `gram` = W Wᵀ.

    It uses ADMM, in which each step is one matrix product for all rows and concepts.
    """
    gram = off_mps(gram).double()
    lengths = gram.diagonal().sqrt().clamp(min=1e-12)
    cosines = gram / lengths / lengths[:, None]
    eigenvalues = torch.linalg.eigvalsh(cosines)
    penalty = (eigenvalues[0].clamp(min=1e-3) * eigenvalues[-1].clamp(min=1)).sqrt()
    inverse = torch.linalg.inv(cosines + penalty * torch.eye(len(gram), device=gram.device))
    ridge_solution = (off_mps(products).double() / lengths) @ inverse
    step_matrix = penalty * inverse
    state = ridge_solution.clone()  # Its positive part is the codes, and its negative part the scaled dual variable.
    for _ in range(MAX_ADMM_CHECKS):
        previous = state
        for _ in range(ADMM_STEPS_PER_CHECK):
            state = torch.addmm(ridge_solution, state.abs(), step_matrix).add_(state.clamp(max=0))
        if (state - previous).abs().max() <= 1e-6 * state.abs().max():
            break
    return (state.clamp(min=0) / lengths).to(products.dtype).to(products.device)
