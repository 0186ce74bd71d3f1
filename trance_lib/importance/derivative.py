"""ICE's and TraNCE's importance: the derivative along a concept times its mean strength."""

from torch import Tensor

from .inputs import ImportanceInputs


def derivative(evidence: ImportanceInputs) -> dict[str, Tensor]:
    """ζ times the mean similarity."""
    # The absolute value matters only for PCA, whose codes average to zero.
    return {"importance": evidence.summary.weights * evidence.summary.similarity.abs().mean(0)}
