"""Prototypes and criticisms (Eq. 4; Kim, Khanna and Koyejo, 2016). `kernel` is the n x n matrix k(xᵢ, xⱼ)."""

from collections.abc import Sequence

import numpy as np


def rbf_kernel(points: np.ndarray, gamma: float | None = None) -> np.ndarray:
    """exp(−γ‖x − y‖²); by default γ is one over the median squared distance."""
    from scipy.spatial.distance import pdist, squareform

    distances = pdist(points, "sqeuclidean")
    if gamma is None:
        gamma = 1 / float(np.median(distances[distances > 0])) if distances.any() else 1.0
    return np.exp(-gamma * squareform(distances))


def objective(kernel: np.ndarray, chosen: Sequence[int]) -> float:
    """J_b of Eq. 4: the mean of the kernel, less the squared discrepancy between all points and the chosen."""
    return float(2 * kernel[:, chosen].mean() - kernel[np.ix_(chosen, chosen)].mean())


def select_prototypes(kernel: np.ndarray, count: int) -> list[int]:
    """Add, one at a time, the point that raises J_b most."""
    chosen: list[int] = []
    for _ in range(min(count, len(kernel))):
        gain = 2 * kernel.mean(0) - (2 * kernel[chosen].sum(0) + kernel.diagonal()) / (len(chosen) + 1)
        gain[chosen] = -np.inf
        chosen.append(int(gain.argmax()))
    return chosen


def witness(kernel: np.ndarray, prototypes: Sequence[int]) -> np.ndarray:
    """Positive where the prototypes are too sparse for the data, negative where they are too dense."""
    return kernel.mean(0) - kernel[list(prototypes)].mean(0)


def select_criticisms(kernel: np.ndarray, prototypes: Sequence[int], count: int) -> list[int]:
    """The points of largest absolute witness, kept apart by the log-determinant of their own kernel."""
    chosen: list[int] = []
    for _ in range(min(count, len(kernel) - len(prototypes))):
        # Adding a point multiplies the determinant by this Schur complement.
        explained = (kernel[chosen] * (np.linalg.pinv(kernel[np.ix_(chosen, chosen)]) @ kernel[chosen])).sum(0)
        gain = np.abs(witness(kernel, prototypes)) + np.log(np.maximum(kernel.diagonal() - explained, 1e-12))
        gain[[*prototypes, *chosen]] = -np.inf
        chosen.append(int(gain.argmax()))
    return chosen
