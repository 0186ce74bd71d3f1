"""Images that are probably mislabelled, judged from the features that the model's last layer reads."""

import warnings

import numpy as np
import pandas as pd

from ..detect.statistics import MAX_P_VALUE, N_FOLDS

# These two bound the time and the memory.
MAX_FITTED = 20_000  # images, for one regression or one clustering
MAX_PROBABILITIES = 100_000_000  # images x classes

# docs/independence.md says what these were set on.
MIN_REGRESSION_KAPPA = 0.3  # Below it, the regression has learnt too little to judge a label.
MIN_CONFIDENT_SHARE = 0.25  # of the regression's mistakes; wrong labels alone give a half
MIN_CLUSTER_KAPPA = 0.1
MIN_MARGIN = 0.5  # 0 lies midway between two clusters' centres, and 1 at a centre.
MAX_AMBIGUOUS_SHARE = 0.14  # of images with a smaller margin; one cloud that is cut in two gives 0.2 to 0.3

Doubts = list[tuple[int, int]]  # an image, and the class that it looks like


def mislabelled(features: np.ndarray, labels: np.ndarray, seed: int) -> Doubts:
    """The most certain come first.

    A regression on the labels judges them. If too many are wrong for it to learn from, clusters judge them instead.
    """
    from sklearn.preprocessing import normalize

    classes, labels = np.unique(labels, return_inverse=True)
    if not can_judge_labels(len(labels), len(classes)):
        return []
    points = normalize(features - features.mean(0), copy=False)
    probabilities = _out_of_sample_probabilities(points, labels, seed)
    if significant_kappa(labels, probabilities.argmax(1)) >= MIN_REGRESSION_KAPPA:
        doubts = _by_confident_learning(probabilities, labels)
    else:
        doubts = _by_clusters(points, labels, seed)
    return [(image, int(classes[guess])) for image, guess in doubts]


def can_judge_labels(n_images: int, n_classes: int) -> bool:
    """Whether the probabilities of every image for every class fit in memory."""
    return n_images * n_classes <= MAX_PROBABILITIES


def significant_kappa(labels: np.ndarray, guesses: np.ndarray) -> float:
    """Cohen's kappa, or 0 if chance could have given the guesses."""
    from scipy.stats.contingency import chi2_contingency, crosstab
    from sklearn.metrics import cohen_kappa_score

    if chi2_contingency(crosstab(labels, guesses).count).pvalue > MAX_P_VALUE:
        return 0.0
    return float(cohen_kappa_score(labels, guesses))


def _by_confident_learning(probabilities: np.ndarray, labels: np.ndarray) -> Doubts:
    """cleanlab's method (Northcutt et al., 2021), if many of the regression's mistakes are confident.

    Where classes overlap, an image can look like another class and be rightly labelled. Those mistakes lie near the
    boundary, whereas a wrong label is as far from it as any image.
    """
    from cleanlab.filter import find_label_issues

    guesses = probabilities.argmax(1)
    confidence = pd.Series(probabilities.max(1))
    is_confident = confidence >= confidence.groupby(guesses).transform("median")
    is_mistake = guesses != labels
    if is_confident[is_mistake].sum() < MIN_CONFIDENT_SHARE * is_mistake.sum():
        return []
    doubted = find_label_issues(
        labels, probabilities, filter_by="confident_learning", return_indices_ranked_by="self_confidence", n_jobs=1
    )
    return [(image, guesses[image]) for image in doubted.tolist()]


def _by_clusters(points: np.ndarray, labels: np.ndarray, seed: int) -> Doubts:
    """The images that lie deep in another class's cluster, if the clusters are far apart and go with the labels."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics import confusion_matrix

    clusters, margins = _clusters(points, labels, seed)
    if (margins < MIN_MARGIN).mean() > MAX_AMBIGUOUS_SHARE:
        return []
    guesses = linear_sum_assignment(confusion_matrix(clusters, labels), maximize=True)[1][clusters]
    if significant_kappa(labels, guesses) < MIN_CLUSTER_KAPPA:
        return []
    doubted = np.flatnonzero((guesses != labels) & (margins >= MIN_MARGIN))
    return [(image, guesses[image]) for image in doubted[np.argsort(-margins[doubted])].tolist()]


def _clusters(points: np.ndarray, labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each image's cluster, and its margin over the second nearest. k-means starts from the classes' means."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.metrics import euclidean_distances

    means = np.stack([points[labels == label].mean(0) for label in range(labels.max() + 1)])
    fitted = np.random.default_rng(seed).permutation(len(points))[:MAX_FITTED]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        centres = KMeans(len(means), init=means, n_init=1).fit(points[fitted]).cluster_centers_
    distances = euclidean_distances(points, centres, squared=True)
    nearest_two = distances.argpartition(1)[:, :2]
    leads = np.diff(np.take_along_axis(distances, nearest_two, 1))[:, 0]
    gaps = euclidean_distances(centres, squared=True)[tuple(nearest_two.T)]
    return nearest_two[:, 0], leads / gaps.clip(min=1e-12)


def _out_of_sample_probabilities(points: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """images x classes, from logistic regressions that did not see the image."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold

    n_classes = labels.max() + 1
    probabilities = np.empty((len(labels), n_classes), np.float32)
    generator = np.random.default_rng(seed)
    for others, fold in StratifiedKFold(N_FOLDS, shuffle=True, random_state=seed).split(points, labels):
        others = generator.permutation(others)
        fitted = np.concatenate([others[labels[others] == c][: MAX_FITTED // n_classes] for c in range(n_classes)])
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression = LogisticRegression(C=10).fit(points[fitted], labels[fitted])
        probabilities[fold] = regression.predict_proba(points[fold])
    return probabilities
