"""A Dataset or a DataLoader, read an item at a time."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch.utils import data

from .._utils.randomness import own_randomness
from .arrays import single_images
from .labels import Label, as_label

MAX_STREAMED_BYTES = 2_000_000_000
IMAGE_KEYS = ("pixel_values", "image", "img", "input", "x")
LABEL_KEYS = ("label", "labels", "target", "class", "y")


def image_and_label(item: Any) -> tuple[Any, Any]:
    """An item is an image, a tuple that starts with an image and its label, or a dictionary."""
    if isinstance(item, Mapping):
        keys = [key for key in IMAGE_KEYS if key in item]
        if not keys:
            raise ValueError(f"An item with the keys {list(item)} holds no image: call it one of {IMAGE_KEYS}.")
        return item[keys[0]], next((item[key] for key in LABEL_KEYS if key in item), None)
    if isinstance(item, tuple | list) and item:
        return item[0], item[1] if len(item) > 1 else None
    return item, None


class Entry:
    """One item of a data set, which is read whenever it is needed."""

    def __init__(self, dataset: Any, index: int, collate: Callable[[list[Any]], Any] | None) -> None:
        while type(dataset) is data.Subset:
            dataset, index = dataset.dataset, int(dataset.indices[index])
        self._dataset, self._index, self._collate = dataset, index, collate

    def read(self) -> Any:
        """The image. The label is noted on the way."""
        item = self._dataset[self._index]
        image, label = image_and_label(item if self._collate is None else self._collate([item]))
        if self._collate is not None:
            image, label = image[0], None if label is None else label[0]
        self.label = as_label(label, self._class_names())
        return image

    @cached_property
    def label(self) -> Label | None:
        """From the item itself, since a data set's list of targets may not be what it gives."""
        self.read()
        return vars(self)["label"]

    @property
    def path(self) -> Path | None:
        """Known for torchvision's folder data sets."""
        from torchvision.datasets import DatasetFolder

        known = isinstance(self._dataset, DatasetFolder)
        return Path(self._dataset.samples[self._index][0]).absolute() if known else None

    def _class_names(self) -> Sequence[Any]:
        """Not if the targets are numbered anew."""
        return () if getattr(self._dataset, "target_transform", None) else getattr(self._dataset, "classes", ())


def is_dataset(source: Any) -> bool:
    """Also anything else that gives items by number and is no plain list."""
    by_number = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    plain = isinstance(source, Sequence | Mapping) or hasattr(source, "tolist")
    return isinstance(source, data.Dataset | data.DataLoader) or (by_number and not plain)


def entries(source: Any) -> list[Entry]:
    """A loader gives the items that its sampler draws from, each once, through its collate function."""
    loader = source if isinstance(source, data.DataLoader) else None
    dataset: Any = source if loader is None else loader.dataset
    if isinstance(dataset, data.IterableDataset):
        return entries(_held_in_memory(source))
    indices, collate = range(len(dataset)), None
    if loader is not None:
        indices = _sampled(loader)
        collate = loader.collate_fn if loader.batch_sampler and loader.collate_fn is not data.default_collate else None
    found = [Entry(dataset, index, collate) for index in indices]
    if found:
        _require_steady(found[0])
    return found


def _sampled(loader: data.DataLoader) -> Any:
    batches = loader.batch_sampler
    sampler = loader.sampler if batches is None else getattr(batches, "sampler", None)
    if isinstance(sampler, data.RandomSampler | data.WeightedRandomSampler):
        return range(len(loader.dataset))  # type: ignore[arg-type]
    with own_randomness():
        drawn = [index for batch in batches or () for index in batch] if sampler is None else list(sampler)
    return sorted(set(map(int, drawn)))


def _require_steady(entry: Entry) -> None:
    """An image is read more than once, and its map must fit each time."""

    def pixels() -> Any:
        image = entry.read()
        return image.detach().cpu().double() if hasattr(image, "detach") else image

    with own_randomness(0):
        first = pixels()
        steady = all(np.array_equal(first, pixels()) for _ in range(8))
    if not steady:
        raise ValueError("The data set's transform is random: pass the one for evaluation, without augmentation.")


def _held_in_memory(stream: Any) -> list[tuple[Any, Any]]:
    """A stream cannot be asked for one image again."""
    items: list[tuple[Any, Any]] = []
    size = 0
    for item in stream:
        image, label = image_and_label(item)
        if isinstance(stream, data.DataLoader) and stream.batch_size is not None:
            items += zip(single_images(image), [None] * len(image) if label is None else label)
        else:
            items.append((image, label))
        size += getattr(np.asarray(image) if isinstance(image, Image.Image) else image, "nbytes", 0)
        if size > MAX_STREAMED_BYTES:
            raise ValueError(
                f"An IterableDataset must be held in memory, and this one is past the limit of {MAX_STREAMED_BYTES:,} "
                "bytes: pass part of it, or a data set that gives items by number."
            )
    return items
