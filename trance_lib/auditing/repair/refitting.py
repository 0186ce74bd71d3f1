"""The arithmetic of a new last layer: how suspects shift its input, and weights that ignore those shifts.

features  images x width: the input of the last layer
presence  images x suspects, with 1 where an image carries a suspect
shifts    suspects x width: what each suspect adds to the features
"""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..detect.statistics import within_classes

# These were set by hand on planted sets.
MIN_VARIATION = 2.0  # the sum of squares of a suspect's presence within classes that a regression needs
MAX_LOGIT_SCALE = 8.0
SAME_SHIFT_COSINE = 0.9
RIDGE = 2.0  # times each channel's variance. A few hundred images give a poor covariance of hundreds of channels.


class Head(NamedTuple):
    """A last layer, with a row for each outcome."""

    weight: np.ndarray
    bias: np.ndarray

    @classmethod
    def of(cls, layer: Any) -> Self:
        """From a linear layer. A single logit becomes two, of which the first is always zero."""
        weight = layer.weight.detach().flatten(1).cpu().numpy().copy()
        bias = np.zeros(len(weight), np.float32) if layer.bias is None else layer.bias.detach().cpu().numpy().copy()
        if len(weight) == 1:
            return cls(np.vstack([0 * weight, weight]), np.hstack([0 * bias, bias]))
        return cls(weight, bias)

    @torch.no_grad()
    def copy_into(self, layer: Any) -> None:
        for parameter, values in (layer.weight, self.weight), (layer.bias, self.bias):
            if parameter is not None:
                rows = values if len(parameter) > 1 else values[1:] - values[:1]
                parameter.copy_(torch.from_numpy(rows).reshape(parameter.shape))

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weight.T + self.bias

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.logits(features).argmax(1)


def varies_within_classes(presence: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each suspect: whether there is anything to regress on."""
    return np.square(within_classes(presence, labels)).sum(0) >= MIN_VARIATION


def estimate_shifts(
    features: np.ndarray, presence: np.ndarray, labels: np.ndarray, pasted: list[np.ndarray | None]
) -> np.ndarray:
    """Combine a regression within classes with the shifts that were measured by pasting each suspect.

    The regression is unbiased, but noisy when few images lack a suspect. Pasting is precise, but may catch only part
    of it. So the pasted direction is taken, plus the regression's remainder, shrunk by its noise.
    """
    varies = varies_within_classes(presence, labels)
    scale = channel_scale(features)
    design = within_classes(presence[:, varies], labels)
    centred = within_classes(features, labels) / scale
    inverse = np.linalg.pinv(design.T @ design, rcond=1e-3, hermitian=True)
    regressed = inverse @ design.T @ centred
    noise_variances = inverse.diagonal() * np.square(centred - design @ regressed).sum(1).mean()

    shifts = np.stack([np.zeros_like(scale) if shift is None else shift / scale for shift in pasted])
    for suspect, estimate, noise in zip(np.flatnonzero(varies), regressed, noise_variances):
        if not shifts[suspect].any():
            shifts[suspect] = estimate
            continue
        along = shifts[suspect] * (estimate @ shifts[suspect]) / (shifts[suspect] @ shifts[suspect])
        remainder = estimate - along
        shifts[suspect] = along + remainder * max(0, 1 - noise / max(remainder @ remainder, 1e-20))
    return shifts * scale


def class_balancing_weights(labels: np.ndarray) -> np.ndarray:
    """Weights that sum to 1, and give each class as much."""
    weights = 1 / np.bincount(labels)[labels]
    return weights / weights.sum()


def project_out(head: Head, plain: np.ndarray, labels: np.ndarray, removed: np.ndarray, kept: np.ndarray) -> Head:
    """The nearest head that ignores the `removed` shifts, and responds to the `kept` shifts as it did before.

    `plain` are features without the suspects. Distance is measured within classes, because across classes any other
    shortcut would be a good substitute. The rows of classes without images do not change.
    """
    classes = np.unique(labels)
    centred = within_classes(plain, labels).astype(float)
    moments = centred.T @ centred / len(centred) + RIDGE * np.diag(np.square(channel_scale(plain)))
    absent_rows = np.delete(head.weight, classes, axis=0).astype(float)  # They stand in for those classes' images.
    moments += np.square(plain).sum(1).mean() * absent_rows.T @ absent_rows / max(np.square(absent_rows).sum(), 1e-30)

    shifts = np.vstack([removed, kept])
    filters = np.linalg.solve(moments, shifts.T)
    lengths = np.sqrt(np.einsum("sw,ws->s", shifts, filters).clip(min=1e-30))
    cosines = shifts @ filters / np.outer(lengths, lengths)
    # A kept shift that repeats a removed one cannot be kept.
    is_distinct = np.abs(cosines[: len(removed), len(removed) :]).max(0) < SAME_SHIFT_COSINE
    used = np.concatenate([np.ones(len(removed), bool), is_distinct])
    inverse = np.linalg.pinv(cosines[np.ix_(used, used)], 0.01, hermitian=True)
    # Each filter now gives 1 for its own shift, and 0 for the others.
    filters = (filters[:, used] / lengths[used]) @ inverse / lengths[used]
    weight = head.weight.copy()
    weight[classes] -= head.weight[classes] @ removed.T @ filters.T[: len(removed)]
    return Head(weight, head.bias)


def calibrated(head: Head, like: Head, features: np.ndarray, labels: np.ndarray, has_bias: bool) -> Head:
    """Scale and offset a head, until it predicts each class as often as `like` does, and as confidently."""
    from scipy.optimize import brentq, minimize
    from scipy.special import logsumexp, softmax

    weights = class_balancing_weights(labels)
    classes = np.unique(labels)
    features = features.astype(float)
    before = softmax(like.logits(features), 1)
    logits = head.logits(features)
    prior = weights @ before
    to_outcomes = np.eye(len(head.bias))[classes]
    first_guess = (weights @ features @ (like.weight - head.weight).T)[classes]

    def offsets(scale: float) -> np.ndarray:
        def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
            shifted = scale * logits + values @ to_outcomes
            excess = weights @ softmax(shifted, 1) - prior
            return weights @ logsumexp(shifted, 1) - prior[classes] @ values, excess[classes]

        if not has_bias:
            return np.zeros(len(head.bias))
        return minimize(loss_and_gradient, scale * first_guess, jac=True, method="L-BFGS-B").x @ to_outcomes

    def lost_confidence(scale: float) -> float:
        """One point may be lost, because a saturated model's confidence hardly changes with the scale."""
        after = softmax(scale * logits + offsets(scale), 1)
        return float(weights @ (before.max(1) - after.max(1))) - 0.01

    scale = 1.0
    may_scale = len(classes) == len(head.bias)  # The rows of classes without images must not change.
    if may_scale and lost_confidence(1) > 0:
        scale = MAX_LOGIT_SCALE
        if lost_confidence(MAX_LOGIT_SCALE) <= 0:
            scale = brentq(lost_confidence, 1, MAX_LOGIT_SCALE, xtol=0.01)
    return Head((scale * head.weight).astype(np.float32), (scale * head.bias + offsets(scale)).astype(np.float32))


@torch.enable_grad()
def fit_probe(
    head: Head, features: np.ndarray, labels: np.ndarray, weights: np.ndarray, penalty: float, has_bias: bool
) -> Head:
    """Logistic regression on standardised features. The L2 `penalty` is added to the summed loss.

    If every class has images, it starts from zero. Otherwise it corrects `head`, and the other rows do not change.
    """
    classes = np.unique(labels)
    start = Head(0 * head.weight, 0 * head.bias) if len(classes) == len(head.bias) else head
    centre = features.mean(0) if has_bias else np.zeros_like(features[0])
    scale = channel_scale(features)
    points = _tensor((features - centre) / scale)
    start_logits = _tensor(start.logits(features))
    shares = _tensor(weights / weights.sum())
    to_outcomes = _tensor(np.eye(len(head.bias))[classes])
    weight = torch.zeros(len(classes), len(centre), requires_grad=True)
    bias = torch.zeros(len(classes), requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=100, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        logits = start_logits + F.linear(points, weight, bias if has_bias else None) @ to_outcomes
        value = F.cross_entropy(logits, torch.from_numpy(labels), reduction="none") @ shares
        value = value + penalty / (2 * len(points)) * weight.square().sum()
        value.backward()
        return value

    optimiser.step(loss)
    weight_change = (to_outcomes.T @ weight).detach().numpy() / scale
    bias_change = (bias @ to_outcomes).detach().numpy() - weight_change @ centre
    return Head(start.weight + weight_change, start.bias + bias_change)


def _tensor(values: np.ndarray) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def channel_scale(features: np.ndarray) -> np.ndarray:
    """Each channel's standard deviation, with a floor so that a nearly constant channel is not magnified."""
    return features.std(0) + 0.1 * features.std(0).mean() + 1e-12
