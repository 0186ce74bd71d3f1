"""Predictions as distributions. A single logit is read through a sigmoid, as two classes."""

import torch
from torch import Tensor
from torch.nn import functional as F


def outcome_logits(logits: Tensor) -> Tensor:
    """images x outcomes; a single logit gives no, then yes."""
    return F.pad(logits, (1, 0)) if logits.shape[-1] == 1 else logits


def log_probabilities(logits: Tensor) -> Tensor:
    """images x outcomes"""
    return outcome_logits(logits).log_softmax(-1)


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    """For each image: the logit of its label, minus the highest of the others."""
    logits = outcome_logits(logits).float()
    own = labels.to(logits.device)[:, None]
    return logits.gather(1, own)[:, 0] - logits.scatter(1, own, -torch.inf).amax(1)


def top_class(logits: Tensor) -> Tensor:
    """Each image's likeliest outcome."""
    return log_probabilities(logits).argmax(-1)


def kl_divergence(logits: Tensor, other: Tensor) -> Tensor:
    """KL(p‖q) for each image, with p from `logits` and q from `other`."""
    log_p = log_probabilities(logits)
    return (log_p.exp() * (log_p - log_probabilities(other))).sum(-1)


def total_variation(logits: Tensor, other: Tensor) -> Tensor:
    """½‖p − q‖₁ for each image."""
    return (log_probabilities(logits).exp() - log_probabilities(other).exp()).abs().sum(-1) / 2
