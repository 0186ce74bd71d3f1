"""Where a method looks for its concepts: in the positions of whole images, in patches or in segments."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..models import SplitModel
from ..models.activations import Activations
from ..utils.memory import releasing_memory
from ..utils.messages import first_line
from ..utils.progress import progress

PATCH_STRIDE_SHARE = 0.8  # of a patch's side, as in CRAFT
# These three follow ACE.
SEGMENT_BACKGROUND = 117 / 255
MIN_SEGMENT_AREA = 0.001  # of the image
MAX_SEGMENT_OVERLAP = 0.5  # intersection over union with a segment of a coarser scale

Sample = tuple[Tensor, Tensor]  # the rows, and the image that each row comes from
Sampler = Callable[[Activations, int], Sample]  # the second argument is the seed


@dataclass(frozen=True)
class Positions:
    """Every position of every image, or a seeded sample of `max_rows` positions if there are more."""

    max_rows: int = 20_000

    def __call__(self, activations: Activations, seed: int) -> Sample:
        rows = activations.rows
        if len(rows) <= self.max_rows:
            return rows, activations.image_of_row
        shuffled = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed))
        chosen = shuffled[: self.max_rows].sort().values
        return rows[chosen], activations.image_of_row[chosen]


@dataclass(frozen=True)
class Patches:
    """Overlapping squares, each pooled to one row. CRAFT enlarges them to the input's size, and FACE does not."""

    resized: bool
    size: int = 64
    images: int | None = None  # only this many images are used, from the first

    def __call__(self, activations: Activations, seed: int) -> Sample:
        return _sample_pieces(activations[: self.images], ("patches", self.resized, self.size), self.pieces)

    def squares(self, image: Tensor) -> Tensor:
        """patches x colours x size x size, from one input."""
        size = min(self.size, min(image.shape[1:]) // 2)  # Small inputs get small patches.
        stride = max(1, int(PATCH_STRIDE_SHARE * size))
        return image.unfold(1, size, stride).unfold(2, size, stride).flatten(1, 2).transpose(0, 1)

    def pieces(self, model: SplitModel, image: Tensor) -> Tensor:
        """The squares as inputs of the network."""
        squares = self.squares(image)
        return F.interpolate(squares, image.shape[1:], mode="bilinear") if self.resized else squares


@dataclass(frozen=True)
class FewPatches(Patches):
    """A few random patches of each image. With the same number of forward passes, a fit sees many more images."""

    count: int = 4

    def __call__(self, activations: Activations, seed: int) -> Sample:
        cache_key = ("patches", self.resized, self.size, self.count)
        return _sample_pieces(activations[: self.images], cache_key, self.pieces)

    def squares(self, image: Tensor) -> Tensor:
        """The image's pixels seed the draw, so that every method and seed gets the same patches."""
        squares = super().squares(image)
        generator = np.random.default_rng(zlib.crc32(image.numpy().tobytes()))
        return squares[generator.permutation(len(squares))[: self.count]]


@dataclass(frozen=True)
class Segments:
    """ACE's superpixels at three scales, each alone on grey and enlarged. An image takes about 110 forward passes."""

    images: int = 10  # only this many images are used, from the first
    scales: tuple[int, ...] = (15, 50, 80)

    def __call__(self, activations: Activations, seed: int) -> Sample:
        return _sample_pieces(activations[: self.images], ("segments", self.scales), self.pieces)

    def pieces(self, model: SplitModel, image: Tensor) -> Tensor:
        """One input's segments, as inputs of the network."""
        pixels = model.preprocess.to_pixels(image)
        pieces = []
        for mask in self._masks(np.asarray(model.preprocess.picture(image))):
            ys, xs = mask.nonzero()
            on_grey = torch.where(torch.from_numpy(mask), pixels, SEGMENT_BACKGROUND)
            box = on_grey[None, :, ys.min() : ys.max() + 1, xs.min() : xs.max() + 1]
            enlarged = F.interpolate(box, mask.shape, mode="bicubic").clamp(0, 1)
            pieces.append(model.preprocess.from_pixels(enlarged))
        return torch.cat(pieces)

    def _masks(self, picture: np.ndarray) -> list[np.ndarray]:
        """The segments, except tiny ones and those that mostly repeat a segment of a coarser scale."""
        from skimage.segmentation import slic

        masks: list[np.ndarray] = []
        for scale in self.scales:
            coarser = list(masks)
            labels = slic(picture, scale, compactness=20, sigma=1)
            for label in np.unique(labels):
                mask = labels == label
                if mask.mean() > MIN_SEGMENT_AREA and not any(_mostly_overlap(mask, other) for other in coarser):
                    masks.append(mask)
        return masks


def _mostly_overlap(mask: np.ndarray, other: np.ndarray) -> bool:
    return bool(np.count_nonzero(mask & other) / np.count_nonzero(mask | other) > MAX_SEGMENT_OVERLAP)


@torch.no_grad()
def pooled_rows(model: SplitModel, pieces: Tensor) -> Tensor:
    """pieces x channels: the spatial mean of each piece's activations."""
    try:
        folded = model.folded
        return model.in_batches(lambda batch: folded.features(batch)[0].float().mean((2, 3)), pieces)
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, AssertionError, ValueError) as error:
        raise ValueError(
            f"The model cannot take patches of shape {tuple(pieces.shape[1:])} ({first_line(error)}). "
            "Use method 'craft', which enlarges them, or 'aligned-nmf'."
        ) from error


def _sample_pieces(activations: Activations, cache_key: object, cut: Callable[[SplitModel, Tensor], Tensor]) -> Sample:
    """Cut each image into pieces, and pool each piece to a row. Each photo caches its rows for later fits."""
    for photo in releasing_memory(progress(activations.photos, "Cutting up images")):
        if cache_key not in photo.samples:
            pieces = cut(activations.model, photo.read_input())
            photo.samples[cache_key] = pooled_rows(activations.model, pieces)
    rows_by_image = [photo.samples[cache_key] for photo in activations.photos]
    rows = torch.cat(rows_by_image)
    image_of_row = torch.repeat_interleave(torch.tensor([len(part) for part in rows_by_image]))
    return rows, image_of_row.to(rows.device)
