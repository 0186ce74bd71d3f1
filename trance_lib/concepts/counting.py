"""n_concepts="auto": the count is chosen on validation images."""

import warnings
from typing import TYPE_CHECKING

import numpy as np
import torch

from .._utils.progress import progress
from ..models.activations import Activations
from ..models.probabilities import total_variation
from ..reducers import ConstantMean, Context, FitWarning, Reducer
from .bottleneck import Bottleneck
from .origin import neutral_row

if TYPE_CHECKING:
    from ..methods import Method

COUNTS = (2, 4, 8, 16, 32, 64)
ENOUGH = {"logit": 0.9, "probabilities": 0.8, "activations": 0.5}  # of the best count's gain in each
MIN_IMAGES = 8


def choose_count(
    method: "Method", activations: Activations, target: int | None, versus: int | None, seed: int
) -> tuple[int, dict[str, np.ndarray]]:
    """The fewest concepts that get enough of every gain, and the curve behind that choice.

    A count's gain is the share of the constant mean's error that it removes: in the logit, in the predicted
    probabilities and in the activations. The logit alone would not do, since aligned concepts keep it with very few.
    """
    if len(activations) < MIN_IMAGES:
        raise ValueError(f"Too few images to choose n_concepts on: give {MIN_IMAGES} or more, or give a number.")
    order = np.random.default_rng(seed).permutation(len(activations))
    validation, train = activations[order[: len(order) // 4]], activations[order[len(order) // 4 :]]
    rows, image_of_row = method.sampler(train, seed)

    def errors(reducer: Reducer) -> np.ndarray:
        with torch.enable_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FitWarning)  # a poor candidate shows in the curve
            reducer.fit(rows, Context(image_of_row, seed, target, versus, train, neutral_row(train.model)))
        bottleneck = Bottleneck(reducer, target or 0, versus)
        parts, squared_errors = zip(*map(bottleneck.rebuild, validation.batches()))
        logits, activation_error = torch.cat(parts), float(torch.cat(squared_errors).sum().sqrt())
        misses = logits - validation.logits
        # With no target, each image's own top logit counts.
        top = validation.logits.argmax(1, keepdim=True)
        logit_error = (misses.gather(1, top) if target is None else bottleneck.score(misses)).abs().mean()
        return np.array(
            [float(logit_error), float(total_variation(validation.logits, logits).mean()), activation_error]
        )

    counts = np.array([count for count in COUNTS if count <= min(rows.shape)] or [1])
    remaining = np.array([errors(method.reducer(int(count))) for count in progress(counts, "Counts")])
    gains = 1 - remaining / errors(ConstantMean()).clip(min=1e-12)
    needed = np.array(list(ENOUGH.values())) * gains.max(0)
    shortfall = (needed - gains).clip(min=0).sum(1)
    return int(counts[shortfall.argmin()]), {"n_concepts": counts} | dict(zip(ENOUGH, gains.T))
