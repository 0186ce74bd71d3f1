"""Attributes of whole pictures: the ways in which images vary within their classes, as DINOv2 sees them.

A shortcut that some images of each class break, such as the place or a person's sex, is one of these.
"""

import warnings
from collections.abc import Iterator

import numpy as np
import torch

from ...utils.progress import progress
from ..scan import ScanResult
from ..suspects import Suspect, suspect_of
from .detectors import N_SHARPENINGS, whole_picture_detectors
from .layers import EMBEDDING, embeddings
from .scanning import add_measured_concepts
from .statistics import otsu_threshold, within_classes

# These two were set on the training and validation images of Waterbirds and CelebA. 8 and 64 components did worse.
N_COMPONENTS = 16
RIDGE = 2.0  # on the covariance of the standardised embeddings
MAX_FITTED_IMAGES = 4096  # Their embeddings take 12 MB.
IMAGES_PER_COMPONENT = 10  # the usual rule of thumb for a factor analysis


def attribute_suspects(scan: ScanResult, device: torch.device, seed: int) -> list[Suspect]:
    """Add the attributes to the scan. Each is a suspect of one class. Raises OSError if DINOv2 cannot be loaded."""
    fitted = scan.shuffled(scan.searched, seed)[:MAX_FITTED_IMAGES]
    labels = scan.labels[fitted]
    points = embeddings(map(scan.thumbnail, progress(fitted.tolist(), "Attributes")), device).astype(float)
    directions, classes = attribute_directions(points, labels, seed)
    detectors = whole_picture_detectors(EMBEDDING, directions, points, device)

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield fitted, points
        rest = np.setdiff1d(np.arange(len(scan.labels)), fitted)
        for start in range(0, len(rest), MAX_FITTED_IMAGES):
            images = rest[start : start + MAX_FITTED_IMAGES]
            yield images, embeddings(map(scan.thumbnail, progress(images.tolist(), "Attributes")), device)

    concepts = add_measured_concepts(scan, detectors, batches())
    return [suspect_of(scan, label, concept) for label, concept in zip(classes, concepts, strict=True)]


def attribute_directions(points: np.ndarray, labels: np.ndarray, seed: int) -> tuple[np.ndarray, list[int]]:
    """Independent components of the variation within classes. Each points to the class that it sets apart most.

    A component is then sharpened: images are split along it, and it is fitted again to that split, within classes.
    Across classes it would drift towards the class itself.
    """
    from sklearn.decomposition import PCA, FastICA
    from sklearn.exceptions import ConvergenceWarning

    scale = points.std(0) + 1e-6
    standardised = (points - points.mean(0)) / scale
    centred = within_classes(standardised, labels).astype(float)
    n_components = int(np.clip(len(points) // IMAGES_PER_COMPONENT, 1, min(N_COMPONENTS, points.shape[1])))
    principal = PCA(n_components, whiten=True, random_state=seed).fit(centred)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Gaussian components never settle.
        independent = FastICA(whiten=False, random_state=seed).fit(principal.transform(centred))
    strengths = independent.transform(principal.transform(standardised))

    by_size = np.unique(labels)[np.argsort(np.unique(labels, return_counts=True)[1], kind="stable")]
    gaps = np.stack([strengths[labels == each].mean(0) - strengths[labels != each].mean(0) for each in by_size])
    leaders = np.abs(gaps).round(6).argmax(0)  # Two classes always tie, and the smaller one is taken.
    strengths *= np.sign(gaps[leaders, np.arange(n_components)])
    classes = by_size[leaders].tolist()

    covariance = centred.T @ centred / len(centred) + RIDGE * np.eye(centred.shape[1])
    for _ in range(N_SHARPENINGS):
        thresholds = [otsu_threshold(each, labels == label).threshold for each, label in zip(strengths.T, classes)]
        directions = np.linalg.solve(covariance, centred.T @ (strengths > thresholds))
        strengths = standardised @ directions
    return directions.T / scale, classes
