"""The result of the scan: the audit's detectors, and a few numbers for each image. It holds no model."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..concepts.prototypes import Gallery
from .data.audited_images import AuditedImages
from .data.labelled import stratified_order
from .data.masks import GivenMasks
from .detect.backgrounds import SubjectSegmenter
from .detect.detectors import Detectors


class TopImages(NamedTuple):
    """The images in which one concept is strongest, and its map in each."""

    images: np.ndarray
    maps: np.ndarray


@dataclass(eq=False)
class ScanResult:
    """Arrays have a row for each image. Concepts are numbered consecutively through all the `detectors`."""

    data: AuditedImages
    detectors: list[Detectors]
    last_layer: str | None  # the model's last linear layer, if it has one
    predicted: np.ndarray
    margins: np.ndarray  # the logit of the true class, minus the highest of the others
    features: np.ndarray  # the input of the last layer; of width 0 if there is none
    measurements: np.ndarray  # the statistics of the pixels; of width 0 if they were not taken
    strengths: np.ndarray  # images x concepts
    peaks: np.ndarray  # images x concepts x 2: how far down and across each concept peaks, from 0 to 1
    top_images: list[TopImages]  # for each concept
    galleries: dict[int, Gallery] = field(default_factory=dict)  # by concept, for those that have been shown
    subjects: SubjectSegmenter | None = None  # fitted when a background is first edited
    masks: GivenMasks | None = None  # If the user gave these, edits use them instead.

    @property
    def labels(self) -> np.ndarray:
        """Each image's class, as an index into the model's outcomes."""
        return self.data.labels

    @property
    def held(self) -> np.ndarray:
        """Whether each image is held out for tests."""
        return self.data.held

    @property
    def searched(self) -> np.ndarray:
        """Whether each image is used for discovery and for training. These are the images that are not held out."""
        return ~self.data.held

    @property
    def fitted_digests(self) -> frozenset[str]:
        """The hashes of the searched images, where those are known."""
        return frozenset(digest for digest, is_held in zip(self.data.digests, self.held) if not is_held)

    @property
    def classes(self) -> list[int]:
        """The classes that have images."""
        return np.unique(self.labels).tolist()

    @property
    def concept_layers(self) -> list[str]:
        """The layers in which local concepts were sought."""
        return list(dict.fromkeys(group.layer for group in self.detectors if group.is_plain and group.are_local))

    def class_name(self, label: int) -> str:
        return self.data.class_name(label)

    def thumbnail(self, image: int) -> Image.Image:
        return self.data.thumbnail(image)

    def shuffled(self, among: np.ndarray, seed: int) -> np.ndarray:
        """The numbers of the images in a mask, in a random order that takes the classes in turn."""
        order = stratified_order(self.labels, seed)
        return order[among[order]]

    def detector(self, concept: int) -> Detectors:
        """The detector of one concept."""
        position = concept
        for group in self.detectors:
            if position < len(group):
                return group.select(position)
            position -= len(group)
        raise IndexError(concept)
