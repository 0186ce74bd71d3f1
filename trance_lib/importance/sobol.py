"""CRAFT's and FACE's importance: the total Sobol index, computed for each image and then averaged.

Each concept is scaled by a uniform random factor. Its index is the share of the logit's variance that involves it.
"""

import torch
from torch import Tensor

from ..concepts.bottleneck import Bottleneck
from ..models.activations import Activations
from ..utils.progress import progress
from .base import ImportanceInputs

MAX_SAMPLED_IMAGES = 8  # Each takes designs · (concepts + 1) runs of the head.


def sobol(inputs: ImportanceInputs) -> dict[str, Tensor]:
    """The indices are exact if decoder and head are linear. Otherwise they are estimated on the first few images."""
    bottleneck = inputs.bottleneck
    images = inputs.activations[:MAX_SAMPLED_IMAGES]
    if bottleneck.is_linear(images):
        contributions = inputs.summary.weights * inputs.summary.similarity
        return {"importance": exact_indices(contributions).mean(0)}
    codes = bottleneck.encode(images)
    indices = [
        sampled_indices(bottleneck, images[i], codes[i], seed=inputs.seed + i)
        for i in progress(range(len(images)), "Sobol indices")
    ]
    return {"importance": torch.stack(indices).mean(0)}


def exact_indices(contributions: Tensor) -> Tensor:
    """The logit is Σ mᵢcᵢ plus a constant, so concept i's share of its variance is cᵢ²/Σc²."""
    return contributions.square() / contributions.square().sum(-1, keepdim=True).clamp(min=1e-30)


def halton_indices(contributions: Tensor, designs: int = 32) -> Tensor:
    """The estimate of `exact_indices` in the code of CRAFT and FACE: Jansen's formula on unscrambled Halton points.

    The first few Halton points barely vary in the later dimensions, so this estimate favours the first concepts.
    """
    from scipy.stats import qmc

    points = qmc.Halton(2 * contributions.shape[-1], scramble=False).random(designs)
    first, second = torch.from_numpy(points).to(contributions).chunk(2, dim=1)
    variance = (contributions @ first.T).var(-1, keepdim=True)
    return contributions.square() * (first - second).square().mean(0) / (2 * variance).clamp(min=1e-30)


@torch.no_grad()
def sampled_indices(
    bottleneck: Bottleneck, image: Activations, codes: Tensor, designs: int = 32, seed: int = 0
) -> Tensor:
    """Jansen's estimator for one image's codes (positions x concepts), on scrambled Sobol points."""
    n_concepts = codes.shape[-1]
    engine = torch.quasirandom.SobolEngine(2 * n_concepts, scramble=True, seed=seed)
    first, second = engine.draw(designs).chunk(2, dim=1)
    # Entry i is the first design, with the factors of concept i taken from the second.
    mixed = torch.where(torch.eye(n_concepts, dtype=torch.bool)[:, None], second, first)
    masks = torch.cat([first, *mixed]).to(codes)
    logits = image.model.in_batches(lambda batch: bottleneck.logits(image, batch[:, None] * codes), masks, exact=True)
    scores = bottleneck.score(logits).view(n_concepts + 1, designs)
    return (scores[1:] - scores[0]).square().mean(1) / (2 * scores.var()).clamp(min=1e-30)
