"""A class's background: finding it at the rim of its pictures, and telling it from the subject."""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .._utils.randomness import own_randomness
from ..models.builders import hub_loading
from ..models.encoders import JUDGE
from .detectors import IMAGES_AT_ONCE, Detectors, looks

SIDE, CELLS = 168, 12  # of the picture that DINOv2 is shown, and of its grid of tokens
ATTENDED, IGNORED = 0.1, 0.4  # the shares of a picture's tokens that stand for its subject, and for its background
LEAST_SUBJECT, MOST_SUBJECT = 0.08, 0.7


class Rim(Detectors):
    """Concepts that are read along a picture's edge, where its subject seldom is."""

    def strengths(self, maps: Tensor) -> Tensor:
        """images x concepts"""
        return _along_the_rim(maps)


def rim_concepts(layer: str, grids: Tensor, labels: np.ndarray) -> Rim:
    """For each class, how the rim of its pictures differs from the others'."""
    parts = [_along_the_rim(some.float().permute(0, 3, 1, 2)) for some in grids.split(IMAGES_AT_ONCE)]
    means = torch.cat(parts).cpu().double().numpy()
    variances = means.var(0) + 0.1 * means.var(0).mean() + 1e-20
    gaps = [means[labels == label].mean(0) - means[labels != label].mean(0) for label in np.unique(labels)]
    return Rim(**vars(looks(layer, np.stack(gaps) / variances, means, grids.device)))


def _along_the_rim(maps: Tensor) -> Tensor:
    return torch.cat([maps[:, :, [0, -1]].flatten(2), maps[:, :, :, [0, -1]].flatten(2)], 2).mean(2)


@dataclass(frozen=True, eq=False)
class Subjects:
    """Outlines a picture's subject, by the direction in DINOv2's tokens that parts what it attends to from the rest."""

    direction: np.ndarray
    offset: float
    _scores: dict[bytes, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, pictures: list[Image.Image]) -> Self:
        """Fisher's discriminant, over pictures of all the classes."""
        seen = [_tokens(_as_shown(picture)) for picture in pictures]
        ranked = np.stack([tokens[attention.argsort()] for tokens, attention in seen]).astype(np.float32)
        subject = np.concatenate(ranked[:, -round(ATTENDED * CELLS**2) :])
        background = np.concatenate(ranked[:, : round(IGNORED * CELLS**2)])
        covariance = (np.cov(subject.T) + np.cov(background.T)) / 2
        ridge = 0.1 * covariance.diagonal().mean() * np.eye(len(covariance))
        direction = np.linalg.solve(covariance + ridge, subject.mean(0) - background.mean(0))
        return cls(direction, -float(direction @ (subject.mean(0) + background.mean(0)) / 2))

    def mask(self, picture: Image.Image) -> np.ndarray:
        """height x width: true on the subject."""
        shown = _as_shown(picture)
        if (key := hashlib.sha1(shown).digest()) not in self._scores:
            self._scores[key] = (_tokens(shown)[0] @ self.direction + self.offset).reshape(CELLS, CELLS).astype("f")
        scores = self._scores[key]
        level = np.clip(0, *np.quantile(scores, [1 - MOST_SUBJECT, 1 - LEAST_SUBJECT]))
        return np.asarray(Image.fromarray(scores).resize(picture.size, Image.Resampling.BICUBIC)) > level


def _as_shown(picture: Image.Image) -> bytes:
    return picture.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC).tobytes()


@lru_cache(maxsize=64)
@torch.no_grad()
def _tokens(shown: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Each patch's token, and how much the class token attends to it. On the processor, as in a loader's workers."""
    pixels = np.frombuffer(shown, np.uint8).reshape(1, SIDE, SIDE, 3) / 255
    inputs = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    output = _network()(torch.from_numpy(inputs).float().permute(0, 3, 1, 2), output_attentions=True)
    return output.last_hidden_state[0, 1:].numpy(), output.attentions[-1][0, :, 0, 1:].mean(0).numpy()


@lru_cache(maxsize=1)
def _network() -> Any:
    with hub_loading(JUDGE) as transformers, own_randomness():
        return transformers.AutoModel.from_pretrained(
            JUDGE, trust_remote_code=False, attn_implementation="eager"
        ).eval()
