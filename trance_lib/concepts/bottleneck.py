"""The network with concepts in the place of its activations, and each concept's share of its score.

codes  images x positions x concepts
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from math import comb
from typing import NamedTuple

import torch
from numpy.polynomial.legendre import leggauss
from torch import Tensor

from ..models.activations import BATCH_SIZE, Activations
from ..reducers import FitWarning, LinearReducer, Reducer

PATH_STEPS = (32, 64, 128, 256)
# Each point runs a whole block forwards and backwards. The path that starts beside the leading concepts bends less.
TRANSFORMER_NODES = 6, 2
LEADING_CONCEPTS = 3  # of a transformer; each more doubles the runs of that block
ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Bottleneck:
    """A fitted reducer, and the logit that it is asked about."""

    reducer: Reducer
    target: int
    versus: int | None = None

    def score(self, logits: Tensor) -> Tensor:
        """What is explained: the target's logit, less the rival's if there is one."""
        return logits[..., self.target] - (0 if self.versus is None else logits[..., self.versus])

    def is_linear(self, activations: Activations) -> bool:
        """Whether the score is an affine function of the maps' means."""
        return decodes_linearly(self.reducer) and activations.model.head_is_linear

    def encode(self, activations: Activations) -> Tensor:
        """images x positions x concepts"""
        return encode(self.reducer, activations)

    def logits(self, activations: Activations, codes: Tensor) -> Tensor:
        """The logits through the codes. Several versions of all the images' codes may follow one another."""
        if self.is_linear(activations):  # pooling commutes with everything after it
            return activations.model.head(self.reducer.decode(codes.mean(1))[:, :, None, None])
        return activations.head(self.reducer.decode(codes.flatten(0, 1)))

    @torch.no_grad()
    def predict(self, activations: Activations, codes: Tensor) -> Tensor:
        """`logits` for any number of images, a batch at a time."""
        return torch.cat(list(map(self.logits, activations.batches(), codes.split(BATCH_SIZE))))

    @torch.no_grad()
    def rebuild(self, batch: Activations) -> tuple[Tensor, Tensor]:
        """The logits through the concepts, and each image's squared error in the rebuilt activations."""
        rebuilt = self.reducer.decode(self.reducer.encode(batch.rows))
        return batch.head(rebuilt), (rebuilt - batch.rows).square().reshape(len(batch), -1).sum(1)

    @torch.no_grad()
    def without(self, activations: Activations, codes: Tensor, concepts: list[int]) -> Tensor:
        """The logits once these concepts are taken out of the real activations. All else stays, the residual too."""
        codes = codes.flatten(0, 1)
        kept = codes.clone()
        kept[:, concepts] = 0
        return activations.head(activations.rows + (self.reducer.decode(kept) - self.reducer.decode(codes)))

    @torch.enable_grad()
    def gradients(self, activations: Activations, codes: Tensor) -> Tensor:
        """The derivative of the score by each code at each position (Definition 2)."""
        codes = codes.detach().clone().requires_grad_()
        return torch.autograd.grad(self.score(self.logits(activations, codes)).sum(), codes)[0]

    def contributions(self, image: Activations, codes: Tensor) -> tuple[Tensor, Tensor, float]:
        """The first three of `shares`."""
        return self.shares(image, codes)[:3]

    def shares(self, image: Activations, codes: Tensor) -> Shares:
        """Split one image's score among the concepts."""
        return split_score(self, image, codes)

    @torch.enable_grad()
    def evidence(self, image: Activations, codes: Tensor, vectors: Tensor, origin: Tensor | None) -> Tensor:
        """One image's real score, position by position, divided among the concepts that are there.

        A position's part is its gradient times its activation, and is divided by the squared codes. Under a linear
        head the parts add up to the score less the head's bias, whatever the concepts fail to rebuild.
        """
        rows = image.rows.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(self.score(image.head(rows)).sum(), rows)
        parts = (gradient * (image.rows - (0 if origin is None else origin))).sum(1)
        presence = (codes[0] * vectors.norm(dim=1)).square()
        return parts @ (presence / presence.sum(1, keepdim=True).clamp(min=1e-30))

    def concept_vectors(self, rows: Tensor) -> Tensor:
        """concepts x channels"""
        return concept_vectors(self.reducer, rows)


def decodes_linearly(reducer: Reducer) -> bool:
    """Whether decoding is known to be one matrix product."""
    return getattr(type(reducer), "decode", None) is LinearReducer.decode


@torch.no_grad()
def encode(reducer: Reducer, activations: Activations) -> Tensor:
    """images x positions x concepts"""
    return torch.cat([reducer.encode(batch.rows).unflatten(0, (len(batch), -1)) for batch in activations.batches()])


@torch.no_grad()
def concept_vectors(reducer: Reducer, rows: Tensor) -> Tensor:
    """concepts x channels: the decoder's Jacobian, averaged over the codes of up to 128 evenly spaced rows."""
    if decodes_linearly(reducer):
        return reducer.vectors  # type: ignore[attr-defined]
    sample = reducer.encode(rows[torch.linspace(0, len(rows) - 1, min(128, len(rows))).long()])
    step = 0.01 * float(sample.abs().max()) or 1.0
    start = reducer.decode(sample)
    nudges = step * torch.eye(sample.shape[1], device=sample.device)
    return torch.stack([(reducer.decode(sample + nudge) - start).mean(0) for nudge in nudges]) / step


class Shares(NamedTuple):
    """baseline + contributions.sum() + gap is the score through the concepts."""

    contributions: Tensor
    weights: Tensor
    baseline: float  # the score with no concept present
    gap: float  # what the path integral could not give to any concept; 0 once it is within 0.5%


@torch.no_grad()
def split_score(bottleneck: Bottleneck, image: Activations, codes: Tensor) -> Shares:
    """Split one image's score among the concepts.

    The derivative is averaged along the straight path from zero to the codes, so that the contributions
    add up to the change in the score. Under a linear decoder and head it is the same all along.

    In a transformer the strongest concepts stand in for one another, and on one path whichever gets there first
    takes all. So those get their Shapley values, without the rest and with it, and the rest take the path twice,
    without them and with them. The mean of the two still adds up to the change in the score.
    """
    leading = _leading(bottleneck, image, codes)
    rest = codes.index_fill(2, leading, 0)
    alone, with_rest = (worths(bottleneck, image, codes, leading, beside) for beside in (0 * rest, rest))
    baseline, reached = float(alone[0]), float(with_rest[-1])
    for slopes in _finer_slopes(bottleneck, image, codes - rest, rest):
        contributions = (slopes * rest[0].cpu()).sum(0)
        contributions[leading.cpu()] = (shapley_values(alone) + shapley_values(with_rest)) / 2
        gap, size = reached - baseline - float(contributions.sum()), float(contributions.abs().sum())
        if abs(gap) <= 0.005 * size + 1e-5 * abs(baseline):
            # That little is the quadrature's rounding, and must not pass for reconstruction error.
            contributions, gap = contributions + gap * contributions.abs() / max(size, 1e-30), 0.0
            break
    if abs(gap) > 0.05 * size:
        missed = f"The path integral misses the logit by {gap:.3g} in one image"
        warnings.warn(f"{missed}: its explanation shows that much as a gap, given to no concept.", FitWarning, 5)
    similarity = codes[0].mean(0).cpu()
    weights = torch.where(similarity != 0, contributions / similarity, slopes.sum(0))
    return Shares(contributions, weights, baseline, gap)


@torch.no_grad()
def worths(bottleneck: Bottleneck, image: Activations, codes: Tensor, concepts: Tensor, beside: Tensor) -> Tensor:
    """The score with each of the `coalitions` of these concepts, when the codes `beside` are there too."""
    present = codes.new_zeros(2 ** len(concepts), 1, codes.shape[2])
    present[:, 0, concepts] = coalitions(len(concepts)).to(codes)
    logits = [bottleneck.logits(image, beside + some * codes) for some in present.split(BATCH_SIZE)]
    return bottleneck.score(torch.cat(logits)).cpu().double()


def _has_attention(bottleneck: Bottleneck, image: Activations) -> bool:
    return image.model.has_tokens and not bottleneck.is_linear(image)


def _leading(bottleneck: Bottleneck, image: Activations, codes: Tensor) -> Tensor:
    """The concepts that are switched on and off rather than turned up."""
    strength = codes[0].abs().sum(0)
    count = min(LEADING_CONCEPTS, int(strength.count_nonzero())) if _has_attention(bottleneck, image) else 0
    return strength.topk(count).indices


def _finer_slopes(bottleneck: Bottleneck, image: Activations, leading: Tensor, rest: Tensor) -> Iterator[Tensor]:
    """The mean derivative as the codes of the rest are turned up, from more points each time."""
    nothing = 0 * rest
    if _has_attention(bottleneck, image):
        alone, with_leading = (
            _mean_slopes(bottleneck, image, start, rest, *_turning_evenly(bottleneck, start, rest, count))
            for start, count in zip((nothing, leading), TRANSFORMER_NODES)
        )
        yield (alone + with_leading) / 2
        return
    for count in (1,) if bottleneck.is_linear(image) else PATH_STEPS:
        points = (torch.arange(count)[:, None].to(rest) + 0.5) / count
        yield _mean_slopes(bottleneck, image, nothing, rest, points, torch.full_like(points, 1 / count))


def _turning_evenly(bottleneck: Bottleneck, start: Tensor, step: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Layer norm sees a token's direction alone, and a token that ends ten times as long as it began would have
    turned within the first tenth of its path. So each token goes at the pace at which it turns evenly."""
    nodes, widths = (torch.tensor(part).to(step)[:, None] for part in leggauss(count))
    turned = (nodes + 1) / 2
    first, last = (bottleneck.reducer.decode(codes[0]).std(1) for codes in (start, start + step))
    growth = torch.where((first > 0) & (last > 0), last / first, 1)
    scale = turned + (1 - turned) * growth
    return turned / scale, widths / 2 * growth / scale**2


def _mean_slopes(
    bottleneck: Bottleneck, image: Activations, start: Tensor, step: Tensor, points: Tensor, widths: Tensor
) -> Tensor:
    """positions x concepts, on the processor, since not every device has float64.

    The points on the path and their widths are points x positions, or points x 1.
    """
    at_once = max(1, min(ROWS_AT_ONCE // step.shape[1], 32 if image.model.head_is_linear else 4))
    total = torch.zeros_like(step[0])
    for some_points, their_widths in zip(points.split(at_once), widths.split(at_once)):
        total += (bottleneck.gradients(image, start + some_points[..., None] * step) * their_widths[..., None]).sum(0)
    return total.cpu().double()


def coalitions(players: int) -> Tensor:
    """2ⁿ x players, true where a player takes part. The first has none of them, and the last has all."""
    return (torch.arange(2**players)[:, None] >> torch.arange(players)) % 2 == 1


def shapley_values(worths: Tensor) -> Tensor:
    """One value a player, from the worth of each of the `coalitions`."""
    players = len(worths).bit_length() - 1
    members = coalitions(players)
    chance_of_size = worths.new_tensor([1 / (players * comb(players - 1, size)) for size in range(players)])
    values = worths.new_zeros(players)
    for player, inside in enumerate(members.T):
        values[player] = chance_of_size[members[~inside].sum(1)] @ (worths[inside] - worths[~inside])
    return values
