"""A set of images as the network sees them at the cut.

maps  images x channels x h x w
rows  (images·h·w) x channels: one row for each position, image by image
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..images import ImageSet, ImageSource, load_images
from ..images.loader import DIFFERENT_SIZES
from ..utils.memory import releasing_memory
from ..utils.progress import progress
from ..utils.torch_state import plain_torch
from .photos import Edit, Kept, Origin, Photo, decode
from .preprocessing import Preprocessing
from .split import SplitModel


@dataclass(repr=False)
class Activations:
    """Whatever takes images takes these too, so that one forward pass serves every method."""

    model: SplitModel
    photos: list[Photo]
    maps: Tensor
    carried: list[Tensor]
    logits: Tensor

    def __len__(self) -> int:
        return len(self.photos)

    def __repr__(self) -> str:
        return f"Activations({' x '.join(map(str, self.maps.shape))} at {self.model.layer})"

    @plain_torch()
    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> Activations:
        """Some of the images; a single position gives a set of one."""
        chosen = np.atleast_1d(np.arange(len(self))[index]).tolist()
        photos = [self.photos[i] for i in chosen]
        carried = [item[chosen] for item in self.carried]
        return Activations(self.model, photos, self.maps[chosen], carried, self.logits[chosen])

    def __add__(self, other: Activations) -> Activations:
        return joined([self, other])

    def batches(self) -> Iterator[Activations]:
        """The same images, a few at a time."""
        return (self[positions] for positions in self.model.loader.split(range(len(self))))

    @property
    def rows(self) -> Tensor:
        """One row for each position, image by image."""
        return to_rows(self.maps)

    @property
    def image_of_row(self) -> Tensor:
        """The position in this set of each row's image."""
        return torch.arange(len(self), device=self.maps.device).repeat_interleave(self.maps[0, 0].numel())

    def inputs(self) -> Tensor:
        """The network's inputs, read again."""
        return torch.stack([photo.read_input() for photo in self.photos])

    def picture(self, index: int) -> Image.Image:
        """The image as the network saw it, cropped and resized."""
        photo = self.photos[index]
        if self.model.preprocess.keeps_colours:
            return self.model.preprocess.picture(photo.read_input())
        return photo.view()

    def head(self, rows: Tensor) -> Tensor:
        """The logits if these images had other rows. Several versions of all the rows may follow one another."""
        maps = to_maps(rows, self.maps.shape[2:])
        n_versions = len(maps) // len(self)
        return self.model.head(maps, [torch.cat([item] * n_versions) for item in self.carried])


Images = Activations | ImageSource | Iterable[ImageSource]


def to_rows(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(0, 2)


def to_maps(rows: Tensor, size: Sequence[int]) -> Tensor:
    """From rows to maps of this height and width."""
    return rows.reshape(-1, *size, rows.shape[-1]).permute(0, 3, 1, 2)


@plain_torch()
def extract(model: SplitModel, images: Images, edit: Edit | None = None) -> Activations:
    """Run the images through the network, and keep all their activations."""
    if isinstance(images, Activations) and images.model is model and edit is None:
        return images
    return joined(list(stream(model, images, edit, with_pictures=True)))


def as_set(model: SplitModel, images: Images) -> Activations | ImageSet:
    """The images as a set that has a length, and can be sliced and read more than once."""
    images = images if isinstance(images, Activations) else load_images(images)
    if not len(images):
        raise ValueError("There are no images: check the folder, or the slice taken of it.")
    model.expect(lambda: next(_named_origins(images))[1].source.read())
    return images


def stream(
    model: SplitModel,
    images: Images,
    edit: Edit | None = None,
    unreadable: dict[str, str] | None = None,
    with_pictures: bool = False,
) -> Iterator[Activations]:
    """The images' activations, a batch at a time, in the memory of one batch.

    An image that cannot be read is an error. If `unreadable` is given, the error is recorded there instead.
    A caller that needs thumbnails saves a second decoding `with_pictures`.
    """
    images = as_set(model, images)
    if isinstance(images, Activations) and images.model is model and edit is None:
        yield from images.batches()
        return
    for photos, inputs in read_batches(model, images, edit, unreadable, with_pictures):
        yield _run(model, photos, inputs)


def read_batches(
    model: SplitModel,
    images: Activations | ImageSet,
    edit: Edit | None,
    unreadable: dict[str, str] | None,
    with_pictures: bool = True,
) -> Iterator[tuple[list[Photo], Tensor]]:
    """The network's inputs, a batch at a time. The arguments are those of `stream`."""
    named = {i: (name, origin.edited(edit, i)) for i, (name, origin) in enumerate(_named_origins(images))}
    for batch in _read_named(model, named, model.loader.split(range(len(named))), unreadable, with_pictures, None):
        if batch.photos:
            yield batch.photos, batch.inputs


class PhotoBatch(NamedTuple):
    """The images of a batch that could be read, which may be none."""

    positions: list[int]
    photos: list[Photo]
    inputs: Tensor
    descriptions: list[Any]


Describe = Callable[[Tensor, Kept], Any]


def read_described(
    model: SplitModel,
    images: ImageSet,
    batches: list[np.ndarray],
    unreadable: dict[str, str] | None,
    describe: Describe,
) -> Iterator[PhotoBatch]:
    """These batches of positions, with what `describe` says of each image. It runs where the image is decoded."""
    positions = [batch.tolist() for batch in batches]
    named = {i: _named_origin(images, i) for batch in positions for i in batch}
    return _read_named(model, named, positions, unreadable, True, describe)


def _read_named(
    model: SplitModel,
    named: dict[int, tuple[str, Origin]],
    batches: Sequence[Sequence[int]],
    unreadable: dict[str, str] | None,
    with_pictures: bool,
    describe: Describe | None,
) -> Iterator[PhotoBatch]:
    preprocess = model.preprocess
    loader = model.loader.for_images(origin for _, origin in named.values())
    read = partial(_read_one, preprocess, named, unreadable is not None, with_pictures, describe)
    shapes = set()
    for batch, positions in zip(
        releasing_memory(progress(loader.load(read, batches), "Activations", len(batches))), batches
    ):
        found = PhotoBatch([], [], batch.inputs, [])
        for position, (kept, description) in zip(positions, batch.notes):
            name, origin = named[position]
            if kept is not None:
                found.positions.append(position)
                found.photos.append(Photo.of(preprocess, origin, name, kept))
                found.descriptions.append(description)
            elif unreadable is not None:
                unreadable[str(origin.source.path or name)] = description
        if found.photos:
            shapes.add(batch.inputs.shape[1:])
            if len(shapes) > 1:
                raise ValueError(DIFFERENT_SIZES)
        yield found


def _read_one(
    preprocess: Preprocessing,
    named: dict[int, tuple[str, Origin]],
    may_skip: bool,
    with_pictures: bool,
    describe: Describe | None,
    position: int,
) -> tuple[Tensor | None, tuple[Kept | None, Any]]:
    """The note of an image that is skipped is the reason."""
    name, origin = named[position]
    try:
        inputs, kept = decode(preprocess, origin, name, with_pictures)
    except (OSError, ValueError) as error:
        if not may_skip:
            raise
        return None, (None, str(error))
    preprocess.require_in_range(inputs)
    return inputs, (kept, describe and describe(inputs, kept))


def _named_origins(images: Activations | ImageSet) -> Iterator[tuple[str, Origin]]:
    """Activations lead back to their images, since another model may preprocess those in another way."""
    if isinstance(images, Activations):
        for photo in images.photos:
            yield photo.name, photo.origin or Origin(ImageSet([photo.read_input()]).sources[0])
    else:
        yield from (_named_origin(images, i) for i in range(len(images)))


def _named_origin(images: ImageSet, position: int) -> tuple[str, Origin]:
    source = images.sources[position]
    return source.path.name if source.path else f"image {position}", Origin(source)


def joined(parts: Sequence[Activations]) -> Activations:
    if any(part.model is not parts[0].model for part in parts):
        raise ValueError("Only activations of the same model can be joined.")
    if len({part.maps.shape[1:] for part in parts}) > 1:
        raise ValueError(DIFFERENT_SIZES)
    photos = [photo for part in parts for photo in part.photos]
    maps = torch.cat([part.maps for part in parts])
    carried = [torch.cat(items) for items in zip(*(part.carried for part in parts))]
    logits = torch.cat([part.logits for part in parts])
    return Activations(parts[0].model, photos, maps, carried, logits)


@plain_torch()
@torch.no_grad()
def _run(model: SplitModel, photos: list[Photo], inputs: Tensor) -> Activations:
    maps, carried = model.in_batches(model.features, inputs)
    logits = model.in_batches(lambda maps, *carried: model.head(maps, carried), maps, *carried, exact=True)
    require_finite(maps, logits)
    return Activations(model, photos, maps, carried, logits)


def require_finite(*values: Tensor) -> None:
    """Refuse a model whose numbers have overflowed."""
    if not torch.stack([each.sum() for each in values]).isfinite().all():
        raise ValueError("The model gives NaN or infinite values on these images: check its weights and transform.")
