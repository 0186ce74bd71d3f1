"""The one pass over an audit's images. The first are kept to find concepts in; the rest only stream past."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .._utils.progress import progress
from ..concepts._streaming import TopK
from ..concepts.prototypes import N_PROTOTYPES
from ..concepts.sample import _kept_and_rest
from ..images import ImageSet
from ..images.decoding import packed
from ..models import SplitModel
from ..models.activations import read_batches
from ..models.depths import Seen, last_layer, spread_layers
from ._audited_images import AuditedImages, digest_of
from ._backgrounds import rim_concepts
from ._finder import PIXELS, Finder
from ._scan import Clearest, EarlyGrids, Scan
from .detectors import Detectors, local_concepts, whole_concepts
from .labelled import Labelled, _without_small_classes, in_turns, require_two_classes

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
    position, finder = {source: i for i, source in enumerate(images.sources)}, Finder(model, last_layer(model))
    for photos, inputs in read_batches(model, images[order], None, left_out):
        positions = np.array([position[photo.origin.source] for photo in photos if photo.origin])
        thumbnails = [packed(Image.fromarray(photo.thumbnail)) for photo in photos]
        yield Batch(positions, thumbnails, finder.look(inputs, layers))


class Tally:
    """The strengths and peaks of some concepts, batch by batch, and the maps of their clearest images."""

    def __init__(self, detectors: Detectors) -> None:
        self.detectors = detectors
        self.strengths: list[np.ndarray] = []
        self.peaks: list[np.ndarray] = []
        self._top: TopK | None = None

    def add(self, images: np.ndarray, grids: Tensor | Mapping[str, Tensor], may_be_shown: np.ndarray) -> None:
        """`grids` are by layer, or those of the detectors' own. Only the images that are fitted on become examples."""
        maps = (self.detectors.maps(grids) if isinstance(grids, Tensor) else self.detectors._read(grids)).cpu()
        strengths, cells = self.detectors.strengths(maps).numpy(), maps.flatten(2).argmax(2).numpy()
        self.strengths.append(strengths)
        places = (np.stack(np.divmod(cells, maps.shape[3]), -1) + 0.5) / maps.shape[2:]
        self.peaks.append(places.astype(np.float16))
        self._top = self._top or TopK(len(self.detectors), N_PROTOTYPES, maps.shape[2:])
        for row in np.flatnonzero(may_be_shown):
            self._top.offer(images[row], strengths[row], maps[row].numpy())

    def clearest(self, row_of_image: np.ndarray) -> list[Clearest]:
        """For each concept."""
        assert self._top is not None
        top, ranked = self._top, enumerate(map(self._top.ranked, range(len(self.detectors))))
        return [Clearest(row_of_image[top.images[i, slots]], top.maps[i, slots]) for i, slots in ranked]


@torch.no_grad()
def scan(
    model: SplitModel, given: Labelled, layers: list[str] | None, count: int | None, seed: int, left_out: dict[str, str]
) -> Scan:
    """Find `count` concepts in each layer, and read every image's strengths."""
    finder, layers = Finder(model, last_layer(model)), layers or spread_layers(model)
    read, fitting = [*layers, *finder.early_layers, PIXELS], np.flatnonzero(~given.held)
    bytes_an_image = sum(grid[0].nbytes // 2 for grid in finder.grids(model.preprocess.probe, read).values())
    to_keep, others = _kept_and_rest(fitting[in_turns(given.labels[fitting], seed)], bytes_an_image)
    sample = list(map(_at_half_precision, batches(model, given.images, to_keep, read, left_out)))
    labels = given.labels[[image for batch in sample for image in batch.images]]
    require_two_classes(model.classes, labels, left_out)
    finder.detectors = _concepts(sample, layers, labels, count, seed)

    rest = batches(model, given.images, np.concatenate([others, np.flatnonzero(given.held)]), read, left_out)
    tallies, early = list(map(Tally, finder.detectors)), EarlyGrids()
    positions, thumbnails, kept = [], [], defaultdict(list)
    for batch in chain((sample.pop(0) for _ in range(len(sample))), rest):
        positions.append(batch.images)
        thumbnails += batch.thumbnails
        kept["predicted"].append(model.probabilities(batch.seen.logits).argmax(1).cpu().numpy())
        kept["features"].append(batch.seen.features.cpu().numpy())
        kept["measurements"].append(batch.seen.grids[PIXELS].flatten(1).cpu().numpy())
        early.keep(batch.images, {layer: batch.seen.grids[layer] for layer in finder.early_layers})
        for tally in tallies:
            tally.add(batch.images, batch.seen.grids, ~given.held[batch.images])

    as_given = np.concatenate(positions).argsort()
    readable = np.concatenate(positions)[as_given]
    if not _without_small_classes(model.classes, given.labels[readable], given.held[readable], left_out).min() >= 0:
        return scan(model, _usable(model, given, readable, left_out), layers, count, seed, left_out)
    row_of_image, images = np.searchsorted(readable, np.arange(len(given.labels))), given.images[readable]
    data = AuditedImages(
        sources=images,
        thumbnails=[thumbnails[i] for i in as_given],
        labels=given.labels[readable],
        held=given.held[readable],
        class_names=model.classes.outcomes,
        digests=list(map(digest_of, images.sources)),
    )
    return Scan(
        finder,
        data,
        predicted=np.concatenate(kept["predicted"])[as_given],
        features=np.concatenate(kept["features"])[as_given],
        measurements=np.concatenate(kept["measurements"])[as_given],
        strengths=np.hstack([np.concatenate(tally.strengths) for tally in tallies])[as_given],
        peaks=np.hstack([np.concatenate(tally.peaks) for tally in tallies])[as_given],
        clearest=[own for tally in tallies for own in tally.clearest(row_of_image)],
        early=EarlyGrids({int(row_of_image[image]): grids for image, grids in early.items()}),
    )


@torch.no_grad()
def _add_concepts(readings: Scan, detectors: list[Detectors]) -> list[int]:
    """Read more concepts in every image, and give their numbers."""
    tallies, everything, first = list(map(Tally, detectors)), np.arange(len(readings.labels)), len(readings.clearest)
    layers = list(dict.fromkeys(layer for each in detectors for layer in each.layers))
    for images, grids in readings.batches(everything, layers) if detectors else ():
        for tally in tallies:
            tally.add(images, grids, ~readings.held[images])
    for tally in tallies:
        readings.finder.detectors.append(tally.detectors)
        readings.strengths = np.hstack([readings.strengths, np.concatenate(tally.strengths)])
        readings.peaks = np.hstack([readings.peaks, np.concatenate(tally.peaks)])
        readings.clearest += tally.clearest(everything)
    return list(range(first, len(readings.clearest)))


def _usable(model: SplitModel, given: Labelled, readable: np.ndarray, left_out: dict[str, str]) -> Labelled:
    """Without the files that could not be decoded, and the classes that are too small for lack of them."""
    labels = _without_small_classes(model.classes, given.labels[readable], given.held[readable], left_out)
    usable = readable[labels >= 0]
    return Labelled(given.images[usable], given.labels[usable], given.held[usable])


def _at_half_precision(batch: Batch) -> Batch:
    grids = {layer: grid if layer == PIXELS else grid.bfloat16() for layer, grid in batch.seen.grids.items()}
    return batch._replace(seen=batch.seen._replace(grids=grids))


def _grids(sample: list[Batch], layer: str) -> Tensor:
    return torch.cat([batch.seen.grids[layer] for batch in sample])


def _concepts(
    sample: list[Batch], layers: list[str], labels: np.ndarray, count: int | None, seed: int
) -> list[Detectors]:
    n_classes, late = len(np.unique(labels)), layers[max(len(layers) - 2, 0)]
    count = count or min(LEAST_CONCEPTS + CONCEPTS_A_CLASS * (n_classes - 2), MOST_CONCEPTS)
    found = [
        local_concepts(layer, _grids(sample, layer), count, n_classes, seed) for layer in progress(layers, "Concepts")
    ]
    # Deeper down, what sets a class's pictures apart as a whole is simply the class.
    appearances = whole_concepts(layers[0], _grids(sample, layers[0]), labels)
    return [*found, appearances, rim_concepts(late, _grids(sample, late), labels)]
