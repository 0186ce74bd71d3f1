"""The repair by a penalised logistic regression, which `Audit.repair` no longer uses: it lost rare classes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..auditing.refitting import Head, _spread
from ..auditing.suspects import within_classes

PENALTY = 600.0  # on the squared standardised weights, beside the summed loss of the images
DOUBT = 10  # images: a scale that rests on so few is taken halfway back to 1


class Effects(NamedTuple):
    """What each suspect does to the features: x becomes scale · x + shift, which on its carriers adds its move.

    A strong one, such as a heavy compression, also fades what the network sees of the class.
    """

    moves: np.ndarray
    scales: np.ndarray
    shifts: np.ndarray

    @classmethod
    def none(cls, width: int) -> "Effects":
        """Of no suspect at all."""
        return cls(*np.zeros((3, 0, width), np.float32))

    @classmethod
    def of(cls, moves: np.ndarray, features: np.ndarray, presence: np.ndarray, labels: np.ndarray) -> "Effects":
        """A scale is how much less a channel varies among carriers than among other images, within classes.

        More is not believed: a few images that are wrongly taken for carriers would give that too.
        """
        scales, shifts, floor = [], [], 0.1 * within_classes(features, labels).std(0).mean() + 1e-12
        for move, carried in zip(moves, presence.T > 0):
            with_it, without = (
                within_classes(features[own], labels[own]).std(0) + floor for own in (carried, ~carried)
            )
            fewest = min(carried.sum(), (~carried).sum())
            scales.append(np.minimum(with_it / without, 1) ** (fewest / (fewest + DOUBT)))
            marked_mean = features[carried].mean(0)
            shifts.append(marked_mean - scales[-1] * (marked_mean - move))
        return cls(moves, np.stack(scales), np.stack(shifts))

    def removed(self, features: np.ndarray, presence: np.ndarray) -> np.ndarray:
        """The features as they would be without the suspects."""
        plain = features.copy()
        for scale, shift, carried in zip(self.scales, self.shifts, presence.T > 0):
            plain[carried] = (plain[carried] - shift) / scale
        return plain


def refit(
    head: Head, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, effects: Effects, has_bias: bool = True
) -> Head:
    """A last layer for these features, which have no suspects left in them, that takes no notice of the effects."""
    if len(np.unique(labels)) < len(head.weight):
        return _projected_out(head, features, np.unique(labels), effects.moves, has_bias)
    return _logistic(features, labels, weights, effects, has_bias)


@torch.enable_grad()
def _logistic(features: np.ndarray, labels: np.ndarray, weights: np.ndarray, effects: Effects, has_bias: bool) -> Head:
    """Logistic regression on every image as it is given, and once more with each suspect put in."""
    centre, spread = features.mean(0) * has_bias, _spread(features)
    points, scales = _tensor((features - centre) / spread), _tensor(np.vstack([np.ones_like(centre), effects.scales]))
    shifts = _tensor(np.vstack([0 * centre, effects.shifts + (effects.scales - 1) * centre]) / spread)
    targets, shares = torch.from_numpy(labels), _tensor(weights / len(weights))
    weight = torch.zeros(labels.max() + 1, features.shape[1], requires_grad=True)
    bias = torch.zeros(len(weight), requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=100, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        logits = points @ (scales[:, :, None] * weight.T) + F.linear(shifts, weight, bias * has_bias)[:, None]
        errors = logits.logsumexp(2) - logits[:, torch.arange(len(targets)), targets]
        value = errors.mean(0) @ shares + PENALTY / (2 * len(points)) * weight.square().sum()
        value.backward()
        return value

    optimiser.step(loss)
    unscaled = weight.detach().numpy() / spread
    return Head(unscaled, bias.detach().numpy() - unscaled @ centre)


def _projected_out(head: Head, features: np.ndarray, classes: np.ndarray, moves: np.ndarray, has_bias: bool) -> Head:
    """For a model with classes that have no images. These images cannot teach it to tell those apart again.

    So the other classes' rows stay, and the audited ones change just enough for the moves to leave their logits alone,
    in the way that least disturbs them elsewhere: on these images, and along each other class's own row, which stands
    in for its images.
    """
    centre = features.mean(0, dtype=float) * has_bias
    moments = (features - centre).T @ (features - centre) / len(features)
    others, size = np.delete(head.weight, classes, axis=0).astype(float), np.square(features).sum(1).mean() + 1e-12
    moments += size * others.T @ others / max(np.square(others).sum(), 1e-30)
    # In each channel's own scale, so that one which only the suspect wakes is the first to be switched off.
    ridge = 0.01 * (moments.diagonal() + 0.001 * moments.diagonal().mean() + 1e-12)
    readers = np.linalg.solve(moments + np.diag(ridge), moves.T)
    change = -head.weight[classes] @ moves.T @ np.linalg.pinv(moves @ readers, rcond=1e-3, hermitian=True) @ readers.T
    weight, bias = head.weight.copy(), head.bias.copy()
    weight[classes] += change
    bias[classes] -= change @ centre
    return Head(weight, bias)


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)
