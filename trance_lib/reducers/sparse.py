"""Sparse concepts: each position holds only a few, which makes each concept one thing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from .algebra import unit
from .base import Context, LinearReducer, checked_active, require_rows, under_prefix
from .nmf import hals_sweep
from .registry import register

SEEDING_ROWS = 4096
FLOOR = 0.1  # of its plain amount: a row that stands out in no way still belongs to a concept
SWEEPS_IN_FITTING, SWEEPS_IN_ENCODING = 4, 24  # of least squares among a row's own concepts


@register("sparse", n_concepts=32)
@dataclass
class Sparse(LinearReducer):
    """Minimise ‖X − Z W‖² with Z ≥ 0 and at most `active` concepts in a row. W ≥ 0 unless the rows are signed.

    With one concept in a row, the clusters are those of the rows less their mean. A concept then peaks where a picture
    stands out, and not where it has most of what all positions share, which would make several concepts alike.
    """

    active: int | None = None  # by default 1, 3 or 4, growing with the number of concepts
    cluster_rounds: int = 4  # of spherical k-means, to start from
    rounds: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.active = checked_active(self.active, self.n_concepts)
        self.contrasts: dict[str, Tensor] = {}  # with one concept in a row: the mean, the clusters, and their gains

    def fit(self, rows: Tensor, context: Context) -> Self:
        """Start from clusters of directions; then find the codes and the vectors by turns."""
        require_rows(rows, self.n_concepts)
        rows, self.contrasts = self.centred(rows, context), {}
        if self.active != 1 or self.n_concepts == 1 or context.origin is not None:
            self.vectors = self._vectors(rows, context.seed)
            return self
        mean = rows.mean(0)
        clusters = self._vectors(rows - mean, context.seed)
        codes = _as_codes(*_pursue((rows - mean) @ clusters.T, clusters @ clusters.T, 1, 0), self.n_concepts)
        least_squares = codes.T @ rows / codes.square().sum(0).clamp(min=1e-30)[:, None]
        self.vectors = unit(least_squares)
        self.contrasts = {"mean": mean, "clusters": clusters, "gains": least_squares.norm(dim=1)}
        return self

    def encode(self, rows: Tensor) -> Tensor:
        """Greedily: the concept that lowers the error most, then the next."""
        products = self.from_origin(rows) @ self.vectors.T
        if not self.contrasts:
            return _as_codes(*_pursue(products, self.gram, self.active or 1, SWEEPS_IN_ENCODING), self.n_concepts)
        contrast, concepts = ((rows - self.contrasts["mean"]) @ self.contrasts["clusters"].T).max(1, keepdim=True)
        amounts = torch.maximum(contrast * self.contrasts["gains"][concepts], FLOOR * products.gather(1, concepts))
        return _as_codes(concepts, amounts.clamp(min=0), self.n_concepts)

    def state_dict(self) -> dict[str, Tensor]:
        """The vectors, and the clusters if there are any."""
        return super().state_dict() | {f"contrasts.{name}": value for name, value in self.contrasts.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Undo `state_dict`."""
        super().load_state_dict(state)
        self.contrasts = under_prefix("contrasts.", state)

    def _vectors(self, rows: Tensor, seed: int) -> Tensor:
        rounds = [1] * self.cluster_rounds + [self.active or 1] * self.rounds
        return sparse_vectors(rows, self.n_concepts, seed, rounds)

    @property
    def gram(self) -> Tensor:
        """W Wᵀ, kept because with many concepts it costs more than encoding a batch."""
        if getattr(self, "_gram_of", None) is not self.vectors:
            self._gram, self._gram_of = self.vectors @ self.vectors.T, self.vectors
        return self._gram


def sparse_vectors(rows: Tensor, count: int, seed: int, rounds: Sequence[int] = (1,) * 9) -> Tensor:
    """Unit vectors. Each round lets a row have so many concepts; with one it is a round of spherical k-means."""
    signed, vectors = bool(rows.min() < 0), _seeds(rows, count, seed)
    for active in rounds:
        concepts, amounts = _pursue(rows @ vectors.T, vectors @ vectors.T, active, SWEEPS_IN_FITTING)
        vectors = _better_vectors(vectors, rows, concepts, amounts, signed)
    return vectors


def _as_codes(concepts: Tensor, amounts: Tensor, count: int) -> Tensor:
    return amounts.new_zeros(len(amounts), count).scatter_add_(1, concepts, amounts)


def _seeds(rows: Tensor, count: int, seed: int) -> Tensor:
    """Directions of rows, each drawn in proportion to the squared length that those before it leave unexplained."""
    generator = torch.Generator().manual_seed(seed)
    sample = rows[torch.randperm(len(rows), generator=generator)[: max(SEEDING_ROWS, 4 * count)].to(rows.device)]
    squared_lengths = sample.square().sum(1)
    unexplained, seeds = squared_lengths, []
    for size in (len(group) for group in torch.arange(count).chunk(32)):  # a few at a time, for speed
        drawn = torch.multinomial(unexplained.cpu() + 1e-30, size, generator=generator)
        seeds.append(unit(sample[drawn.to(rows.device)]))
        explained = (sample @ seeds[-1].T).amax(1).clamp(min=0).square()
        unexplained = torch.minimum(unexplained, squared_lengths - explained).clamp(min=0)
    return torch.cat(seeds)


def _pursue(products: Tensor, gram: Tensor, active: int, sweeps: int) -> tuple[Tensor, Tensor]:
    """Each row's concepts and their amounts, both rows x active, from X Wᵀ and W Wᵀ of unit vectors."""
    amounts, concepts = products.max(1, keepdim=True)
    amounts = amounts.clamp(min=0)
    for _ in range(1, active):
        slopes = products - F.embedding_bag(concepts, gram, per_sample_weights=amounts, mode="sum")
        slope, concept = slopes.scatter_(1, concepts, -torch.inf).max(1, keepdim=True)
        concepts, amounts = torch.cat([concepts, concept], 1), torch.cat([amounts, slope.clamp(min=0)], 1)
        amounts = _settled(amounts, products.gather(1, concepts), gram[concepts[:, :, None], concepts[:, None]], sweeps)
    return concepts, amounts


def _settled(amounts: Tensor, products: Tensor, grams: Tensor, sweeps: int) -> Tensor:
    """Non-negative least squares among each row's own concepts, one amount at a time."""
    amounts, products, grams = amounts.T.contiguous(), products.T.contiguous(), grams.permute(1, 2, 0).contiguous()
    for _ in range(sweeps):
        for amount, product, overlaps in zip(amounts, products, grams):
            amount.add_(product - (overlaps * amounts).sum(0)).clamp_(min=0)
    return amounts.T.contiguous()


def _better_vectors(vectors: Tensor, rows: Tensor, concepts: Tensor, amounts: Tensor, signed: bool) -> Tensor:
    """One sweep of least squares for these codes. Zᵀ X and Zᵀ Z are summed over the non-zero codes alone."""
    count, active = len(vectors), concepts.shape[1]
    by_concept, uses = concepts.flatten().argsort(stable=True), concepts.flatten().bincount(minlength=count)
    starts, row_of_use, weights = uses.cumsum(0) - uses, by_concept // active, amounts.flatten()[by_concept]
    products = F.embedding_bag(row_of_use, rows, starts, mode="sum", per_sample_weights=weights)
    pairs = (concepts[:, :, None] * count + concepts[:, None]).flatten()
    gram = rows.new_zeros(count**2).index_put_((pairs,), (amounts[:, :, None] * amounts[:, None]).flatten(), True)
    updated = vectors.clone()
    hals_sweep(updated, products, gram.view(count, count), least=-torch.inf if signed else 0)
    return unit(updated)
