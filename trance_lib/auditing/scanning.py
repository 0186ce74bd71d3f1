"""The one pass over an audit's images. The first are kept to find concepts in; the rest only stream past."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .._utils.progress import progress
from ..concepts.prototypes import N_PROTOTYPES
from ..images import ImageSet
from ..images.decoding import packed
from ..models import SplitModel
from ..models.activations import read_batches
from ..models.depths import Seen, last_layer, look, spread_layers
from .detectors import Detectors, local_concepts, whole_concepts
from .labelled import Labelled, in_turns, require_two_classes
from .readings import Clearest, Readings

MOST_BYTES_KEPT, MOST_IMAGES_KEPT = 2**30, 2000
LEAST_CONCEPTS, CONCEPTS_A_CLASS, MOST_CONCEPTS = 48, 8, 400  # in each layer


class Batch(NamedTuple):
    """Some images of the pass."""

    images: np.ndarray  # their positions in the whole set
    thumbnails: list[bytes]
    seen: Seen


def batches(
    model: SplitModel, images: ImageSet, order: np.ndarray, layers: list[str], left_out: dict[str, str] | None = None
) -> Iterator[Batch]:
    """The images at these positions. One that cannot be read is noted in `left_out`, if that is given."""
    position, last = {source: i for i, source in enumerate(images.sources)}, last_layer(model)
    for photos, inputs in read_batches(model, images[order], None, left_out):
        positions = np.array([position[photo.origin.source] for photo in photos if photo.origin])
        thumbnails = [packed(Image.fromarray(photo.thumbnail)) for photo in photos]
        yield Batch(positions, thumbnails, look(model, inputs, layers, last))


class Tally:
    """The strengths and peaks of some concepts, batch by batch, and the maps of their clearest images."""

    def __init__(self, detectors: Detectors) -> None:
        self.detectors = detectors
        self.strengths: list[np.ndarray] = []
        self.peaks: list[np.ndarray] = []
        self._best: list[Tensor] = []  # strengths, images and maps, each with the places along the first axis

    def add(self, images: np.ndarray, grids: Tensor, may_be_shown: np.ndarray) -> None:
        """Only the images that are fitted on become examples."""
        maps = self.detectors.maps(grids).cpu()
        strengths, cells = self.detectors.strengths(maps), maps.flatten(2).argmax(2).numpy()
        self.strengths.append(strengths.numpy())
        places = (np.stack(np.divmod(cells, maps.shape[3]), -1) + 0.5) / maps.shape[2:]
        self.peaks.append(places.astype(np.float16))
        offered = strengths, torch.from_numpy(images)[:, None].expand_as(strengths), maps
        offered_now = [part[torch.from_numpy(may_be_shown)] for part in offered]
        rivals = [torch.cat(pair) for pair in zip(self._best, offered_now)] if self._best else offered_now
        winners = rivals[0].topk(min(N_PROTOTYPES, len(rivals[0])), dim=0).indices
        self._best = [part[winners, torch.arange(len(self.detectors))] for part in rivals]

    def clearest(self, row_of_image: np.ndarray) -> list[Clearest]:
        """For each concept."""
        _, images, maps = (part.transpose(0, 1).numpy() for part in self._best)
        return [Clearest(row_of_image[own], own_maps.copy()) for own, own_maps in zip(images, maps)]


@torch.no_grad()
def scan(
    model: SplitModel, given: Labelled, layers: list[str] | None, count: int | None, seed: int, left_out: dict[str, str]
) -> Readings:
    """Find `count` concepts in each layer, and read every image's strengths."""
    layers, fitting = layers or spread_layers(model), np.flatnonzero(~given.held)
    order = np.concatenate([fitting[in_turns(given.labels[fitting], seed)], np.flatnonzero(given.held)])
    stream = batches(model, given.images, order, layers, left_out)
    sample = Sample(stream, len(fitting))
    fitted_on = ~given.held[sample.images]
    require_two_classes(model.classes, given.labels[sample.images][fitted_on], left_out)
    tallies = [Tally(found) for found in _concepts(sample, given.labels[sample.images][fitted_on], count, seed)]

    positions, thumbnails, kept = [], [], defaultdict(list)
    for batch in chain(sample.handed_back(), stream):
        positions.append(batch.images)
        thumbnails += batch.thumbnails
        kept["predicted"].append(model.probabilities(batch.seen.logits).argmax(1).cpu().numpy())
        kept["features"].append(batch.seen.features.cpu().numpy())
        for tally in tallies:
            tally.add(batch.images, batch.seen.grids[tally.detectors.layer], ~given.held[batch.images])

    as_given = np.concatenate(positions).argsort()
    readable = np.concatenate(positions)[as_given]
    row_of_image = np.searchsorted(readable, np.arange(len(given.labels)))
    return Readings(
        model=model,
        last_layer=last_layer(model),
        detectors=[tally.detectors for tally in tallies],
        images=given.images[readable],
        thumbnails=[thumbnails[i] for i in as_given],
        labels=given.labels[readable],
        predicted=np.concatenate(kept["predicted"])[as_given],
        held=given.held[readable],
        features=np.concatenate(kept["features"])[as_given],
        strengths=np.hstack([np.concatenate(tally.strengths) for tally in tallies])[as_given],
        peaks=np.hstack([np.concatenate(tally.peaks) for tally in tallies])[as_given],
        clearest=[own for tally in tallies for own in tally.clearest(row_of_image)],
    )


class Sample:
    """The first batches of a pass, as many as memory allows, held at half precision."""

    def __init__(self, stream: Iterator[Batch], most_images: int) -> None:
        self._batches: list[Batch] = []
        n_images = n_bytes = 0
        for batch in stream:
            grids = {layer: grid.bfloat16() for layer, grid in batch.seen.grids.items()}
            self._batches.append(batch._replace(seen=batch.seen._replace(grids=grids)))
            n_images, n_bytes = n_images + len(batch.images), n_bytes + sum(grid.nbytes for grid in grids.values())
            if n_images >= min(most_images, MOST_IMAGES_KEPT) or n_bytes >= MOST_BYTES_KEPT:
                break
        self.images = np.concatenate([np.empty(0, int), *(batch.images for batch in self._batches)])
        self.layers = list(self._batches[0].seen.grids) if self._batches else []

    def grids(self, layer: str) -> Tensor:
        """Of all the images, at one layer."""
        return torch.cat([batch.seen.grids[layer] for batch in self._batches])

    def handed_back(self) -> Iterator[Batch]:
        """The batches, each let go as it is given."""
        while self._batches:
            yield self._batches.pop(0)


def _concepts(sample: Sample, labels: np.ndarray, count: int | None, seed: int) -> list[Detectors]:
    """`labels` are those of the sample's first images, which are the ones to fit on."""
    n_classes, first = len(np.unique(labels)), sample.layers[0]
    count = count or min(LEAST_CONCEPTS + CONCEPTS_A_CLASS * (n_classes - 2), MOST_CONCEPTS)
    found = [
        local_concepts(layer, sample.grids(layer)[: len(labels)], count, n_classes, seed)
        for layer in progress(sample.layers, "Concepts")
    ]
    # Deeper down, what sets a class's pictures apart as a whole is simply the class.
    return [*found, whole_concepts(first, sample.grids(first)[: len(labels)], labels)]
