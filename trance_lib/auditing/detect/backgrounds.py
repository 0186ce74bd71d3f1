"""A class's background: detecting it at the rim of its pictures, and outlining the subject in front of it."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...models.encoders import JUDGE, load_encoder
from ..data.contents import Contents
from .detectors import IMAGES_AT_ONCE, Detectors, whole_picture_detectors

INPUT_SIDE = 168  # of the picture that DINOv2 is shown: three quarters of its usual side, for time
GRID_SIDE = 12  # its patches are 14 px wide
CPU = torch.device("cpu")
ENCODER_BATCH_SIZE = 16  # for memory
# The shares of a picture's tokens, ranked by attention, that first stand for subject and background. Set by eye.
ATTENDED_SHARE = 0.1
IGNORED_SHARE = 0.4
# A token nearer to the boundary than this could lie on either side. DINOv2-small's tokens are about 48 long.
BOUNDARY_MARGIN = 2.0
# Set, with the margin, on training images of HAM10000, Waterbirds and BAR. tests/benchmarks/outlines.py measures it.
MIN_STABILITY = 0.7
STABILITY_SIDE = 4 * GRID_SIDE  # Areas are counted on a finer grid, since a small subject covers few tokens.


class RimDetectors(Detectors):
    """Concepts that are read along a picture's edge, where its subject seldom is."""

    is_plain = False

    def strengths(self, maps: Tensor) -> Tensor:
        """images x concepts"""
        return _mean_along_rim(maps)


def rim_means(grids: Tensor) -> np.ndarray:
    """images x channels"""
    parts = [_mean_along_rim(batch.float().permute(0, 3, 1, 2)) for batch in grids.split(IMAGES_AT_ONCE)]
    return torch.cat(parts).cpu().double().numpy()


def rim_concepts(layer: str, means: np.ndarray, labels: np.ndarray, device: torch.device) -> RimDetectors:
    """How each class's `rim_means` differ from the others'. The concepts are in the order of the sorted labels."""
    variances = means.var(0)
    variances += 0.1 * variances.mean() + 1e-20
    total = means.sum(0)
    gaps = []
    for label in np.unique(labels):
        own = means[labels == label]
        gaps.append(own.mean(0) - (total - own.sum(0)) / (len(means) - len(own)))
    whole = whole_picture_detectors(layer, np.stack(gaps) / variances, means, device)
    return RimDetectors(layer, whole.vectors, whole.offsets, are_local=False)


def _mean_along_rim(maps: Tensor) -> Tensor:
    return torch.cat([maps[:, :, [0, -1]].flatten(2), maps[:, :, :, [0, -1]].flatten(2)], 2).mean(2)


@dataclass(frozen=True, eq=False)
class SubjectSegmenter:
    """Outlines a picture's subject by a linear boundary among DINOv2's patch tokens, and checks the outline."""

    direction: np.ndarray
    offset: float
    # By picture: each token's signed distance from the boundary, which is positive on the subject.
    _distances: dict[bytes, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, pictures: Sequence[Image.Image], device: torch.device = CPU) -> Self:
        """The boundary lies midway between the mean tokens of subject and background, over pictures of all classes."""
        inputs = list(map(_encoder_input, pictures))
        tokens, attention, _ = encode(inputs, device)
        ranked = np.take_along_axis(tokens, attention.argsort(1)[..., None], 1)
        attended = ranked[:, -round(ATTENDED_SHARE * GRID_SIDE**2) :]
        ignored = ranked[:, : round(IGNORED_SHARE * GRID_SIDE**2)]
        subjects = cls._between(attended.mean((0, 1)), ignored.mean((0, 1)))

        # Attention covers only some of a subject: a face, but not its hair. So the means are taken again, from the
        # first outlines and from what they leave of the rim.
        inside = subjects._distances_of(tokens) > 0
        on_rim = np.pad(np.zeros((GRID_SIDE - 2, GRID_SIDE - 2), bool), 1, constant_values=True).ravel()
        outside = ~inside & on_rim
        if inside.any() and outside.any():
            subjects = cls._between(tokens[inside].mean(0), tokens[outside].mean(0))
        subjects._remember(inputs, tokens)
        return subjects

    @classmethod
    def _between(cls, subject: np.ndarray, background: np.ndarray) -> Self:
        direction = (subject - background).astype(float)
        return cls(direction, -float(direction @ (subject + background)) / 2)

    def mask(self, picture: Image.Image) -> np.ndarray:
        """height x width: true on the subject, and on what it encloses.

        A picture that is new to the segmenter is encoded on the CPU, as it must be in a user's DataLoader.
        """
        from scipy.ndimage import binary_fill_holes

        (distances,) = self._distance_maps([_encoder_input(picture)], CPU)
        return binary_fill_holes(_resized(distances, picture.size) > 0)

    def are_sound(self, pictures: Sequence[Image.Image], device: torch.device = CPU) -> np.ndarray:
        """For each picture, whether its outline can be trusted. The outlines are kept for `mask`."""
        return self._are_sound(list(map(_encoder_input, pictures)), device)

    def are_sound_in(self, contents: Contents, images: np.ndarray) -> np.ndarray:
        """The same for numbered images, on the device of the model that reads them."""
        parts = [self._are_sound(inputs, contents.loader.device) for inputs in encoder_inputs(contents, images)]
        return np.concatenate([np.zeros(0, bool), *parts])

    def _are_sound(self, inputs: list[np.ndarray], device: torch.device) -> np.ndarray:
        return np.array([stability(each) >= MIN_STABILITY for each in self._distance_maps(inputs, device)], bool)

    def _distance_maps(self, inputs: list[np.ndarray], device: torch.device) -> list[np.ndarray]:
        keys = list(map(_key, inputs))
        new = [each for each, key in zip(inputs, keys) if key not in self._distances]
        if new:
            self._remember(new, encode(new, device).tokens)
        return [self._distances[key] for key in keys]

    def _remember(self, inputs: list[np.ndarray], tokens: np.ndarray) -> None:
        for pixels, distances in zip(inputs, self._distances_of(tokens), strict=True):
            self._distances[_key(pixels)] = distances.reshape(GRID_SIDE, GRID_SIDE).astype(np.float32)

    def _distances_of(self, tokens: np.ndarray) -> np.ndarray:
        return (tokens @ self.direction + self.offset) / max(np.linalg.norm(self.direction), 1e-20)


def stability(distances: np.ndarray) -> float:
    """The intersection over union of the outlines with the boundary moved by the margin either way.

    It is taken for the subject or the background, whichever is smaller, so a picture that lacks either scores 0.
    """
    distances = _resized(distances, (STABILITY_SIDE, STABILITY_SIDE))
    certain = min((distances > BOUNDARY_MARGIN).sum(), (distances < -BOUNDARY_MARGIN).sum())
    doubtful = (np.abs(distances) <= BOUNDARY_MARGIN).sum()
    return float(certain / max(certain + doubtful, 1))


def _resized(distances: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(Image.fromarray(distances).resize(size, Image.Resampling.BICUBIC))


def _encoder_input(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture.convert("RGB").resize((INPUT_SIDE, INPUT_SIDE), Image.Resampling.BICUBIC))


def _key(pixels: np.ndarray) -> bytes:
    return hashlib.sha1(pixels.tobytes()).digest()


def encoder_inputs(contents: Contents, images: np.ndarray) -> Iterator[list[np.ndarray]]:
    """What `encode` takes for these images, a batch at a time."""
    for batch in contents.load(partial(_read_encoder_input, contents), contents.loader.split(images.tolist())):
        yield list(batch.inputs.numpy())


def _read_encoder_input(contents: Contents, image: int) -> tuple[Tensor, None]:
    return torch.tensor(_encoder_input(contents.picture(image))), None


class Encoded(NamedTuple):
    """What DINOv2 computes for some pictures."""

    tokens: np.ndarray  # pictures x patches x channels
    attention: np.ndarray  # pictures x patches: how much the class token attends to each
    class_tokens: np.ndarray  # pictures x channels


@torch.no_grad()
def encode(inputs: list[np.ndarray], device: torch.device) -> Encoded:
    mean = torch.tensor([0.485, 0.456, 0.406], device=device)
    std = torch.tensor([0.229, 0.224, 0.225], device=device)
    tokens = []
    attention = []
    for pixels in torch.from_numpy(np.stack(inputs)).split(ENCODER_BATCH_SIZE):
        normalised = (pixels.to(device) / 255 - mean) / std
        output = _network(device)(normalised.permute(0, 3, 1, 2), output_attentions=True)
        tokens.append(output.last_hidden_state)
        attention.append(output.attentions[-1][:, :, 0, 1:].mean(1))
    all_tokens = torch.cat(tokens).cpu().numpy()
    return Encoded(all_tokens[:, 1:], torch.cat(attention).cpu().numpy(), all_tokens[:, 0])


@lru_cache(maxsize=2)
def _network(device: torch.device) -> Any:
    return load_encoder(JUDGE, device, attn_implementation="eager")  # Only this gives the attention.
