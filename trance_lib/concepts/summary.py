"""One pass over the images of a fit, which keeps a few numbers of each and so takes any number of them."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ..reducers import Reducer
from .bottleneck import Bottleneck, encode
from .prototypes import Candidates, Gallery
from .sample import ImageSample, fingerprints

UNLABELLED = -1


@dataclass(frozen=True)
class Summary:
    """What a set of images shows of the concepts."""

    similarity: Tensor  # images x concepts: each map's mean
    weights: Tensor  # ζ over the class: how the logit moves when a concept grows by one at every position
    peaks: Tensor  # each concept's largest absolute code
    mean_row: Tensor
    fingerprints: np.ndarray
    galleries: list[Gallery]
    classes: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # each image's by its label, or UNLABELLED


def summarise(reducer: Reducer, images: ImageSample, n_concepts: int, bottleneck: Bottleneck | None = None) -> Summary:
    """The weights are those for the bottleneck's target; without one they are zero."""
    model, n_images = images.kept.model, len(images.positions)
    candidates = Candidates(n_concepts, n_images)
    similarity = images.kept.maps.new_empty(n_images, n_concepts)
    weights = similarity.new_zeros(n_concepts)
    peaks = similarity.new_zeros(n_concepts)
    mean_row = similarity.new_zeros(images.kept.maps.shape[1])
    prints, classes = np.empty(n_images, "<i8"), np.empty(n_images, int)

    done = 0
    for batch in images.batches():
        place = slice(done, done + len(batch))
        codes = encode(reducer, batch)
        candidates.offer(images.positions[place].tolist(), batch, codes)
        similarity[place] = codes.mean(1)
        peaks = torch.maximum(peaks, codes.abs().amax((0, 1)))
        mean_row += batch.maps.mean((2, 3)).sum(0) / n_images
        prints[place] = fingerprints(batch)
        matched = [model.classes.match(photo.label) for photo in batch.photos]
        classes[place] = [UNLABELLED if index is None else index for index in matched]
        if bottleneck is not None:
            weights = weights + bottleneck.gradients(batch, codes).sum((0, 1)) / n_images
        done += len(batch)

    galleries = [candidates.gallery(concept) for concept in range(n_concepts)]
    return Summary(similarity, weights, peaks, mean_row, prints, galleries, classes)
