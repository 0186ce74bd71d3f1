"""NMF that keeps the prediction, both when it is fitted and when it encodes a new image."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from .algebra import nndsvd, unit
from .alignment import aligned_codes, head_tie, weighted
from .base import Context, LinearReducer, require_room
from .nmf import hals_sweep
from .null import RandomVectors
from .products import ReusedMatrix
from .registry import register

# A transformer's signed vectors come to oppose one another, and dense codes then cancel in contributions of any size.
ACTIVE_FROM_AN_ORIGIN = 2


@register("aligned-nmf", n_concepts=32)
@dataclass
class AlignedNMF(LinearReducer):
    """Minimise ‖X − Z W‖² + λ‖(X − Z W) Tᵀ‖² over Z ≥ 0, and over W ≥ 0 unless the activations are signed."""

    alignment: float = 10.0  # λ
    plain_sweeps: int = 30  # of ordinary NMF, to start from
    rounds: int = 12
    active: int | None = None  # at most so many concepts at one position

    needs_target = True

    def fit(self, rows: Tensor, context: Context) -> Self:
        """Plain NMF first, then codes and vectors by turns under the tie."""
        require_room(rows, self.n_concepts)
        rows = self.centred(rows, context)
        self.tie, signed = head_tie(rows, context, self.alignment), bool(rows.min() < 0)
        reused = ReusedMatrix(rows)
        codes, vectors = nndsvd(reused, self.n_concepts, context.seed)
        codes_t = codes.T.contiguous()
        for _ in range(self.plain_sweeps):
            if signed:
                vectors = _free_vectors(codes_t.T, rows)
            else:
                hals_sweep(vectors, reused.transposed_times(codes_t.T).T, codes_t @ codes_t.T)
            hals_sweep(codes_t, reused.times(vectors.T).T, vectors @ vectors.T)
        self.vectors = unit(vectors)
        for _ in range(self.rounds):
            codes = self._codes(rows)
            self.vectors = unit(_free_vectors(codes, rows) if signed else self._non_negative_vectors(codes, rows))
        return self

    def encode(self, rows: Tensor) -> Tensor:
        """The codes of least cost, tie included."""
        return self._codes(self.from_origin(rows))

    def state_dict(self) -> dict[str, Tensor]:
        """The vectors and the tie."""
        return super().state_dict() | {"tie": self.tie}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Undo `state_dict`."""
        super().load_state_dict(state)
        self.tie = state["tie"]

    def _codes(self, centred: Tensor) -> Tensor:
        active = self.active or (None if self.reach is None else ACTIVE_FROM_AN_ORIGIN)
        if active is None:
            return aligned_codes(centred, self.vectors, self.tie)
        through = weighted(self.vectors, self.tie)
        return _sparse_codes(centred @ through.T, self.vectors @ through.T, active)

    def _non_negative_vectors(self, codes: Tensor, rows: Tensor) -> Tensor:
        """ADMM. Each step solves G W M + ρ W = B, which is diagonal in the eigenvectors of G = ZᵀZ and of M."""
        lengths = codes.norm(dim=0).clamp(min=1e-20)
        codes = codes / lengths
        gains, concept_basis = torch.linalg.eigh(codes.T @ codes)
        _, strengths, tied = torch.linalg.svd(self.tie, full_matrices=False)
        penalty, products = 3.0, weighted(codes.T @ rows, self.tie)
        untied_factor = 1 / (gains[:, None] + penalty)
        tied_factor = 1 / (gains[:, None].clamp(min=0) * (1 + strengths**2) + penalty) - untied_factor
        state = self.vectors * lengths[:, None]
        for _ in range(40):
            rotated = concept_basis.T @ (products + penalty * state.abs())
            solved = concept_basis @ (untied_factor * rotated + (tied_factor * (rotated @ tied.T)) @ tied)
            state = solved + state.clamp(max=0)
        return state.clamp(min=0)


def _free_vectors(codes: Tensor, rows: Tensor) -> Tensor:
    """Plain least squares: with W unconstrained, M drops out."""
    return (torch.linalg.pinv((codes.T @ codes).double(), hermitian=True) @ (codes.T @ rows).double()).to(rows.dtype)


def _sparse_codes(products: Tensor, gram: Tensor, active: int) -> Tensor:
    """For each row, add the concept that lowers the cost most, then settle the chosen ones again."""
    codes, chosen, diagonal = torch.zeros_like(products), [], gram.diagonal().clamp(min=1e-20)
    slopes = products.clone()
    for _ in range(min(active, len(gram))):
        chosen.append((slopes / diagonal.sqrt()).argmax(1, keepdim=True))
        for concept in chosen * (1 if len(chosen) == 1 else 12):
            step = torch.maximum(slopes.gather(1, concept) / diagonal[concept], -codes.gather(1, concept))
            codes.scatter_add_(1, concept, step)
            slopes -= step * gram[concept[:, 0]]
    return codes.clamp(min=0)


@register()
@dataclass
class AlignedRandomVectors(AlignedNMF):
    """The null control for aligned concepts: the same encoding, with nothing learned."""

    def fit(self, rows: Tensor, context: Context) -> Self:
        """Only the tie is learned."""
        self.tie = head_tie(self.centred(rows, context), context, self.alignment)
        self.vectors = RandomVectors(self.n_concepts).fit(rows, context).vectors
        return self
