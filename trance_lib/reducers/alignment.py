"""The tie between concepts and prediction, which is this project's and in neither paper.

An error e in a row costs ‖e‖² + λ‖T e‖², where T holds the directions in which the head reads the likeliest classes.
`tie` is √λ·T throughout, so the cost is e M eᵀ with M = I + tieᵀ·tie.
"""

import torch
from torch import Tensor

from ..models.activations import to_rows
from ..models.probabilities import log_probabilities
from .algebra import non_negative_least_squares
from .base import Context

N_CLASSES = 10
LEAST_PROBABILITY = 0.25  # granted to the target and its rival, however seldom the network predicts them
GRADIENT_IMAGES = 8


def head_tie(rows: Tensor, context: Context, alignment: float) -> Tensor:
    """Each class's direction is weighted by the root of its mean probability; before λ, ‖X Tᵀ‖ = ‖X‖."""
    if not alignment >= 0:
        raise ValueError(f"alignment must be 0 or more, not {alignment}.")
    if context.target is None:
        raise ValueError("Aligned concepts are tied to one class's logit: give a target, or use method 'sparse'.")
    logits = context.activations.logits
    probability = log_probabilities(logits).exp().mean(0)[-logits.shape[1] :]
    asked = [context.target] if context.versus is None else [context.target, context.versus]
    probability[asked] = probability[asked].clamp(min=LEAST_PROBABILITY)
    classes = probability.argsort(descending=True, stable=True)[:N_CLASSES]
    directions = probability[classes].sqrt()[:, None] * _mean_gradients(context, classes)
    return directions * alignment**0.5 * rows.norm() / (rows @ directions.T).norm().clamp(min=1e-20)


def weighted(vectors: Tensor, tie: Tensor) -> Tensor:
    """vectors · M"""
    return vectors + vectors @ tie.T @ tie


def aligned_codes(rows: Tensor, vectors: Tensor, tie: Tensor) -> Tensor:
    """The codes z ≥ 0 of least cost."""
    through = weighted(vectors, tie)
    return non_negative_least_squares(rows @ through.T, vectors @ through.T)


@torch.enable_grad()
def _mean_gradients(context: Context, classes: Tensor) -> Tensor:
    """classes x channels. For a linear head these are its own rows."""
    everything = context.activations
    images = everything[:: max(1, len(everything) // GRADIENT_IMAGES)][:GRADIENT_IMAGES]
    maps = images.maps.clone().requires_grad_()
    logits = images.head(to_rows(maps)).mean(0)
    return torch.stack([torch.autograd.grad(logits[c], maps, retain_graph=True)[0].sum((0, 2, 3)) for c in classes])
