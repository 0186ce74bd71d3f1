"""Sparse concepts: each position holds only a few, which makes each concept one thing."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from .algebra import unit
from .base import Context, LinearReducer, checked_active, require_rows
from .nmf import hals_sweep
from .registry import register

SEEDING_ROWS = 4096
SWEEPS_IN_FITTING, SWEEPS_IN_ENCODING = 4, 24  # of least squares among a row's own concepts


@register("sparse", n_concepts=32)
@dataclass
class Sparse(LinearReducer):
    """Minimise ‖X − Z W‖² with Z ≥ 0 and at most `active` concepts in a row. W ≥ 0 unless the rows are signed."""

    active: int | None = None  # by default 1, 3 or 4, growing with the number of concepts
    cluster_rounds: int = 4  # of spherical k-means, to start from
    rounds: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.active = checked_active(self.active, self.n_concepts)

    def fit(self, rows: Tensor, context: Context) -> Self:
        """Start from clusters of directions; then find the codes and the vectors by turns."""
        require_rows(rows, self.n_concepts)
        rows = self.centred(rows, context)
        signed = bool(rows.min() < 0)
        vectors = _seeds(rows, self.n_concepts, context.seed)
        for active in [1] * self.cluster_rounds + [self.active or 1] * self.rounds:
            concepts, amounts = _pursue(rows @ vectors.T, vectors @ vectors.T, active, SWEEPS_IN_FITTING)
            vectors = _better_vectors(vectors, rows, concepts, amounts, signed)
        self.vectors = vectors
        return self

    def encode(self, rows: Tensor) -> Tensor:
        """Greedily: the concept that lowers the error most, then the next."""
        products = self.from_origin(rows) @ self.vectors.T
        concepts, amounts = _pursue(products, self.gram, self.active or 1, SWEEPS_IN_ENCODING)
        return torch.zeros_like(products).scatter_add_(1, concepts, amounts)

    @property
    def gram(self) -> Tensor:
        """W Wᵀ, kept because with many concepts it costs more than encoding a batch."""
        if getattr(self, "_gram_of", None) is not self.vectors:
            self._gram, self._gram_of = self.vectors @ self.vectors.T, self.vectors
        return self._gram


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
