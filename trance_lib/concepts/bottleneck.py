"""The network with concepts in the place of its activations.

codes  images x positions x concepts
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..models.activations import BATCH_SIZE, Activations
from ..reducers import LinearReducer, Reducer
from .shares import Shares, split_score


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
