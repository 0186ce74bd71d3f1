"""Each concept's share of one image's score.

codes  1 x positions x concepts
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import torch
from numpy.polynomial.legendre import leggauss
from torch import Tensor

from ..models.activations import BATCH_SIZE, Activations
from ..reducers import FitWarning
from .shapley import coalitions, shapley_values

if TYPE_CHECKING:
    from .bottleneck import Bottleneck

PATH_STEPS = (32, 64, 128, 256)
# Each point runs a whole block forwards and backwards. The path that starts beside the leading concepts bends less.
TRANSFORMER_NODES = 6, 2
LEADING_CONCEPTS = 3  # of a transformer; each more doubles the runs of that block
ROWS_AT_ONCE = 2048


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
