"""The scan: one pass over an audit's images. Concepts are found in a first sample, and scored in every image."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...concepts.prototypes import N_PROTOTYPES, TopK
from ...concepts.sample import split_by_memory
from ...images import ImageSet
from ...images.decoding import to_jpeg
from ...models import SplitModel
from ...models.activations import PhotoBatch, read_described
from ...models.depths import forward_with_features, last_layer, spread_layers
from ...models.photos import Kept
from ...models.preprocessing import Preprocessing
from ...models.probabilities import margins
from ...utils.progress import progress
from ..data.audited_images import AuditedImages
from ..data.labelled import (
    MIN_CLASS_SIZE,
    Labelled,
    LeftOut,
    require_two_classes,
    stratified_order,
    without_small_classes,
)
from ..data.pictures import picture_of
from ..data.reader import GridCache, Grids, ImageReader, early_layers
from ..scan import ScanResult, TopImages
from ..workers import IN_PROCESS, Arrays, Workers
from .backgrounds import RimDetectors, rim_concepts, rim_means
from .detectors import Detectors, local_concepts
from .layers import PIXELS, grids_of
from .measurements import measure

# The number of concepts in each layer: for two classes, for each further class, and at most. Set by hand.
MIN_CONCEPTS = 48
CONCEPTS_PER_CLASS = 8
MAX_CONCEPTS = 400
IMAGES_PER_JOB = 256  # so that little work is lost if a scan is interrupted


class Batch(NamedTuple):
    """Some images, and what the network computed for them."""

    images: np.ndarray  # their positions in the whole set
    thumbnails: list[bytes]
    grids: Grids
    features: Tensor
    logits: Tensor


def run_batches(
    model: SplitModel, images: ImageSet, positions: np.ndarray, layers: list[str], left_out: LeftOut | None = None
) -> Iterator[Batch]:
    """Run the images at these positions. One that cannot be read is added to `left_out`, or raises if that is None."""
    return _run(model, _read(model, images, model.loader.split(positions), layers, left_out), layers, last_layer(model))


def _read(
    model: SplitModel, images: ImageSet, batches: list[np.ndarray], layers: list[str], left_out: LeftOut | None
) -> Iterator[PhotoBatch]:
    return read_described(model, images, batches, left_out, partial(_describe, model.preprocess, PIXELS in layers))


def _describe(preprocess: Preprocessing, is_measured: bool, inputs: Tensor, kept: Kept) -> tuple[bytes, Any]:
    """An image's thumbnail as a JPEG, and the statistics of its pixels."""
    thumbnail = to_jpeg(Image.fromarray(np.asarray(kept.thumbnail)))
    return thumbnail, measure(picture_of(preprocess, inputs)) if is_measured else None


def _run(model: SplitModel, batches: Iterable[PhotoBatch], layers: list[str], last: str | None) -> Iterator[Batch]:
    network_layers = [layer for layer in dict.fromkeys(layers) if layer != PIXELS]
    for batch in batches:
        if not batch.positions:
            continue
        thumbnails, measurements = zip(*batch.descriptions)
        grids, features, logits = forward_with_features(model, batch.inputs, network_layers, last)
        if PIXELS in layers:
            grids[PIXELS] = torch.from_numpy(np.stack(measurements))[:, None, None].to(model.device)
        yield Batch(np.array(batch.positions), list(thumbnails), grids, features, logits)


def sample_grids(sample: list[Batch], layer: str) -> Tensor:
    return torch.cat([batch.grids[layer] for batch in sample])


class _JobScores:
    """Scores concepts in the images of one job, batch by batch."""

    def __init__(self, detectors: list[Detectors], held: np.ndarray) -> None:
        self._detectors = detectors
        self._held = held
        self._rows = defaultdict[str, list[np.ndarray]](list)
        self._tops: dict[int, TopK] = {}

    def add(self, images: np.ndarray, grids: Grids, **other_rows: Tensor) -> None:
        strengths = []
        peaks = []
        searched = torch.from_numpy(np.flatnonzero(~self._held[images]))  # Held-out images never become examples.
        for number, group in enumerate(self._detectors):
            maps = group.maps_from(grids)
            strengths.append(group.strengths(maps))
            height, width = maps.shape[2:]
            cells = maps.flatten(2).argmax(2)
            peaks.append(torch.stack([(cells // width + 0.5) / height, (cells % width + 0.5) / width], -1))
            if number not in self._tops:
                self._tops[number] = TopK(len(group), N_PROTOTYPES, (height, width), maps.device)
            offers = torch.from_numpy(images)[searched]
            self._tops[number].offer(offers, strengths[-1][searched].T, maps[searched].transpose(0, 1))
        self._rows["images"].append(images)
        rows = {"strengths": torch.cat(strengths, 1), "peaks": torch.cat(peaks, 1).half(), **other_rows}
        for name, values in rows.items():
            self._rows[f"rows/{name}"].append(values.cpu().numpy())

    def as_arrays(self) -> Arrays:
        """The job's result, in a form that can be sent from a worker and kept in a file."""
        result: Arrays = {"images": np.zeros(0, int)}
        result |= {name: np.concatenate(parts) for name, parts in self._rows.items()}
        for number, top in self._tops.items():
            best = top.best()
            result |= {f"scores/{number}": best.scores, f"best/{number}": best.images, f"maps/{number}": best.maps}
        return result


class _MergedScores:
    """The results of all jobs, which may arrive in any order."""

    def __init__(self, n_images: int) -> None:
        self.is_read = np.zeros(n_images, bool)
        self.rows = Arrays()
        self._tops: dict[int, TopK] = {}

    def add(self, result: Arrays) -> None:
        self.is_read[result["images"]] = True
        for key, values in result.items():
            kind, _, name = key.partition("/")
            if kind == "rows":
                if name not in self.rows:
                    self.rows[name] = np.zeros((len(self.is_read), *values.shape[1:]), values.dtype)
                self.rows[name][result["images"]] = values
            elif kind == "maps":
                images, scores, maps = map(torch.from_numpy, (result[f"best/{name}"], result[f"scores/{name}"], values))
                top = self._tops.setdefault(int(name), TopK(len(maps), N_PROTOTYPES, maps.shape[2:], maps.device))
                top.offer(images, scores, maps)

    def top_images(self, row_of_image: np.ndarray) -> list[TopImages]:
        """For each concept."""
        found = []
        for _, top in sorted(self._tops.items()):
            best = top.best()
            for concept in range(len(best.scores)):
                slots = best.ranked(concept)
                found.append(TopImages(row_of_image[best.images[concept, slots]], best.maps[concept, slots]))
        return found


class _ScanInputs(NamedTuple):
    """What every job of the scan needs."""

    model: SplitModel
    given: Labelled
    layers: list[str]
    detectors: list[Detectors]
    cache: GridCache


@torch.no_grad()
def scan_images(
    model: SplitModel,
    given: Labelled,
    layers: list[str] | None,
    n_concepts: int | None,
    seed: int,
    left_out: LeftOut,
    workers: Workers = IN_PROCESS,
) -> tuple[ScanResult, ImageReader]:
    """Find `n_concepts` in each layer, and score them in every image. The reader has the early layers cached."""
    layers = layers or spread_layers(model)
    all_layers = [*layers, *early_layers(model), PIXELS]
    searched = np.flatnonzero(~given.held)
    searched = searched[stratified_order(given.labels[searched], seed)]
    bytes_per_image = sum(grid[0].nbytes // 2 for grid in grids_of(model, model.preprocess.probe, all_layers).values())
    in_sample, beyond_sample = split_by_memory(searched, bytes_per_image)
    sample = [_at_half_precision(batch) for batch in run_batches(model, given.images, in_sample, all_layers, left_out)]
    sample_labels = given.labels[[image for batch in sample for image in batch.images]]
    require_two_classes(model.classes, sample_labels, left_out)

    detectors = _find_concepts(sample, layers, sample_labels, n_concepts, seed)
    rim_layer = layers[max(len(layers) - 2, 0)]
    detectors.append(_rim_of_every_class(model, given, sample, beyond_sample, rim_layer))
    inputs = _ScanInputs(model, given, all_layers, detectors, GridCache())
    remaining = np.concatenate([beyond_sample, np.flatnonzero(given.held)])
    merged, thumbnails = _score_all(inputs, sample, remaining, left_out, workers)

    readable = np.flatnonzero(merged.is_read)
    labels = without_small_classes(model.classes, given.labels[readable], given.held[readable], left_out)
    if labels.min() < 0:  # Without its unreadable files, a class is too small. Start again without that class.
        return scan_images(model, given.select(readable[labels >= 0]), layers, n_concepts, seed, left_out, workers)

    usable = given.select(readable)
    data = AuditedImages(
        sources=usable.images,
        thumbnails=[thumbnails[image] for image in readable.tolist()],
        labels=usable.labels,
        held=usable.held,
        class_names=model.classes.outcomes,
        digests=usable.digests.tolist(),
        split=given.split,
        is_drawn=given.is_drawn,
    )
    row_of_image = np.searchsorted(readable, np.arange(len(given.labels)))
    rows = {name: merged.rows.pop(name)[readable] for name in list(merged.rows)}  # Popping frees each array at once.
    scan = ScanResult(
        data,
        detectors,
        last_layer(model),
        predicted=rows["predicted"],
        margins=rows["margins"],
        features=rows["features"],
        measurements=rows["measurements"],
        strengths=rows["strengths"],
        peaks=rows["peaks"],
        top_images=merged.top_images(row_of_image),
    )
    cache = GridCache({int(row_of_image[image]): grids for image, grids in inputs.cache.items()})
    return scan, ImageReader(model, data, cache)


def _at_half_precision(batch: Batch) -> Batch:
    grids = {layer: grid if layer == PIXELS else grid.bfloat16() for layer, grid in batch.grids.items()}
    return batch._replace(grids=grids)


def _find_concepts(
    sample: list[Batch], layers: list[str], labels: np.ndarray, n_concepts: int | None, seed: int
) -> list[Detectors]:
    n_classes = len(np.unique(labels))
    n_concepts = n_concepts or min(MIN_CONCEPTS + CONCEPTS_PER_CLASS * (n_classes - 2), MAX_CONCEPTS)
    return [
        local_concepts(layer, sample_grids(sample, layer), n_concepts, n_classes, seed)
        for layer in progress(layers, "Concepts")
    ]


def _rim_of_every_class(
    model: SplitModel, given: Labelled, sample: list[Batch], rest: np.ndarray, layer: str
) -> RimDetectors:
    """With many classes, the sample has too few images of some. More are then read from the `rest`."""
    means = [rim_means(batch.grids[layer]) for batch in sample]
    images = [batch.images for batch in sample]
    while True:  # Each further round replaces the images that could not be read.
        counts = Counter(given.labels[np.concatenate(images)].tolist())
        is_needed = np.zeros(len(rest), bool)
        for i, label in enumerate(given.labels[rest].tolist()):
            counts[label] += 1
            is_needed[i] = counts[label] <= MIN_CLASS_SIZE
        if not is_needed.any():
            return rim_concepts(layer, np.concatenate(means), given.labels[np.concatenate(images)], model.device)
        for batch in run_batches(model, given.images, rest[is_needed], [layer], left_out={}):
            means.append(rim_means(batch.grids[layer]))
            images.append(batch.images)
        rest = rest[~is_needed]


def _score_all(
    inputs: _ScanInputs, sample: list[Batch], remaining: np.ndarray, left_out: LeftOut, workers: Workers
) -> tuple[_MergedScores, dict[int, bytes]]:
    """The scores and the thumbnails. The sample is emptied as it is scored, to free its memory."""
    sample_result = _score_batches(inputs, (sample.pop(0) for _ in range(len(sample))))
    jobs = _jobs(remaining)
    shared = inputs if workers.client is None else inputs._replace(cache=GridCache())
    results = workers.resume(_scan_jobs, shared, jobs, _job_keys(inputs, jobs))
    merged = _MergedScores(len(inputs.given.labels))
    thumbnails: dict[int, bytes] = {}
    unreadable = []
    for result in chain([sample_result], progress(results, "Parts of the scan", len(jobs))):
        merged.add(result)
        jpegs = [result["jpegs"][start:end].tobytes() for start, end in pairwise(result["ends"])]
        thumbnails.update(zip(result["images"].tolist(), jpegs))
        if "unreadable" in result:
            unreadable += result["unreadable"].tolist()
    left_out.update(sorted(unreadable))
    return merged, thumbnails


def _score_batches(inputs: _ScanInputs, batches: Iterable[Batch]) -> Arrays:
    scores = _JobScores(inputs.detectors, inputs.given.held)
    cached_layers = early_layers(inputs.model)
    thumbnails: list[bytes] = []
    for batch in batches:
        thumbnails += batch.thumbnails
        inputs.cache.add(batch.images, {layer: batch.grids[layer] for layer in cached_layers})
        scores.add(
            batch.images,
            batch.grids,
            predicted=inputs.model.probabilities(batch.logits).argmax(1),
            margins=margins(batch.logits, torch.from_numpy(inputs.given.labels[batch.images])),
            features=batch.features,
            measurements=batch.grids[PIXELS].flatten(1),
        )
    jpegs = np.frombuffer(b"".join(thumbnails), np.uint8)
    return scores.as_arrays() | {"jpegs": jpegs, "ends": np.cumsum([0, *map(len, thumbnails)])}


@torch.no_grad()
def _scan_jobs(inputs: _ScanInputs, jobs: list[np.ndarray]) -> Iterator[Arrays]:
    model = inputs.model
    last = last_layer(model)
    by_job = [model.loader.split(images) for images in jobs]
    unreadable: LeftOut = {}
    batches = _read(model, inputs.given.images, list(chain(*by_job)), inputs.layers, unreadable)
    for own in by_job:
        result = _score_batches(inputs, _run(model, islice(batches, len(own)), inputs.layers, last))
        yield result | {"unreadable": np.array(list(unreadable.items()), str)}
        unreadable.clear()


def _jobs(images: np.ndarray) -> list[np.ndarray]:
    return [images[start : start + IMAGES_PER_JOB] for start in range(0, len(images), IMAGES_PER_JOB)]


def _job_keys(inputs: _ScanInputs, jobs: list[np.ndarray]) -> list[str]:
    """For each job, a hash of everything that its result depends on."""
    given = inputs.given
    whites = {source.context.white for source in given.images.sources}
    common = hashlib.sha256(f"{inputs.model.weights_hash}{inputs.layers}{whites}{inputs.model.precision}".encode())
    tensors = [inputs.model.preprocess.signature()]
    for group in inputs.detectors:
        tensors += [group.vectors, group.offsets]
    for tensor in tensors:
        common.update(tensor.cpu().numpy().tobytes())
    keys = []
    for images in jobs:
        digest = common.copy()
        for array in images, given.labels[images], given.held[images], given.digests[images]:
            digest.update(array.tobytes())
        keys.append(digest.hexdigest()[:24])
    return keys


def add_concepts(
    scan: ScanResult, reader: ImageReader, detectors: list[Detectors], workers: Workers = IN_PROCESS
) -> list[int]:
    """Score more concepts in every image, add them to the scan, and return their numbers."""
    if not detectors:
        return []
    jobs = [np.arange(len(scan.labels))]
    if workers.client is not None:
        reader = reader.without_caches()
        jobs = _jobs(jobs[0])
    return _append(scan, detectors, (result for _, result in workers.run(_concepts_job, (reader, detectors), jobs)))


def add_measured_concepts(
    scan: ScanResult, detectors: Detectors, batches: Iterable[tuple[np.ndarray, np.ndarray]]
) -> list[int]:
    """Like `add_concepts`, for a layer outside the network. A batch has some images' numbers, and their values."""
    scores = _JobScores([detectors], scan.held)
    for images, values in batches:
        grid = torch.from_numpy(values).float()[:, None, None].to(detectors.vectors.device)
        scores.add(images, {detectors.layer: grid})
    return _append(scan, [detectors], [scores.as_arrays()])


@torch.no_grad()
def _concepts_job(shared: tuple[ImageReader, list[Detectors]], images: np.ndarray) -> Arrays:
    reader, detectors = shared
    scores = _JobScores(detectors, reader.data.held)
    layers = list(dict.fromkeys(layer for group in detectors for layer in group.layers))
    for batch, grids in progress(reader.batches(images, layers), "Further concepts"):
        scores.add(batch, grids)
    return scores.as_arrays()


def _append(scan: ScanResult, detectors: list[Detectors], results: Iterable[Arrays]) -> list[int]:
    merged = _MergedScores(len(scan.labels))
    for result in results:
        merged.add(result)
    first = len(scan.top_images)
    scan.detectors += detectors
    scan.strengths = np.hstack([scan.strengths, merged.rows["strengths"]])
    scan.peaks = np.hstack([scan.peaks, merged.rows["peaks"]])
    scan.top_images += merged.top_images(np.arange(len(scan.labels)))
    return list(range(first, len(scan.top_images)))
