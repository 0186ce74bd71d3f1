"""Each concept's examples among the training images: prototypes, criticisms and the clearest ones."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from ..images.decoding import from_jpeg, to_jpeg
from ..images.loader import Loader
from ..models.activations import Activations, to_maps
from ..models.photos import Photo
from .close_ups import close_up
from .mmd_critic import rbf_kernel, select_criticisms, select_prototypes

N_PROTOTYPES = 5
N_CRITICISMS = 2
MIN_CANDIDATES = 2 * N_PROTOTYPES
MAX_CANDIDATES = 200
MAX_CANDIDATE_BYTES = 2**29  # With hundreds of concepts, each gets fewer candidates.
MIN_CLEAR_PEAK = 0.15  # of the concept's highest peak; a fainter example may show something else
BATCHES_BETWEEN_CLEAN_UPS = 32


@dataclass(frozen=True)
class Example:
    """One training image, and where a concept lies in it."""

    image: int  # its index among the fitted images
    map: np.ndarray  # the concept's strength, height x width
    name: str | None  # None if the file was saved without pictures
    picture: np.ndarray | None  # a thumbnail; None in the same case
    crop: bytes | None = field(default=None, repr=False)  # the close-up as a JPEG, cut from the original file

    def close_up(self) -> Image.Image:
        """The part of the image where the concept is. Without a stored crop, it is cut from the thumbnail."""
        if self.picture is None:
            raise ValueError("This example was saved without its picture.")
        if self.crop is None:
            return close_up(Image.fromarray(self.picture), self.map)
        return from_jpeg(self.crop)


@dataclass
class Gallery:
    """One concept's examples and names."""

    concept: int
    prototypes: list[Example]
    criticisms: list[Example]
    ceiling: float  # the strength that a heat map draws in full red: the median peak among the candidates
    name: str = ""  # given by the user
    clearest: list[Example] = field(default_factory=list)  # the distinct images in which the concept peaks highest
    suggestion: str = ""  # a name given by a model
    embeddings: dict[str, np.ndarray] = field(default_factory=dict, repr=False, compare=False)  # by naming model

    @property
    def examples(self) -> list[Example]:
        """The examples that are shown as close-ups: the clearest ones, or the prototypes if there are none."""
        return self.clearest or self.prototypes

    @property
    def label(self) -> str:
        """What figures call the concept."""
        if self.name:
            return f"{self.name} ({self.concept})"
        if self.suggestion:
            return f"{self.suggestion}? ({self.concept}, model-labelled)"
        return f"concept {self.concept}"


class Candidates:
    """For each concept, the fifth of the images in which it is strongest. Its examples are chosen among those.

    Images are added one batch at a time, and nothing is kept of those that are no concept's candidate.
    """

    def __init__(self, n_concepts: int, n_images: int, map_shape: Sequence[int], device: torch.device) -> None:
        channels, height, width = map_shape
        bytes_per_slot = 4 * n_concepts * (channels + height * width)
        n_slots = min(n_images // 5, MAX_CANDIDATES, MAX_CANDIDATE_BYTES // bytes_per_slot)
        n_slots = max(n_slots, MIN_CANDIDATES)
        self._top = TopK(n_concepts, n_slots, (height, width), device, floor=0)
        self._descriptors = np.zeros((n_concepts, n_slots, channels), np.float32)
        self._photos: dict[int, Photo] = {}
        self._n_batches = 0

    def add(self, images: Sequence[int], batch: Activations, codes: Tensor) -> None:
        """Consider a batch. An image's descriptor is the sum of its activations, weighted by the concept's map."""
        maps = to_maps(codes, batch.maps.shape[2:]).transpose(0, 1)
        concepts, slots, offered = self._top.offer(torch.tensor(images), maps.mean((2, 3)), maps)
        by_image = offered.argsort(stable=True)
        concepts = concepts[by_image]
        places = torch.stack([concepts, slots[by_image], offered[by_image]]).cpu().numpy()
        concepts_by_image = concepts.split(np.bincount(places[2], minlength=len(batch)).tolist())
        rows = batch.rows.unflatten(0, (len(batch), -1))
        descriptors = torch.cat([codes[i].T[own].clamp(min=0) @ rows[i] for i, own in enumerate(concepts_by_image)])
        # Without normalising, the weakest images would lie closest together and be chosen first.
        self._descriptors[places[0], places[1]] = F.normalize(descriptors, eps=1e-30).cpu().numpy()
        self._photos.update(zip(images, batch.photos))
        self._n_batches += 1
        if self._n_batches % BATCHES_BETWEEN_CLEAN_UPS == 0:
            self._photos = {image: self._photos[image] for image in self._top.images.unique().tolist() if image >= 0}

    def galleries(self, loader: Loader) -> list[Gallery]:
        """Each concept's examples. An image is read once, for all the close-ups that are cut from it."""
        best = self._top.best()
        galleries = [self._gallery(best, concept) for concept in range(len(best.scores))]
        lists = [own for each in galleries for own in (each.prototypes, each.criticisms, each.clearest)]
        places_by_image = defaultdict(list)
        for examples in lists:
            for i, example in enumerate(examples):
                places_by_image[example.image].append((examples, i))
        photos = [replace(self._photos[image], samples={}) for image in places_by_image]
        maps = [[examples[i].map for examples, i in places] for places in places_by_image.values()]
        loader = loader.for_images(photo.origin for photo in photos if photo.origin)
        batches = loader.load(_close_ups, loader.split(list(zip(photos, maps))))
        for crops, places in zip((crops for batch in batches for crops in batch.notes), places_by_image.values()):
            for crop, (examples, i) in zip(crops, places):
                examples[i] = replace(examples[i], crop=crop)
        return galleries

    def _gallery(self, best: "Best", concept: int) -> Gallery:
        """Without close-ups. MMD-critic picks the prototypes and criticisms."""
        slots = best.ranked(concept)
        if not len(slots):
            return Gallery(concept, [], [], 0.0)
        kernel = rbf_kernel(self._descriptors[concept, slots])
        prototypes = select_prototypes(kernel, N_PROTOTYPES)
        criticisms = select_criticisms(kernel, prototypes, N_CRITICISMS)
        peaks = best.maps[concept, slots].max((1, 2))
        return Gallery(
            concept,
            prototypes=self._examples(best, concept, slots[prototypes]),
            criticisms=self._examples(best, concept, slots[criticisms]),
            ceiling=float(np.quantile(peaks, 0.5, method="lower")),
            clearest=self._examples(best, concept, self._clearest_slots(best, concept, slots, peaks)),
        )

    def _clearest_slots(self, best: "Best", concept: int, slots: np.ndarray, peaks: np.ndarray) -> np.ndarray:
        """Those with the highest peaks, without duplicate images."""
        slot_by_pixels: dict[bytes, int] = {}
        for i in np.argsort(-peaks, kind="stable")[: 4 * N_PROTOTYPES]:
            if peaks[i] >= MIN_CLEAR_PEAK * peaks.max():
                photo = self._photos[best.images[concept, slots[i]]]
                slot_by_pixels.setdefault(photo.thumbnail.tobytes(), slots[i])
        return np.array(list(slot_by_pixels.values())[:N_PROTOTYPES])

    def _examples(self, best: "Best", concept: int, slots: np.ndarray) -> list[Example]:
        examples = []
        for image, strength in zip(best.images[concept, slots].tolist(), best.maps[concept, slots]):
            photo = self._photos[image]
            examples.append(Example(image, strength, photo.name, photo.thumbnail))
        return examples


def _close_ups(key: tuple[Photo, list[np.ndarray]]) -> tuple[None, list[bytes]]:
    """One for each map. If the file has gone, they are cut from its thumbnail."""
    photo, maps = key
    try:
        view = photo.view()
    except OSError:
        view = Image.fromarray(photo.thumbnail)
    return None, [to_jpeg(close_up(view, each)) for each in maps]


class TopK:
    """For each concept, the `k` images with the highest scores above `floor`, and the concept's map in each.

    It stays on the device. Among equal scores the lowest image index wins, so the order of the offers does not matter.
    """

    def __init__(
        self, n_concepts: int, k: int, map_shape: Sequence[int], device: torch.device, floor: float = -np.inf
    ) -> None:
        self.scores = torch.full((n_concepts, k), float(floor), device=device)
        self.images = torch.full((n_concepts, k), -1, device=device)
        self.maps = torch.zeros(n_concepts, k, *map_shape, device=device)

    def offer(self, images: Tensor, scores: Tensor, maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`scores` and `maps` begin with concepts x offers. Returns each kept offer's concept, slot and position."""
        k = self.scores.shape[1]
        images = images.to(scores.device).expand_as(scores)
        ranks = _ranks(torch.cat([self.scores, scores], 1), torch.cat([self.images, images], 1))
        losers = ranks.topk(scores.shape[1], largest=False, sorted=False).indices
        has_lost = torch.zeros_like(ranks, dtype=torch.bool).scatter_(1, losers, True)
        # Each concept frees as many slots as it keeps offers.
        concepts, slots = has_lost[:, :k].nonzero(as_tuple=True)
        offers = (~has_lost[:, k:]).nonzero()[:, 1]
        self.scores[concepts, slots] = scores[concepts, offers]
        self.images[concepts, slots] = images[concepts, offers]
        self.maps[concepts, slots] = maps[concepts, offers]
        return concepts, slots, offers

    def best(self) -> "Best":
        return Best(self.scores.cpu().numpy(), self.images.cpu().numpy(), self.maps.cpu().numpy())


def _ranks(scores: Tensor, images: Tensor) -> Tensor:
    """Whole numbers that rise with the score, and fall with the image's index among equal scores."""
    magnitudes = scores.abs().view(torch.int32).long()  # A positive float's bits sort as the float does.
    return torch.where(scores < 0, -magnitudes, magnitudes) * 2**32 - images


class Best(NamedTuple):
    """What a `TopK` has kept. The arrays are concepts x slots, and an empty slot has the image -1."""

    scores: np.ndarray
    images: np.ndarray
    maps: np.ndarray

    def ranked(self, concept: int) -> np.ndarray:
        """The filled slots, the best first."""
        order = np.lexsort((self.images[concept], -self.scores[concept]))
        return order[self.images[concept, order] >= 0]
