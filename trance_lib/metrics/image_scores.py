"""The scores that compare the network with its reconstruction, image by image. A new one is one function here."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..models.probabilities import kl_divergence, top_class, total_variation


class Comparison(NamedTuple):
    """A batch of images, as they are and as the concepts rebuild them."""

    maps: Tensor
    logits: Tensor
    rebuilt_logits: Tensor
    squared_error: Tensor  # of each image's rebuilt activations


class ImageScore(NamedTuple):
    """One number an image, or a row of them; and what to make of their mean over the images."""

    by_image: Callable[[Comparison], Tensor]
    finish: Callable[[np.ndarray], float]


SCORES: dict[str, ImageScore] = {}

ByImage = Callable[[Comparison], Tensor]


def score(finish: Callable[[np.ndarray], float] = float) -> Callable[[ByImage], ByImage]:
    """Make a function an entry of `evaluate` and a column of every table of concept methods, under its own name."""

    def registered(by_image: ByImage) -> ByImage:
        SCORES[by_image.__name__] = ImageScore(by_image, finish)
        return by_image

    return registered


@score(finish=lambda mean: max(float(mean), 0.0))  # rounding can leave it just below zero
def kl(batch: Comparison) -> Tensor:
    """The KL divergence of the predictions."""
    return kl_divergence(batch.logits, batch.rebuilt_logits)


@score()
def agreement(batch: Comparison) -> Tensor:
    """Whether the top class is kept."""
    return top_class(batch.logits) == top_class(batch.rebuilt_logits)


@score()
def logit_error(batch: Comparison) -> Tensor:
    """The mean absolute error over all logits."""
    return (batch.logits - batch.rebuilt_logits).abs().mean(1)


@score()
def probability_error(batch: Comparison) -> Tensor:
    """½‖p − q‖₁"""
    return total_variation(batch.logits, batch.rebuilt_logits)


@score(finish=lambda means: float(means[0] / max(means[1], 1e-60)) ** 0.5)
def activation_error(batch: Comparison) -> Tensor:
    """The length of the error, relative to that of the activations."""
    return torch.stack([batch.squared_error, batch.maps.square().sum((1, 2, 3))], dim=1)
