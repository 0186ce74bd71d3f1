"""Fitted concepts, as a plain record that knows no target."""

from dataclasses import dataclass

import numpy as np
import torch

from ..models.activations import Activations
from ..models.photos import Photo
from ..reducers import Reducer
from .prototypes import Gallery
from .summary import Summary

MOST_REFERENCE_BYTES = 2**25


@dataclass(frozen=True, eq=False)
class Usage:
    """What is remembered of the images of a fit, so that the concepts can be ranked for any class without them."""

    similarity: np.ndarray  # images x concepts
    peaks: np.ndarray
    classes: np.ndarray  # each image's
    reference: Activations | None  # a few of the images, for heads and decoders that are not linear
    reference_classes: np.ndarray

    @classmethod
    def of(cls, summary: Summary, kept: Activations) -> "Usage":
        """The reference images are taken from each class in turn, and hold no pictures."""
        classes = summary.classes[: len(kept)]
        turn = [np.count_nonzero(classes[:i] == own) for i, own in enumerate(classes)]
        room = max(MOST_REFERENCE_BYTES // kept.model.bytes_an_image, 1)
        chosen = np.sort(np.argsort(turn, kind="stable")[:room])
        reference = kept[chosen]
        reference.photos = [Photo.absent() for _ in chosen]
        return cls(
            summary.similarity.cpu().numpy(), summary.peaks.cpu().numpy(), summary.classes, reference, classes[chosen]
        )


@dataclass(frozen=True, eq=False)
class Concepts:
    """The concepts of one layer."""

    reducer: Reducer
    vectors: np.ndarray  # concepts x channels
    dead: np.ndarray
    galleries: list[Gallery]
    mean_row: np.ndarray  # for the null controls
    fingerprints: np.ndarray  # of the images fitted on, to tell them from held-out ones
    count_curve: dict[str, np.ndarray]  # behind n_concepts="auto"; otherwise empty
    usage: Usage | None  # None in a file of format 1

    def by_presence(self) -> list[int]:
        """The concepts, by how much of the fitted images' activations each rebuilds, the most first."""
        if self.usage is None:
            return list(range(len(self.vectors)))
        presence = np.abs(self.usage.similarity).mean(0) * np.linalg.norm(self.vectors, axis=1)
        return np.argsort(-presence, kind="stable").tolist()


def dead_concepts(peaks: torch.Tensor, vectors: torch.Tensor) -> torch.Tensor:
    """Those that never move a reconstruction by a hundredth of what the strongest one does."""
    reach = peaks * vectors.norm(dim=1)
    return reach <= 0.01 * reach.max()
