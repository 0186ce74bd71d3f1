"""One image as one model sees it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..images import Label
from ..images.datasets import DatasetItem
from ..images.decoding import STORED_PIXELS, from_jpeg, to_jpeg
from ..images.lazy_image import LazyImage
from .preprocessing import Preprocessing, sharp_view

THUMBNAIL_SIZE = 112
MAX_PIXELS_TO_DECODE_AGAIN = 600_000

Edit = Callable[[Tensor, int], Tensor]  # changes the intensities (0 to 1) of the image at a position in the set


@dataclass(frozen=True)
class Origin:
    """Where an image comes from, so that any model can read it in its own way."""

    source: LazyImage
    edits: tuple[tuple[Edit, int], ...] = ()

    @property
    def max_workers(self) -> int | None:
        """An edit may draw random numbers, which would then depend on the workers."""
        return 0 if self.edits else self.source.max_workers

    def edited(self, edit: Edit | None, position: int) -> Origin:
        """With one more edit, if there is one."""
        return self if edit is None else replace(self, edits=(*self.edits, (edit, position)))


class Kept(NamedTuple):
    """What is kept from decoding an image. For a large picture it includes small copies, to avoid decoding it again."""

    thumbnail: np.ndarray | None = None
    inputs: np.ndarray | None = None  # as bytes, if that loses nothing
    view: bytes | None = None
    item: dict[str, Any] = {}  # what a data set gave with the image


def decode(preprocess: Preprocessing, origin: Origin, name: str, to_keep: bool = True) -> tuple[Tensor, Kept]:
    """An image's input. A pass that only wants numbers has nothing `to_keep`."""
    image = preprocess.read(origin.source)
    unedited = image if isinstance(image, Tensor) else preprocess(image)
    inputs = _edited(preprocess, origin, unedited)
    if inputs.ndim != 3 or len(inputs) != preprocess.probe.shape[1]:
        raise ValueError(
            f"{name} has the shape {tuple(inputs.shape)}, but the model takes {tuple(preprocess.probe.shape[1:])}: "
            "floats are taken as its input, with the channels first. Give a picture as uint8."
        )
    given = origin.source.given
    kept = Kept(item=given.known if isinstance(given, DatasetItem) else {})
    if not to_keep:
        return inputs, kept
    if isinstance(image, Image.Image) and _stored_pixels(image) > MAX_PIXELS_TO_DECODE_AGAIN:
        as_bytes = (255 * preprocess.to_pixels(unedited)).round().byte()
        is_lossless = torch.allclose(preprocess.from_pixels(as_bytes / 255), unedited, atol=1e-4)
        view = to_jpeg(sharp_view(preprocess, image, preprocess.picture(unedited)))
        kept = kept._replace(inputs=(as_bytes if is_lossless else unedited).numpy(), view=view)
    if preprocess.keeps_colours or origin.edits:
        picture = preprocess.picture(inputs)
    else:
        picture = from_jpeg(kept.view) if kept.view else view_of(preprocess, image)[0]
    picture.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
    return inputs, kept._replace(thumbnail=np.asarray(picture))


def view_of(preprocess: Preprocessing, image: Image.Image | Tensor) -> tuple[Image.Image, bytes | None]:
    """What the network saw, as sharp as the image allows. If that is sharper than the input, also its JPEG to keep."""
    if isinstance(image, Tensor):
        return preprocess.picture(image), None
    seen = preprocess.picture(preprocess(image))
    view = sharp_view(preprocess, image, seen)
    if view.size == seen.size:
        return view, None
    jpeg = to_jpeg(view)
    return from_jpeg(jpeg), jpeg


def _stored_pixels(image: Image.Image) -> int:
    return image.info.get(STORED_PIXELS, image.width * image.height)


def _edited(preprocess: Preprocessing, origin: Origin, inputs: Tensor) -> Tensor:
    for edit, position in origin.edits:
        inputs = preprocess.from_pixels(edit(preprocess.to_pixels(inputs), position))
    return inputs


@dataclass
class _InputReader:
    """Reads an input whenever it is called, from what was kept if that is enough."""

    preprocess: Preprocessing
    origin: Origin
    kept: Kept

    def __call__(self) -> Tensor:
        if self.kept.inputs is None:
            return decode(self.preprocess, self.origin, "The image", to_keep=False)[0]
        inputs = torch.tensor(self.kept.inputs)
        if inputs.dtype == torch.uint8:
            inputs = self.preprocess.from_pixels(inputs / 255)
        return _edited(self.preprocess, self.origin, inputs)

    def view(self) -> Image.Image:
        if self.origin.edits:
            return self.preprocess.picture(self())
        if self.kept.view:
            return from_jpeg(self.kept.view)
        view, jpeg = view_of(self.preprocess, self.preprocess.read(self.origin.source))
        self.kept = self.kept._replace(view=jpeg)
        return view


@dataclass
class Photo:
    """What is kept of an image beside its activations."""

    name: str
    read_input: Callable[[], Tensor]
    kept_thumbnail: np.ndarray | None
    # What a sampler or a judge has cut from this photograph, for the model that made these activations.
    samples: dict[object, Any] = field(default_factory=dict)
    origin: Origin | None = None

    @classmethod
    def of(cls, preprocess: Preprocessing, origin: Origin, name: str, kept: Kept) -> Photo:
        """From what `decode` gave, perhaps in another process."""
        if kept.item:
            vars(origin.source.given).update(kept.item)
        return cls(name, _InputReader(preprocess, origin, kept), kept.thumbnail, origin=origin)

    @classmethod
    def absent(cls) -> Photo:
        """For activations that are kept without their image."""
        return cls("", _refuse_to_read, np.zeros((1, 1, 3), np.uint8))

    @property
    def thumbnail(self) -> np.ndarray:
        """The image is read again if its pass made no thumbnails."""
        if self.kept_thumbnail is None and isinstance(reader := self.read_input, _InputReader):
            self.kept_thumbnail = decode(reader.preprocess, reader.origin, self.name)[1].thumbnail
        return np.asarray(self.kept_thumbnail)

    @property
    def path(self) -> Path | None:
        """None for an image that was given in memory."""
        return self.origin.source.path if self.origin else None

    @property
    def label(self) -> Label | None:
        return self.origin.source.label if self.origin else None

    def view(self) -> Image.Image:
        """What the network saw, as sharp as the original allows."""
        if isinstance(self.read_input, _InputReader):
            return self.read_input.view()
        return Image.fromarray(self.thumbnail)


def _refuse_to_read() -> NoReturn:
    raise ValueError("Only the activations of these images were kept: pass images=.")
