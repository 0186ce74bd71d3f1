"""TraNCE's scores (Eqs. 7 and 8), each from 0 to 1.

reference  the network's logit for the target, one an image
predicted  the same through the concepts
Images lie along the last axis; any axes before it are scored separately.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

SEGMENT = 8
ORDERINGS = 32
MIN_IMAGES = 20
RESAMPLES = 400

Score = Callable[[np.ndarray, np.ndarray], np.ndarray]


def fidelity(reference: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Eq. 8 is a relative error; the paper's tables report one minus it."""
    error = np.abs(reference - predicted).sum(-1) / np.maximum(np.abs(reference).sum(-1), 1e-30)
    return np.clip(1 - error, 0, 1)


def coherence(reference: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Eq. 7 by Welch's method, averaged over frequencies and, since images have no order, over seeded orderings."""
    reference, predicted = np.broadcast_arrays(np.asarray(reference, float), np.asarray(predicted, float))
    n = reference.shape[-1]
    require_enough(n)
    # Sorted first, so that the order in which the images came does not matter at all.
    ascending = np.lexsort((predicted, reference))
    orderings = np.random.default_rng(0).permuted(np.tile(np.arange(n), (ORDERINGS, 1)), axis=1)
    own, other = (_spectra(np.take_along_axis(f, ascending, -1)[..., orderings]) for f in (reference, predicted))
    cross = np.abs((own.conj() * other).sum(-2)) ** 2
    powers = (np.abs(own) ** 2).sum(-2) * (np.abs(other) ** 2).sum(-2)
    estimate = np.minimum(cross / np.maximum(powers, 1e-300), 1).mean((-2, -1))
    return estimate * (_varies(reference) & _varies(predicted))


def faith(reference: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The mean of Fidelity and Coherence."""
    return (fidelity(reference, predicted) + coherence(reference, predicted)) / 2


def uncentred_coherence(reference: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Another reading of Eq. 7, which leaves the means in: the squared cosine. The paper's own figures fit it."""
    powers = np.square(reference).sum(-1) * np.square(predicted).sum(-1)
    return np.square((reference * predicted).sum(-1)) / np.maximum(powers, 1e-300)


def r2(reference: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The share of the logit's variance that is explained; negative when its mean would do better."""
    return 1 - np.square(reference - predicted).mean(-1) / np.maximum(reference.var(-1), 1e-30)


@cache
def chance_coherence(n_images: int) -> float:
    """The Coherence of two unrelated series of that length."""
    noise = np.random.default_rng(0).standard_normal((2, max(2, 10_000 // n_images), n_images))
    return float(coherence(*noise).mean())


def resampled(score: Score, reference: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """The score on bootstrap samples of the images. `predicted` may have a row for each seed: those are averaged.

    Sets of equal size get the same samples, so differences between methods are paired.
    """
    reference, predicted = np.asarray(reference), np.atleast_2d(predicted)
    draws = np.random.default_rng(0).integers(len(reference), size=(RESAMPLES, len(reference)))
    chunks = np.array_split(draws, min(RESAMPLES, len(reference)))
    return np.concatenate([score(reference[chunk], predicted[:, chunk]).mean(0) for chunk in chunks])


def with_intervals(reference: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Fidelity, Coherence and Faith, then the ends of their 95% intervals, and R²."""
    reference, predicted = np.asarray(reference), np.atleast_2d(predicted)
    scores = {score.__name__: float(score(reference, predicted).mean()) for score in (fidelity, coherence, faith, r2)}
    samples = {score.__name__: resampled(score, reference, predicted) for score in (fidelity, coherence)}
    samples["faith"] = (samples["fidelity"] + samples["coherence"]) / 2
    for name, values in samples.items():
        scores[f"{name}_low"], scores[f"{name}_high"] = np.quantile(values, [0.025, 0.975]).tolist()
    return scores


def require_enough(n_images: int) -> None:
    """Refuse too few images for Coherence."""
    if n_images < MIN_IMAGES:
        raise ValueError(f"Too few images for Coherence: {n_images}, where it needs {MIN_IMAGES}. Hold out more.")


def _spectra(series: np.ndarray) -> np.ndarray:
    """... x segments x frequencies, of half-overlapping segments, each centred and under a Hann window."""
    segments = np.lib.stride_tricks.sliding_window_view(series, SEGMENT, axis=-1)[..., :: SEGMENT // 2, :]
    return np.fft.rfft((segments - segments.mean(-1, keepdims=True)) * np.hanning(SEGMENT + 1)[:-1])


def _varies(logits: np.ndarray) -> np.ndarray:
    """Coherence ignores scale, so float32's rounding of a constant would count as a signal."""
    return logits.std(-1) > 1e-6 * np.abs(logits).max(-1)
