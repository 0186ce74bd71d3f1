"""Marks: patterns that have nearly the same pixels in the carriers of a concept, and that other images lack.

textures  images x cells x channels: each cell of the early layers, standardised and scaled to length 1

A cell's *exclusiveness* is (a - b) / (1.02 - b), where a is its best match in other carriers and b its best match in
the other images. A face matches about equally well in both. A stamp matches almost exactly, and only in carriers.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from ...models.photos import THUMBNAIL_SIZE
from ..data.reader import ImageReader
from ..scan import ScanResult
from .detectors import Detectors
from .statistics import carrier_threshold, standardised_gap

# Numbers of images, and then of marks and prototypes. All but the first bound the time.
MIN_CARRIERS = 6  # set by hand
N_PROBES = 8  # carriers whose cells are tried as the seed of a mark
N_COMPARED = 24  # carriers, and as many other images, in which a cell is matched
N_PROTOTYPE_IMAGES = 12  # carriers that give a mark its prototypes
N_SCORED = 150  # of the class, and as many of the others, among which a growing mark's carriers are chosen
N_STANDARDISING = 64
MAX_MARKS_PER_CLASS = 3
MAX_PROTOTYPES = 400

# All that follows was set by hand on planted and clean sets.
# The denominator of the exclusiveness is MATCH_CEILING - b, and at least MIN_HEADROOM.
MATCH_CEILING = 1.02
MIN_HEADROOM = 0.22

# A seed's exclusiveness is measured in the textures and in the pixels. These bound the mean and the lower of the two.
MIN_MEAN_EXCLUSIVENESS = 0.4
MIN_EACH_EXCLUSIVENESS = 0.28
DECISIVE_EXCLUSIVENESS = 0.58  # This is enough in the textures alone. No part of a real subject reached it.
# Hysteresis thresholds: an outline has the cells above the lower one that are connected to a cell above the higher.
OUTLINE_LOW = 0.15
OUTLINE_HIGH = 0.4
MAX_HOLE_AREA = 0.15  # of the picture. The blank middle of a label is part of the mark. The inside of a frame is not.
MIN_SEPARATION = 3.3  # Cohen's d between carriers and other images. Cutting a normal distribution in two gives 2.7.
MIN_UNSEEN_STRENGTH = 0.62  # of a rare mark, in carriers that gave it no prototype
MIN_USUAL_SHARE = 0.5  # A mark's usual cells are covered in more than this share of its carriers.
# A backdrop has more than this share of flat cells, and its outlines overlap less than this (intersection over union).
MIN_BACKDROP_FLATNESS = 0.3
MAX_BACKDROP_OVERLAP = 0.75
MAX_SIDE_SPREAD = 1.5  # in cells. Nine planted marks stayed under 0.9, and three textures and a dog's face exceeded 2.

# For matching pixels.
PATCH_SIDE = 16
MIN_DETAIL = 0.03  # in intensity from 0 to 1. A cell with less is flat.


@dataclass(frozen=True, eq=False)
class MarkDetector(Detectors):
    """One concept with many prototypes, which are the `vectors`. Its map gives each cell's best match among them."""

    early_layers: list[str]
    mean: Tensor
    scale: Tensor
    n_cells: int = 1  # The strength is the mean of this many of the map's highest cells.
    usual_cells: Tensor | None = None  # height x width: where the mark usually is
    is_plain = False

    def __len__(self) -> int:
        return 1

    @property
    def layers(self) -> list[str]:
        return self.early_layers

    def select(self, concept: int) -> Self:
        return self

    def maps_from(self, grids: Mapping[str, Tensor]) -> Tensor:
        return self.maps(self.textures(grids))

    def textures(self, grids: Mapping[str, Tensor]) -> Tensor:
        """images x height x width x channels"""
        return F.normalize((_concatenated(grids, self.layers) - self.mean) / self.scale, dim=3)

    def maps(self, grids: Tensor) -> Tensor:
        """Here `grids` are what `textures` gives."""
        return super().maps(grids).amax(1, keepdim=True)

    def strengths(self, maps: Tensor) -> Tensor:
        """images x 1"""
        return maps.flatten(2).topk(self.n_cells).values.mean(2)


def outlines(maps: Tensor, usual_cells: Tensor | None = None) -> np.ndarray:
    """images x height x width: the cells of a mark, with small holes filled.

    An outline also spreads over the `usual_cells`, because a background of the mark's own colour can hide part of it.
    """
    from scipy.ndimage import binary_fill_holes, binary_propagation

    is_usual = False if usual_cells is None else usual_cells.cpu().numpy()
    found = []
    for values in maps.cpu().numpy():
        core = values > max(min(OUTLINE_HIGH, 0.8 * values.max()), OUTLINE_LOW)
        connected = binary_propagation(core, np.ones((3, 3), bool), (values > OUTLINE_LOW) | is_usual)
        filled = binary_fill_holes(connected)
        hole_area = (filled & ~connected).mean()
        found.append(filled if hole_area < MAX_HOLE_AREA else connected)
    return np.stack(found)


def mark_threshold(strengths: np.ndarray, in_class: np.ndarray) -> float:
    """Otsu's threshold, with a floor. For a rare mark, Otsu's alone would split the many images that lack it."""
    floor = float(np.sort(strengths)[-MIN_CARRIERS:].mean()) / 2.5
    return max(carrier_threshold(strengths, in_class).threshold, floor)


def _concatenated(grids: Mapping[str, Tensor], layers: list[str]) -> Tensor:
    """The channels of all the layers, on the grid of the first."""
    size = grids[layers[0]].shape[1:3]
    parts = [F.interpolate(grids[name].float().permute(0, 3, 1, 2), size, mode="bilinear") for name in layers]
    return torch.cat(parts, 1).permute(0, 2, 3, 1)


class _Sides(NamedTuple):
    """The numbers of some images that have a mark, and of some that lack it."""

    carriers: np.ndarray
    rest: np.ndarray


class MarkSearch:
    """Seeks a mark's seed in sets of images, and grows it. Held-out images are not used for discovery."""

    def __init__(self, scan: ScanResult, reader: ImageReader, seed: int) -> None:
        self._labels = scan.labels
        self._reader = reader
        self._order = scan.shuffled(scan.searched, seed)
        layers = reader.early_layers
        grids = _concatenated(reader.grids(self._order[:N_STANDARDISING], layers), layers)
        self._shape = grids.shape[1:3]
        rows = grids.flatten(0, 2)
        scale = rows.std(0) + 0.1 * rows.std(0).mean() + 1e-12
        self._empty_detector = MarkDetector(layers[0], rows[:0], rows[:0, 0], True, layers, rows.mean(0), scale)
        self._rejected: list[MarkDetector] = []
        self.marks: dict[MarkDetector, int] = {}  # each with the class that it was found in

    def search_class(self, label: int, carriers_by_concept: list[np.ndarray]) -> None:
        """Search the whole class, and then the carriers of each concept that this could have missed."""
        in_class = self._labels == label
        self.search_among(label, in_class)
        for carried in carriers_by_concept:
            is_rare_in_class = carried[self._sample(in_class)].mean() < 0.5
            is_common_elsewhere = carried[self._sample(~in_class)].mean() > 0.1
            if is_rare_in_class or is_common_elsewhere:
                self.search_among(label, carried)

    @torch.no_grad()
    def search_among(self, label: int, carried: np.ndarray) -> None:
        """Add to `marks` what the carriers in this class have, and the non-carriers of other classes lack."""
        in_class = self._labels == label
        start = _Sides(self._sample(in_class & carried, N_COMPARED), self._sample(~in_class & ~carried, N_COMPARED))
        if min(len(start.carriers), len(start.rest)) < MIN_CARRIERS:
            return
        for _ in range(MAX_MARKS_PER_CLASS):
            mark = self._seed(start)
            for _ in range(2):
                if mark is not None:
                    mark = self._grow(mark, in_class)
            if mark is None:
                return
            sides = self._split_by_threshold(mark, in_class, MIN_SEPARATION)
            if sides is None:
                return
            inside = outlines(mark.maps(self._textures(sides.carriers).unflatten(1, self._shape))[:, 0])
            is_scenery = _follows_the_subject(inside) or self._is_backdrop(inside, sides.carriers)
            if is_scenery or not self._generalises(mark, inside, sides):
                self._rejected.append(mark)
            else:
                self.marks[replace(mark, usual_cells=torch.from_numpy(inside.mean(0) > MIN_USUAL_SHARE))] = label

    def _sample(self, among: np.ndarray, limit: int | None = None) -> np.ndarray:
        return self._order[among[self._order]][:limit]

    def _textures(self, images: np.ndarray) -> Tensor:
        return self._empty_detector.textures(self._reader.grids(images, self._reader.early_layers)).flatten(1, 2)

    def _seed(self, sides: _Sides) -> MarkDetector | None:
        """A detector with a few prototypes, if about a quarter of the probes have a cell that is exclusive enough."""
        textures = self._textures(sides.carriers)
        others = self._textures(sides.rest)
        details = self._details(sides.carriers)
        exclusiveness = _cell_exclusiveness(textures, others, N_PROBES)
        is_candidate = self._has_detail(details[:N_PROBES]) & ~self._near_known_marks(textures[:N_PROBES])
        peaks, peak_cells = torch.where(is_candidate, exclusiveness, -1).max(1)
        # Near-copies of one photograph, or drawings in one style, are exclusive in every cell. So subtract the median.
        in_textures = peaks - exclusiveness.median(1).values.clamp(min=0)
        if in_textures.quantile(0.7) < MIN_EACH_EXCLUSIVENESS:
            return None  # Matching the pixels is slow, and could not change the result.
        in_pixels = self._pixel_exclusiveness(details, self._details(sides.rest), peak_cells)
        both = torch.stack([in_textures, in_pixels])
        # A score of 1 or more passes.
        scores = torch.minimum(both.mean(0) / MIN_MEAN_EXCLUSIVENESS, both.amin(0) / MIN_EACH_EXCLUSIVENESS)
        scores = torch.maximum(scores, in_textures / DECISIVE_EXCLUSIVENESS)
        if scores.quantile(0.7) < 1:
            return None
        best = int(scores.argmax())
        places = torch.stack(torch.unravel_index(torch.arange(textures.shape[1]), self._shape), 1).to(textures.device)
        is_next_to_peak = (places - places[peak_cells[best]]).abs().amax(1) <= 1
        rows = textures[best, is_next_to_peak & (exclusiveness[best] > 0.6 * peaks[best])]
        return self._detector(rows, textures, others, n_cells=1)

    def _split_by_threshold(self, mark: MarkDetector, in_class: np.ndarray, min_separation: float = 0) -> _Sides | None:
        """The mark's carriers in the class, and other images. None if they are too few or not separated enough."""
        images = np.concatenate([self._sample(in_class, N_SCORED), self._sample(~in_class, N_SCORED)])
        is_own = in_class[images]
        batches = self._reader.batches(images, mark.layers)
        strengths = np.concatenate([mark.first_strengths(grids) for _, grids in batches])
        carried = strengths > mark_threshold(strengths, is_own)
        if carried.all() or not carried.any() or standardised_gap(strengths, carried) < min_separation:
            return None
        # Non-carriers of the same class keep the class itself, and any second mark, from seeming exclusive.
        # The strongest quarter of them are left out, because they may be carriers that were missed.
        own_without = images[~carried & is_own]
        weakest = np.argsort(strengths[~carried & is_own])[: len(own_without) * 3 // 4]
        own_without = own_without[np.sort(weakest)][: N_COMPARED // 2]
        rest = np.concatenate([own_without, images[~carried & ~is_own]])[:N_COMPARED]
        carriers = images[carried & is_own][:N_COMPARED]
        if min(len(carriers), len(rest)) < MIN_CARRIERS:
            return None
        return _Sides(carriers, rest)

    def _grow(self, mark: MarkDetector, in_class: np.ndarray) -> MarkDetector | None:
        """A detector of all that is exclusive to the carriers of this one."""
        sides = self._split_by_threshold(mark, in_class)
        if sides is None:
            return None
        textures = self._textures(sides.carriers)
        others = self._textures(sides.rest)
        exclusiveness = _cell_exclusiveness(textures, others, N_PROTOTYPE_IMAGES)
        # A flat area such as a sky is slightly exclusive whenever only one class has it.
        is_flat = ~self._has_detail(self._details(sides.carriers[:N_PROTOTYPE_IMAGES]))
        exclusiveness[is_flat & (exclusiveness < DECISIVE_EXCLUSIVENESS)] = 0
        exclusiveness[self._near_known_marks(textures[:N_PROTOTYPE_IMAGES])] = 0
        inside = torch.from_numpy(outlines(exclusiveness.unflatten(1, self._shape))).flatten(1).to(textures.device)
        if not inside.any():
            return None
        rows = textures[: len(inside)][inside][:MAX_PROTOTYPES]
        return self._detector(rows, textures, others, n_cells=max(int(inside.sum(1).median()) // 2, 1))

    def _is_backdrop(self, inside: np.ndarray, carriers: np.ndarray) -> bool:
        """A white studio backdrop is as flat and exact as a frame. But its outline follows the subject, and varies."""
        inside = inside.reshape(len(inside), -1)
        is_flat = ~self._has_detail(self._details(carriers)).cpu().numpy()
        is_usual = inside.mean(0) > MIN_USUAL_SHARE
        overlap = (inside & is_usual).sum() / max((inside | is_usual).sum(), 1)
        return bool((inside & is_flat).sum() > MIN_BACKDROP_FLATNESS * inside.sum() and overlap < MAX_BACKDROP_OVERLAP)

    def _generalises(self, mark: MarkDetector, inside: np.ndarray, sides: _Sides) -> bool:
        """Whether prototypes from half of the carriers find the mark in the other half.

        If there are few carriers, most gave prototypes, and so they match the detector whatever they show.
        """
        if len(sides.carriers) >= N_COMPARED:
            return True
        textures = self._textures(sides.carriers)
        training = textures[::2]
        unseen = textures[1::2].unflatten(1, self._shape)
        rows = training[torch.from_numpy(inside[::2]).flatten(1).to(textures.device)]
        if not len(rows):
            return False
        detector = self._detector(rows, training, self._textures(sides.rest), mark.n_cells)
        return bool(detector.strengths(detector.maps(unseen)).median() >= MIN_UNSEEN_STRENGTH)

    def _has_detail(self, details: Tensor) -> Tensor:
        """images x cells"""
        return F.adaptive_max_pool2d(details.abs(), self._shape).flatten(1) > MIN_DETAIL

    def _near_known_marks(self, textures: Tensor) -> Tensor:
        """images x cells: on or beside a mark that was found or rejected before."""
        known = textures.new_zeros(len(textures), 1, *self._shape)
        for mark in [*self.marks, *self._rejected]:
            known += mark.maps(textures.unflatten(1, self._shape)) > OUTLINE_LOW
        return F.max_pool2d(known, 3, 1, 1).flatten(1) > 0

    def _detector(self, rows: Tensor, textures: Tensor, others: Tensor, n_cells: int) -> MarkDetector:
        """Each row gives a prototype: the mean of its best matches, which averages out the scene behind the mark."""
        cosines, places = torch.einsum("pc,inc->pin", rows, textures).max(2)
        best_images = cosines.topk(max(len(textures) // 4, 2)).indices
        prototypes = F.normalize(textures[best_images, places.gather(1, best_images)].mean(1))
        in_others = _best_matches(prototypes, others)
        baseline = _baseline(in_others)
        exclusiveness = _exclusiveness(_best_matches(prototypes, textures), in_others)
        # A prototype from the mark's edge is partly scenery and less exclusive, so it counts for less.
        scale = (exclusiveness / 0.5).clamp(0, 1) / _headroom(baseline)
        vectors = prototypes * scale[:, None]
        return replace(self._empty_detector, vectors=vectors, offsets=-baseline * scale, n_cells=n_cells)

    def _details(self, images: np.ndarray) -> Tensor:
        """images x 1 x height x width: the thumbnails after a high-pass filter."""
        from scipy.ndimage import gaussian_filter

        size = (THUMBNAIL_SIZE, THUMBNAIL_SIZE)
        thumbnails = [self._reader.data.thumbnail(image).convert("L") for image in images]
        greys = np.array([thumbnail.resize(size, Image.Resampling.BICUBIC) for thumbnail in thumbnails]) / 255
        details = greys - gaussian_filter(greys, (0, 1.5, 1.5))
        return torch.from_numpy(details).float()[:, None].to(self._empty_detector.mean.device)

    def _pixel_exclusiveness(self, details: Tensor, others: Tensor, cells: Tensor) -> Tensor:
        """The exclusiveness of one cell in each probe, where a match is the correlation of the pixels around it."""
        centres = (torch.stack(torch.unravel_index(cells.cpu(), self._shape), 1) + 0.5) / torch.tensor(self._shape)
        corners = (THUMBNAIL_SIZE * centres - PATCH_SIDE / 2).round().long().clamp(0, THUMBNAIL_SIZE - PATCH_SIDE)
        patches = torch.stack(
            [details[i, :, y : y + PATCH_SIDE, x : x + PATCH_SIDE] for i, (y, x) in enumerate(corners.tolist())]
        )
        patches = F.normalize(patches.flatten(1)).view_as(patches)

        def best_correlations(images: Tensor) -> Tensor:
            norms = _sliding_products(images.square(), torch.ones_like(patches[:1])).clamp(min=0).sqrt()
            return (_sliding_products(images, patches) / (norms + MIN_DETAIL)).amax((2, 3)).T

        is_another_image = ~torch.eye(len(cells), len(details), dtype=torch.bool, device=details.device)
        in_carriers = best_correlations(details)[is_another_image].view(len(cells), -1)
        return _exclusiveness(in_carriers, best_correlations(others))


def _follows_the_subject(inside: np.ndarray) -> bool:
    """A regular texture recurs as exactly as a stamp does. But it lies on the subject, and changes its size with it.

    A mark's outline may spill over the subject too. Its usual cells then still lie towards the edge.
    """
    lower, upper = np.quantile(np.sqrt(inside.sum((1, 2))), [0.25, 0.75])
    centres = (np.moveaxis(np.indices(inside.shape[1:]), 0, -1) + 0.5) / inside.shape[1:]
    distances = np.abs(centres - 0.5).max(-1)
    shares = inside.mean(0)
    is_central = all(
        (cells * (distances - distances.mean())).sum() <= 0 for cells in (shares, shares > MIN_USUAL_SHARE)
    )
    return bool(is_central and upper - lower > MAX_SIDE_SPREAD)


def _sliding_products(images: Tensor, patches: Tensor) -> Tensor:
    """images x patches x height x width. It equals `conv2d`, which is several times slower for patches this large."""
    size = images.shape[2:]
    products = torch.fft.irfft2(torch.fft.rfft2(images) * torch.fft.rfft2(patches[:, 0], size).conj(), size)
    return products[..., : 1 - PATCH_SIDE, : 1 - PATCH_SIDE]


def _cell_exclusiveness(textures: Tensor, others: Tensor, n_probes: int) -> Tensor:
    """probes x cells, for the first of the carriers' `textures`."""
    rows = []
    for i, probe in enumerate(textures[:n_probes]):
        other_carriers = torch.cat([textures[:i], textures[i + 1 :]])
        rows.append(_exclusiveness(_best_matches(probe, other_carriers), _best_matches(probe, others)))
    return torch.stack(rows)


def _best_matches(rows: Tensor, textures: Tensor) -> Tensor:
    """rows x images: each row's highest cosine in each image."""
    return (rows @ textures.flatten(0, 1).T).unflatten(1, textures.shape[:2]).amax(2)


def _exclusiveness(in_carriers: Tensor, in_others: Tensor) -> Tensor:
    """Only a quarter of the carriers must match, because a mark may vary and may be missing from some."""
    baseline = _baseline(in_others)
    return (in_carriers.quantile(0.75, dim=1) - baseline) / _headroom(baseline)


def _baseline(in_others: Tensor) -> Tensor:
    """How well each row matches by chance."""
    return in_others.quantile(0.85, dim=1)


def _headroom(baseline: Tensor) -> Tensor:
    """The minimum keeps a slightly better match from counting for much where every image matches well."""
    return (MATCH_CEILING - baseline).clamp(min=MIN_HEADROOM)
