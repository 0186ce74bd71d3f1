"""A matrix that is multiplied many times over, at the cost of its non-zero entries where those are few."""

from typing import NamedTuple

import torch
from torch import Tensor

DENSEST = 0.2  # above this share of non-zero entries a dense product is quicker; ResNet-50's last layer has 0.05


class _CompressedRows(NamedTuple):
    columns: Tensor
    starts: Tensor
    values: Tensor

    def __matmul__(self, other: Tensor) -> Tensor:
        # A weighted bag of embeddings is a sparse product, without the beta status of torch's sparse tensors.
        return torch.nn.functional.embedding_bag(
            self.columns, other.contiguous(), self.starts, mode="sum", per_sample_weights=self.values
        )


class ReusedMatrix:
    """X, made ready for products with it and with its transpose."""

    def __init__(self, matrix: Tensor) -> None:
        self.matrix = matrix
        self._plain: Tensor | _CompressedRows = matrix
        self._transposed: Tensor | _CompressedRows = matrix.T
        if matrix.is_cpu and matrix.count_nonzero() < DENSEST * matrix.numel():
            rows, columns = matrix.nonzero(as_tuple=True)
            values, by_column = matrix[rows, columns], columns.argsort(stable=True)
            self._plain = _CompressedRows(columns, _starts(rows, matrix.shape[0]), values)
            self._transposed = _CompressedRows(rows[by_column], _starts(columns, matrix.shape[1]), values[by_column])

    @classmethod
    def of(cls, matrix: "Tensor | ReusedMatrix") -> "ReusedMatrix":
        """The matrix made ready, unless it is already."""
        return matrix if isinstance(matrix, ReusedMatrix) else cls(matrix)

    def times(self, other: Tensor) -> Tensor:
        """X B"""
        return self._plain @ other

    def transposed_times(self, other: Tensor) -> Tensor:
        """Xᵀ B"""
        return self._transposed @ other


def _starts(lines: Tensor, count: int) -> Tensor:
    lengths = lines.bincount(minlength=count)
    return lengths.cumsum(0) - lengths
