"""Sparse coding. Each position holds only a few concepts, so that each concept shows one thing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from .algebra import group_starts, hals_sweep, unit
from .base import Context, LinearReducer, checked_active, require_rows, under_prefix
from .registry import register

N_SEEDING_ROWS = 4096
N_SEEDING_ROUNDS = 32  # With more concepts than this, several are seeded at once, for speed.
MIN_CODE_SHARE = 0.1  # of a row's projection on its concept, so that a row near the mean still has a concept
# Sweeps of coordinate descent over the concepts that a row has chosen.
SWEEPS_IN_FITTING = 4
SWEEPS_IN_ENCODING = 24

SAVED_SETTINGS = ("n_concepts", "active", "cluster_rounds", "rounds")


@register("sparse", n_concepts=32, saved_name="Sparse", saved_settings=SAVED_SETTINGS)
@dataclass
class Sparse(LinearReducer):
    """Minimise ‖X − Z W‖² with Z ≥ 0 and at most `active` concepts in a row. W ≥ 0 unless some rows are negative.

    With one concept in a row, the rows are clustered after their mean is subtracted. A concept then peaks where a
    picture is unusual. Without that step it would follow what all positions share, and the concepts would be alike.
    """

    active: int | None = None  # by default 1 for up to 16 concepts, 3 for up to 64, and 4 for more
    cluster_rounds: int = 4  # of spherical k-means, to start from
    rounds: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.active = checked_active(self.active, self.n_concepts)
        self.contrasts: dict[str, Tensor] = {}  # with one concept in a row: "mean", "clusters" and "gains"

    def fit(self, rows: Tensor, context: Context) -> Self:
        require_rows(rows, self.n_concepts)
        rows = self.fit_origin(rows, context)
        active_by_round = [1] * self.cluster_rounds + [self.active or 1] * self.rounds
        if self.active != 1 or self.n_concepts == 1 or context.origin is not None:
            self.vectors = sparse_vectors(rows, self.n_concepts, context.seed, active_by_round)
            self.contrasts = {}
            return self
        mean = rows.mean(0)
        clusters = sparse_vectors(rows - mean, self.n_concepts, context.seed, active_by_round)
        amounts, concepts = ((rows - mean) @ clusters.T).max(1, keepdim=True)
        codes = _dense_codes(concepts, amounts.clamp(min=0), self.n_concepts)
        least_squares = codes.T @ rows / codes.square().sum(0).clamp(min=1e-30)[:, None]
        self.vectors = unit(least_squares)
        self.contrasts = {"mean": mean, "clusters": clusters, "gains": least_squares.norm(dim=1)}
        return self

    def encode(self, rows: Tensor) -> Tensor:
        products = self.centred(rows) @ self.vectors.T
        if not self.contrasts:
            concepts, amounts = _matching_pursuit(products, self._gram(), self.active or 1, SWEEPS_IN_ENCODING)
            return _dense_codes(concepts, amounts, self.n_concepts)
        contrast, concepts = ((rows - self.contrasts["mean"]) @ self.contrasts["clusters"].T).max(1, keepdim=True)
        min_amounts = MIN_CODE_SHARE * products.gather(1, concepts)
        amounts = torch.maximum(contrast * self.contrasts["gains"][concepts], min_amounts)
        return _dense_codes(concepts, amounts.clamp(min=0), self.n_concepts)

    def state_dict(self) -> dict[str, Tensor]:
        return super().state_dict() | {f"contrasts.{name}": value for name, value in self.contrasts.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        super().load_state_dict(state)
        self.contrasts = under_prefix("contrasts.", state)

    def _gram(self) -> Tensor:
        """W Wᵀ. It is cached, because with many concepts it costs more than encoding a batch."""
        if getattr(self, "_cached_vectors", None) is not self.vectors:
            self._cached_gram = self.vectors @ self.vectors.T
            self._cached_vectors = self.vectors
        return self._cached_gram


def sparse_vectors(rows: Tensor, count: int, seed: int, active_by_round: Sequence[int] = (1,) * 9) -> Tensor:
    """Learn `count` unit vectors. A round with one active concept in each row is a round of spherical k-means."""
    is_signed = bool(rows.min() < 0)
    vectors = _initial_vectors(rows, count, seed)
    for active in active_by_round:
        concepts, amounts = _matching_pursuit(rows @ vectors.T, vectors @ vectors.T, active, SWEEPS_IN_FITTING)
        vectors = _updated_vectors(vectors, rows, concepts, amounts, is_signed)
    return vectors


def _dense_codes(concepts: Tensor, amounts: Tensor, n_concepts: int) -> Tensor:
    return amounts.new_zeros(len(amounts), n_concepts).scatter_add_(1, concepts, amounts)


def _initial_vectors(rows: Tensor, count: int, seed: int) -> Tensor:
    """As in k-means++, each row is drawn in proportion to the squared length that earlier vectors do not explain."""
    generator = torch.Generator().manual_seed(seed)
    chosen = torch.randperm(len(rows), generator=generator)[: max(N_SEEDING_ROWS, 4 * count)]
    sample = rows[chosen.to(rows.device)]
    squared_lengths = sample.square().sum(1)
    unexplained = squared_lengths
    vectors = []
    for group in torch.arange(count).chunk(N_SEEDING_ROUNDS):
        drawn = torch.multinomial(unexplained.cpu() + 1e-30, len(group), generator=generator)
        vectors.append(unit(sample[drawn.to(rows.device)]))
        explained = (sample @ vectors[-1].T).amax(1).clamp(min=0).square()
        unexplained = torch.minimum(unexplained, squared_lengths - explained).clamp(min=0)
    return torch.cat(vectors)


def _matching_pursuit(products: Tensor, gram: Tensor, active: int, sweeps: int) -> tuple[Tensor, Tensor]:
    """Each row's concepts and their amounts, both rows x active, given X Wᵀ and W Wᵀ for unit vectors W."""
    amounts, concepts = products.max(1, keepdim=True)
    amounts = amounts.clamp(min=0)
    for _ in range(1, active):
        correlations = products - F.embedding_bag(concepts, gram, per_sample_weights=amounts, mode="sum")
        amount, concept = correlations.scatter_(1, concepts, -torch.inf).max(1, keepdim=True)
        concepts = torch.cat([concepts, concept], 1)
        amounts = torch.cat([amounts, amount.clamp(min=0)], 1)
        grams = gram[concepts[:, :, None], concepts[:, None]]  # rows x chosen x chosen
        amounts = _refitted_amounts(amounts, products.gather(1, concepts), grams, sweeps)
    return concepts, amounts


def _refitted_amounts(amounts: Tensor, products: Tensor, grams: Tensor, sweeps: int) -> Tensor:
    """Non-negative least squares over each row's chosen concepts, by coordinate descent."""
    # With the rows last, each step reads contiguous memory.
    amounts = amounts.T.contiguous()
    products = products.T.contiguous()
    grams = grams.permute(1, 2, 0).contiguous()
    coordinates = list(zip(amounts, products, grams))
    for _ in range(sweeps):
        for amount, product, overlaps in coordinates:
            amount.add_(product - (overlaps * amounts).sum(0)).clamp_(min=0)
    return amounts.T.contiguous()


def _updated_vectors(vectors: Tensor, rows: Tensor, concepts: Tensor, amounts: Tensor, is_signed: bool) -> Tensor:
    """One sweep of least squares for these codes. Zᵀ X and Zᵀ Z are summed over the non-zero codes only."""
    count = len(vectors)
    by_concept = concepts.flatten().argsort(stable=True)
    products = F.embedding_bag(
        by_concept // concepts.shape[1],  # the row of each non-zero code
        rows,
        group_starts(concepts.flatten(), count),
        mode="sum",
        per_sample_weights=amounts.flatten()[by_concept],
    )
    pairs = (concepts[:, :, None] * count + concepts[:, None]).flatten()
    pair_products = (amounts[:, :, None] * amounts[:, None]).flatten()
    gram = rows.new_zeros(count**2).index_put_((pairs,), pair_products, accumulate=True)
    updated = vectors.clone()
    hals_sweep(updated, products, gram.view(count, count), lower_bound=-torch.inf if is_signed else 0)
    return unit(updated)
