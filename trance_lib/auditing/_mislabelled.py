"""Images that are probably mislabelled: two judges that were not told their label agree on another."""

import numpy as np

FOLDS, MOST_DIMENSIONS = 5, 64
NEIGHBOURS, AGREEING = 10, 0.8
CONSISTENT = 0.7  # a class whose images are recognised less often has no look to depart from
MOST_CANDIDATES, MOST_COMPARED = 5000, 20_000


def mislabelled(features: np.ndarray, labels: np.ndarray, seed: int) -> list[tuple[int, int]]:
    """Each such image with the class that it looks like, the surest first.

    A cross-validated linear discriminant must give that class, and so must most of the image's nearest neighbours.
    """
    classes, own = np.unique(labels, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(labels))
    points, folds = _reduced(features, order[:MOST_COMPARED], len(classes)), np.empty(len(labels), int)
    folds[order[np.argsort(own[order], kind="stable")]] = np.arange(len(labels)) % FOLDS
    guesses, margins = np.empty(len(labels), int), np.empty(len(labels))
    for fold in range(FOLDS):
        scores = _discriminant(points[folds != fold], own[folds != fold], len(classes), points[folds == fold])
        guesses[folds == fold] = scores.argmax(1)
        margins[folds == fold] = scores.max(1) - scores[np.arange(len(scores)), own[folds == fold]]
    sizes = np.bincount(own)
    is_consistent = np.bincount(own, guesses == own) / sizes >= CONSISTENT
    doubtful = np.flatnonzero((guesses != own) & is_consistent[own])
    # The classes take turns, so that a large one does not fill every neighbourhood.
    turns = np.empty(len(labels), int)
    turns[order[np.argsort(own[order], kind="stable")]] = np.concatenate(list(map(np.arange, sizes)))
    compared = np.flatnonzero(turns < min(4 * sizes.min() + 40, max(MOST_COMPARED // len(classes), 2 * NEIGHBOURS)))
    found = []
    for image in doubtful[np.argsort(-margins[doubtful])][:MOST_CANDIDATES].tolist():
        count = min(NEIGHBOURS, sizes[guesses[image]] // 2)
        likeness = np.where(compared == image, -np.inf, points[compared] @ points[image])
        if np.mean(own[compared[np.argpartition(-likeness, count)[:count]]] == guesses[image]) >= AGREEING:
            found.append((image, int(classes[guesses[image]])))
    return found


def _reduced(features: np.ndarray, sample: np.ndarray, n_classes: int) -> np.ndarray:
    """Principal components, of length 1. Few images support only a few."""
    mean = features[sample].mean(0)
    centred, count = features[sample] - mean, max(min(MOST_DIMENSIONS, len(sample) // 10), 2 * n_classes)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, -count:]
    points = features @ axes - mean @ axes
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(min=1e-12)


def _discriminant(points: np.ndarray, labels: np.ndarray, n_classes: int, asked: np.ndarray) -> np.ndarray:
    """asked x classes. All classes are taken to be as likely, so that a rare one is not explained away."""
    means = np.zeros((n_classes, points.shape[1]))
    np.add.at(means, labels, points)
    means /= np.bincount(labels, minlength=n_classes).clip(min=1)[:, None]
    covariance = np.atleast_2d(np.cov((points - means[labels]).T))
    weights = np.linalg.solve(covariance + (covariance.diagonal().mean() + 1e-12) * np.eye(len(covariance)), means.T)
    return asked @ weights - (means * weights.T).sum(1) / 2
