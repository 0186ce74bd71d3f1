"""The images of a fit, of which only so many are held in memory."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ..images import ImageSet
from ..models import SplitModel
from ..models.activations import Activations, Images, as_set, extract, stream

MOST_BYTES_KEPT = 2**29  # of activations: one ImageNet class at ResNet-50's last layer
MOST_IMAGES_KEPT = 2000
LEAST_IMAGES_KEPT = 24


@dataclass(frozen=True)
class ImageSample:
    """The reducer learns from the images that are kept: all, or a seeded sample if they are too many."""

    kept: Activations
    rest: Activations | ImageSet  # not yet run through this model
    positions: np.ndarray  # of the kept and then of the rest, among the images as they were given

    @classmethod
    def of(cls, model: SplitModel, images: Images, seed: int) -> "ImageSample":
        """Choose the images to keep, and run those through the model."""
        images = as_set(model, images)
        shuffled = np.random.default_rng(seed).permutation(len(images))
        kept, rest = map(np.sort, _kept_and_rest(shuffled, model.bytes_an_image))
        if not len(rest):
            return cls(extract(model, images), ImageSet([]), kept)
        return cls(extract(model, images[kept]), images[rest], np.concatenate([kept, rest]))

    def batches(self) -> Iterator[Activations]:
        """All the images, in the order of `positions`."""
        return chain(self.kept.batches(), stream(self.kept.model, self.rest) if len(self.rest) else ())


def room_for(model: SplitModel) -> int:
    """How many images' activations may be held at once."""
    return _room(model.bytes_an_image)


def _room(bytes_an_image: int) -> int:
    return int(np.clip(MOST_BYTES_KEPT // bytes_an_image, LEAST_IMAGES_KEPT, MOST_IMAGES_KEPT))


def _kept_and_rest(order: np.ndarray, bytes_an_image: int) -> tuple[np.ndarray, np.ndarray]:
    return order[: _room(bytes_an_image)], order[_room(bytes_an_image) :]


def fingerprints(activations: Activations) -> np.ndarray:
    """A 64-bit hash of each image as the network saw it."""
    digests = b"".join(hashlib.sha256(photo.thumbnail.tobytes()).digest()[:8] for photo in activations.photos)
    return np.frombuffer(digests, dtype="<i8").copy()
