"""What an audit knows of its images: a few numbers of each, and the way back to its pixels."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..concepts.close_ups import close_up
from ..concepts.prototypes import Example, Gallery
from ..images import ImageSet
from ..images.decoding import packed, unpacked
from ..models import SplitModel
from ..models.depths import Seen, look
from ..models.photos import Origin, Photo
from .detectors import Detectors


class Clearest(NamedTuple):
    """The images that have most of one concept, and its map in each."""

    images: np.ndarray
    maps: np.ndarray


@dataclass(eq=False)
class Readings:
    """Arrays have a row for each image. Concepts are numbered through all the `detectors`."""

    model: SplitModel
    last_layer: str | None
    detectors: list[Detectors]
    images: ImageSet | None  # None in a saved audit of images that were never files
    thumbnails: list[bytes]
    labels: np.ndarray  # these two are among `model.classes.outcomes`
    predicted: np.ndarray
    held: np.ndarray
    features: np.ndarray  # what the last layer reads
    strengths: np.ndarray  # images x concepts
    peaks: np.ndarray  # images x concepts x 2: how far down and across each concept peaks, from 0 to 1
    clearest: list[Clearest]
    galleries: dict[int, Gallery] = field(default_factory=dict)  # of the concepts that have been shown

    @property
    def classes(self) -> list[int]:
        """Those that have images."""
        return np.unique(self.labels).tolist()

    @property
    def paths(self) -> list[str | None]:
        """None for an image that was handed over in memory."""
        paths = [None] * len(self.labels) if self.images is None else self.images.paths
        return [None if path is None else str(path.absolute()) for path in paths]

    def class_name(self, label: int) -> str:
        """With its number, if another class has that name."""
        names = self.model.classes.outcomes
        return names[label] if names.count(names[label]) == 1 else f"{names[label]} ({label})"

    def detector(self, concept: int) -> Detectors:
        """One concept by itself."""
        for group in self.detectors:
            if concept < len(group):
                own = slice(concept, concept + 1)
                return Detectors(group.layer, group.vectors[own], group.offsets[own], group.are_local)
            concept -= len(group)
        raise IndexError(concept)

    def look(self, inputs: Tensor, layers: list[str]) -> Seen:
        """Run the network."""
        return look(self.model, inputs, layers, self.last_layer)

    def read(self, image: int) -> tuple[Photo, Tensor]:
        """An image again, and its input for the network. It must still be the picture that was audited."""
        if self.images is None:
            raise OSError("This audit was saved from images in memory, so it cannot read them again: fit it anew.")
        source = self.images.sources[image]
        photo, inputs = Photo.read(self.model.preprocess, Origin(source), self.name(image))
        then = np.asarray(unpacked(self.thumbnails[image]), float)
        now = np.asarray(unpacked(packed(Image.fromarray(photo.thumbnail))))
        if then.shape != now.shape or np.abs(then - now).mean() > 1:
            raise OSError(f"{source.path or photo.name} has changed since the audit: fit it anew.")
        return photo, inputs

    def inputs(self, images: np.ndarray) -> Tensor:
        """For the network."""
        return torch.stack([self.read(int(image))[1] for image in images])

    def name(self, image: int) -> str:
        """Its file's, or its number."""
        path = None if self.images is None else self.images.sources[image].path
        return f"image {image}" if path is None else path.name

    def gallery(self, concept: int) -> Gallery:
        """Close-ups of a concept, cut from the original files while those are there."""
        if concept not in self.galleries:
            is_local = self.detector(concept).are_local
            examples = [
                self.example(int(image), strength if is_local else np.ones_like(strength))
                for image, strength in zip(*self.clearest[concept])
            ]
            self.galleries[concept] = Gallery(concept, [], [], float(examples[0].map.max()), clearest=examples)
        return self.galleries[concept]

    def example(self, image: int, strength: np.ndarray, crop: bytes | None = None) -> Example:
        """One image with a concept's map."""
        thumbnail = unpacked(self.thumbnails[image])
        if crop is None:
            try:
                crop = packed(close_up(self.read(image)[0].view(), strength))
            except OSError:
                crop = packed(close_up(thumbnail, strength))
        return Example(image, strength, self.name(image), np.asarray(thumbnail), crop)
