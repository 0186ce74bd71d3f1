"""NMF that preserves the prediction, both in fitting and in encoding a new image."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..utils.torch_state import decomposed, off_mps
from .algebra import ReusedMatrix, hals_sweep, nndsvd, unit
from .alignment import aligned_codes, head_tie, times_metric
from .base import Context, LinearReducer, require_rank
from .null import RandomVectors
from .registry import register

# A transformer's signed vectors tend to oppose one another, so dense codes would give huge contributions that cancel.
MAX_ACTIVE_WITH_ORIGIN = 2
SPARSE_CODING_SWEEPS = 12
ADMM_STEPS = 40
ADMM_PENALTY = 3.0  # ρ

SAVED_SETTINGS = ("n_concepts", "alignment", "plain_sweeps", "rounds", "active")


@register("aligned-nmf", n_concepts=32, saved_name="AlignedNMF", saved_settings=SAVED_SETTINGS)
@dataclass
class AlignedNMF(LinearReducer):
    """Minimise ‖X − Z W‖² + λ‖(X − Z W) Tᵀ‖² over Z ≥ 0, and over W ≥ 0 unless some activations are negative."""

    alignment: float = 10.0  # λ
    plain_sweeps: int = 30  # of ordinary NMF, to start from
    rounds: int = 12
    active: int | None = None  # the most concepts at one position

    needs_target = True

    def fit(self, rows: Tensor, context: Context) -> Self:
        """Start from ordinary NMF, then alternate between codes and vectors under the aligned cost."""
        require_rank(rows, self.n_concepts)
        rows = self.fit_origin(rows, context)
        self.tie = head_tie(rows, context, self.alignment)
        is_signed = bool(rows.min() < 0)
        self.vectors = unit(self._plain_vectors(rows, is_signed, context.seed))
        for _ in range(self.rounds):
            codes = self._codes(rows)
            vectors = _unconstrained_vectors(codes, rows) if is_signed else self._non_negative_vectors(codes, rows)
            self.vectors = unit(vectors)
        return self

    def encode(self, rows: Tensor) -> Tensor:
        """The codes with the lowest aligned cost."""
        return self._codes(self.centred(rows))

    def state_dict(self) -> dict[str, Tensor]:
        return super().state_dict() | {"tie": self.tie}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        super().load_state_dict(state)
        self.tie = state["tie"]

    def _plain_vectors(self, rows: Tensor, is_signed: bool, seed: int) -> Tensor:
        matrix = ReusedMatrix(rows)
        codes, vectors = nndsvd(matrix, self.n_concepts, seed)
        codes_t = codes.T.contiguous()
        for _ in range(self.plain_sweeps):
            if is_signed:
                vectors = _unconstrained_vectors(codes_t.T, rows)
            else:
                hals_sweep(vectors, matrix.transposed_times(codes_t.T).T, codes_t @ codes_t.T)
            hals_sweep(codes_t, matrix.times(vectors.T).T, vectors @ vectors.T)
        return vectors

    def _codes(self, centred_rows: Tensor) -> Tensor:
        active = self.active
        if not active and self.max_length is not None:
            active = MAX_ACTIVE_WITH_ORIGIN
        if not active:
            return aligned_codes(centred_rows, self.vectors, self.tie)
        weighted_vectors = times_metric(self.vectors, self.tie)
        return _sparse_codes(centred_rows @ weighted_vectors.T, self.vectors @ weighted_vectors.T, active)

    def _non_negative_vectors(self, codes: Tensor, rows: Tensor) -> Tensor:
        """ADMM. Each step solves G W M + ρ W = B, which is diagonal in the eigenvectors of G = ZᵀZ and of M."""
        lengths = codes.norm(dim=0).clamp(min=1e-20)
        codes = codes / lengths
        eigenvalues, concept_basis = decomposed(torch.linalg.eigh, codes.T @ codes)
        _, singular_values, tie_basis = decomposed(torch.linalg.svd, self.tie, full_matrices=False)
        products = times_metric(codes.T @ rows, self.tie)
        plain_factor = 1 / (eigenvalues[:, None] + ADMM_PENALTY)
        tie_factor = 1 / (eigenvalues[:, None].clamp(min=0) * (1 + singular_values**2) + ADMM_PENALTY) - plain_factor
        state = self.vectors * lengths[:, None]
        for _ in range(ADMM_STEPS):
            rotated = concept_basis.T @ (products + ADMM_PENALTY * state.abs())
            solved = concept_basis @ (plain_factor * rotated + (tie_factor * (rotated @ tie_basis.T)) @ tie_basis)
            state = solved + state.clamp(max=0)
        return state.clamp(min=0)


@register(saved_name="AlignedRandomVectors", saved_settings=SAVED_SETTINGS)
@dataclass
class AlignedRandomVectors(AlignedNMF):
    """The null control for aligned concepts: the same encoding, with random vectors."""

    def fit(self, rows: Tensor, context: Context) -> Self:
        self.tie = head_tie(self.fit_origin(rows, context), context, self.alignment)
        self.vectors = RandomVectors(self.n_concepts).fit(rows, context).vectors
        return self


def _unconstrained_vectors(codes: Tensor, rows: Tensor) -> Tensor:
    """Ordinary least squares. When W is unconstrained, M has no effect on the solution."""
    inverse = torch.linalg.pinv(off_mps(codes.T @ codes).double(), hermitian=True)
    return (inverse @ off_mps(codes.T @ rows).double()).to(rows.dtype).to(rows.device)


def _sparse_codes(products: Tensor, gram: Tensor, active: int) -> Tensor:
    """For each row, add the concept that lowers the cost most, and refit the chosen ones by coordinate descent."""
    codes = torch.zeros_like(products)
    diagonal = gram.diagonal().clamp(min=1e-20)
    correlations = products.clone()  # of the residual with each concept
    chosen = []
    for _ in range(min(active, len(gram))):
        chosen.append((correlations / diagonal.sqrt()).argmax(1, keepdim=True))
        n_sweeps = 1 if len(chosen) == 1 else SPARSE_CODING_SWEEPS
        for _ in range(n_sweeps):
            for concept in chosen:
                step = torch.maximum(correlations.gather(1, concept) / diagonal[concept], -codes.gather(1, concept))
                codes.scatter_add_(1, concept, step)
                correlations -= step * gram[concept[:, 0]]
    return codes.clamp(min=0)
