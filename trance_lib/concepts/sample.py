"""The images of a fit. A sample of them is held in memory, and one pass over all of them gathers statistics."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..images import ImageSet
from ..models import SplitModel
from ..models.activations import Activations, Images, as_set, extract, stream
from ..reducers import Reducer
from .bottleneck import Bottleneck, encode
from .prototypes import Candidates, Gallery

MAX_BYTES_KEPT = 2**29  # of activations: enough for one ImageNet class at ResNet-50's last layer
MAX_IMAGES_KEPT = 2000
MIN_IMAGES_KEPT = 24
UNLABELLED = -1


@dataclass(frozen=True)
class ImageSample:
    """The reducer learns from the kept images: all of them, or a seeded sample if they do not fit in memory."""

    kept: Activations
    rest: Activations | ImageSet  # not yet run through this model
    positions: np.ndarray  # the original index of each kept image, and then of each of the rest

    @classmethod
    def of(cls, model: SplitModel, images: Images, seed: int) -> "ImageSample":
        """Choose the images to keep, and run them through the model."""
        images = as_set(model, images)
        shuffled = np.random.default_rng(seed).permutation(len(images))
        kept, rest = map(np.sort, split_by_memory(shuffled, model.bytes_an_image))
        if not len(rest):
            return cls(extract(model, images), ImageSet([]), kept)
        return cls(extract(model, images[kept]), images[rest], np.concatenate([kept, rest]))

    @property
    def files(self) -> list[Path]:
        return [*files_of(self.kept), *files_of(self.rest)]

    def batches(self) -> Iterator[Activations]:
        """All the images, in the order of `positions`."""
        yield from self.kept.batches()
        if len(self.rest):
            yield from stream(self.kept.model, self.rest, with_pictures=True)


def files_of(images: Activations | ImageSet) -> list[Path]:
    """The files that were read for these images, including tables of labels."""
    if isinstance(images, Activations):
        images = ImageSet(photo.origin.source for photo in images.photos if photo.origin)
    return images.files


def images_that_fit(bytes_an_image: int) -> int:
    """How many images' activations may be held in memory at once."""
    return int(np.clip(MAX_BYTES_KEPT // bytes_an_image, MIN_IMAGES_KEPT, MAX_IMAGES_KEPT))


def split_by_memory(order: np.ndarray, bytes_an_image: int) -> tuple[np.ndarray, np.ndarray]:
    """The first images, which fit in memory, and the rest."""
    count = images_that_fit(bytes_an_image)
    return order[:count], order[count:]


def fingerprints(activations: Activations) -> np.ndarray:
    """A 64-bit hash of each image as the network saw it."""
    digests = b"".join(hashlib.sha256(photo.thumbnail.tobytes()).digest()[:8] for photo in activations.photos)
    return np.frombuffer(digests, dtype="<i8").copy()


@dataclass(frozen=True)
class Summary:
    """The concepts' statistics over a set of images."""

    similarity: Tensor  # images x concepts: the mean of each map
    weights: Tensor  # ζ: the mean change in the logit when a concept grows by one at every position
    peaks: Tensor  # each concept's largest absolute code
    mean_row: Tensor
    fingerprints: np.ndarray
    galleries: list[Gallery]
    classes: np.ndarray  # the class that each image's label names, or UNLABELLED


def summarise(reducer: Reducer, images: ImageSample, n_concepts: int, bottleneck: Bottleneck | None = None) -> Summary:
    """One pass over all the images. The weights are for the bottleneck's target, and zero without a bottleneck."""
    maps = images.kept.maps
    n_images = len(images.positions)
    candidates = Candidates(n_concepts, n_images, maps.shape[1:], maps.device)
    similarity = maps.new_empty(n_images, n_concepts)
    weights = maps.new_zeros(n_concepts)
    peaks = maps.new_zeros(n_concepts)
    mean_row = maps.new_zeros(maps.shape[1])
    hashes = np.empty(n_images, "<i8")
    classes = np.empty(n_images, int)

    start = 0
    for batch in images.batches():
        span = slice(start, start + len(batch))
        codes = encode(reducer, batch)
        candidates.add(images.positions[span].tolist(), batch, codes)
        similarity[span] = codes.mean(1)
        peaks = torch.maximum(peaks, codes.abs().amax((0, 1)))
        mean_row += batch.maps.mean((2, 3)).sum(0) / n_images
        hashes[span] = fingerprints(batch)
        matches = [batch.model.classes.match(photo.label) for photo in batch.photos]
        classes[span] = [UNLABELLED if index is None else index for index in matches]
        if bottleneck is not None:
            weights = weights + bottleneck.gradients(batch, codes).sum((0, 1)) / n_images
        start += len(batch)

    galleries = candidates.galleries(images.kept.model.loader)
    return Summary(similarity, weights, peaks, mean_row, hashes, galleries, classes)
