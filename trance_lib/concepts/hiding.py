"""The test of a trace on pixels: each part is painted out, and so is the same shape in other places."""

from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from ..images.inpainting import MAX_OVERLAP, inpaint
from ..models import SplitModel
from .trace import Node, as_outcomes

N_CONTROLS = 19  # A part that is no different from other places beats them all once in twenty times.
MAX_PLACES_TRIED = 400
MIN_MARGIN_CHANGE = 0.05  # A smaller change moves the odds by under about 5%, and counts as none.

CONFIRMED = "confirmed"
LIKE_ELSEWHERE = "like other places"
NOT_CONFIRMED = "not confirmed"
NOT_TESTED = "not tested"


class HiddenPart(NamedTuple):
    """The network's output when one part is painted out of the image. A change is one of the margin."""

    region: np.ndarray  # height x width, over the network's input
    picture: Image.Image
    answer: int  # the predicted outcome
    change: float
    expected_sign: int  # Hiding a part should move the margin against the part's effect.
    control_changes: np.ndarray  # empty if there is no room for the controls
    control_answers: np.ndarray

    @property
    def n_controls_as_strong(self) -> int:
        return int(np.sum(self.expected_sign * (self.control_changes - self.change) >= 0))

    @property
    def result(self) -> str:
        if self.expected_sign * self.change < MIN_MARGIN_CHANGE:
            return NOT_CONFIRMED
        if not len(self.control_changes):
            return NOT_TESTED
        return LIKE_ELSEWHERE if self.n_controls_as_strong else CONFIRMED


@torch.no_grad()
def hide_parts(
    model: SplitModel, inputs: Tensor, parts: list[Node], outcomes: tuple[int, int], margin: float
) -> list[HiddenPart]:
    """`parts` has the largest effect first. A part's controls avoid it and the larger parts, which do matter."""
    target, versus = outcomes
    generator = np.random.default_rng(0)
    to_avoid = np.zeros(inputs.shape[1:], bool)
    hidden = []
    for part in parts:
        place = F.interpolate(torch.from_numpy(part.place)[None, None], inputs.shape[1:], mode="bilinear")[0, 0]
        region = (place >= place.max() / 2).numpy()
        to_avoid |= region
        masks = torch.from_numpy(np.stack([region, *shifted_regions(region, to_avoid, generator)]))[:, None].float()
        edited = inpaint(inputs.expand(len(masks), -1, -1, -1), masks)
        logits = as_outcomes(model.in_batches(model.logits, edited, exact=True)).cpu().numpy()
        changes = logits[:, target] - logits[:, versus] - margin
        answers = logits.argmax(1)
        hidden.append(
            HiddenPart(
                region=region,
                picture=model.preprocess.picture(edited[0]),
                answer=int(answers[0]),
                change=float(changes[0]),
                expected_sign=-1 if part.effect > 0 else 1,
                control_changes=changes[1:],
                control_answers=answers[1:],
            )
        )
    return hidden


def shifted_regions(region: np.ndarray, to_avoid: np.ndarray, generator: np.random.Generator) -> list[np.ndarray]:
    """`N_CONTROLS` random shifts of the region, or none if too few fit. A shift wraps around the picture's edges."""
    found = []
    for shift in generator.integers(region.shape, size=(MAX_PLACES_TRIED, 2)):
        shifted = np.roll(region, shift, (0, 1))
        if (shifted & to_avoid).sum() <= MAX_OVERLAP * region.sum():
            found.append(shifted)
        if len(found) == N_CONTROLS:
            return found
    return []
