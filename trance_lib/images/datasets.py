"""A Dataset or a DataLoader, read one item at a time."""

import bisect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch.utils import data

from ..utils.messages import unknown
from ..utils.torch_state import own_randomness
from .decoding import single_images
from .labels import Label, as_label, no_table_error

MAX_STREAMED_BYTES = 2_000_000_000
IMAGE_KEYS = ("pixel_values", "image", "img", "input", "x")
LABEL_KEYS = ("label", "labels", "target", "class", "y")

Collate = Callable[[list[Any]], Any]


class DatasetItem:
    """One item of a data set, which is read whenever it is needed."""

    def __init__(self, dataset: Any, index: int, collate: Collate | None, label_key: str | None, workers: int) -> None:
        self._concatenated: list[Any] = []
        while type(dataset) in (data.Subset, data.ConcatDataset):
            if type(dataset) is data.Subset:
                index = int(dataset.indices[index])
                dataset = dataset.dataset
            else:
                self._concatenated = dataset.datasets
                position = bisect.bisect_right(dataset.cumulative_sizes, index)
                index -= [0, *dataset.cumulative_sizes][position]
                dataset = dataset.datasets[position]
        self._dataset = dataset
        self._index = index
        self._collate = collate
        self._label_key = label_key
        self.workers = workers  # of its loader, which has shown that so many processes can share the data set

    def read(self) -> Any:
        """The image. This also caches `label` and `cells`, so that they cost no second read."""
        item = self._dataset[self._index]
        collated = item if self._collate is None else self._collate([item])
        image, label = image_and_label(collated)
        if self._collate is not None:
            image = image[0]
            label = None if label is None else label[0]
        key = _find_label_key(collated, None)
        if self._label_key:
            key = _find_label_key(item, self._label_key)
            label = item[key]
        names = list(_class_names(self._dataset, key))
        self.cells = cells_of(item)
        self.label = as_label(label, names)
        if self.label and names and any(list(_class_names(other, key)) != names for other in self._concatenated):
            self.label = Label(self.label.name)  # Its number means another class in the other data sets.
        return image

    @cached_property
    def label(self) -> Label | None:
        """From the item itself, since a data set's list of targets may differ from what it gives."""
        self.read()
        return vars(self)["label"]

    @cached_property
    def cells(self) -> dict[str, str]:
        self.read()
        return vars(self)["cells"]

    @property
    def known(self) -> dict[str, Any]:
        """What `read` has cached, for a worker to send back."""
        return {name: value for name, value in vars(self).items() if name in ("label", "cells")}

    @property
    def path(self) -> Path | None:
        """Known only for torchvision's folder data sets."""
        from torchvision.datasets import DatasetFolder

        if not isinstance(self._dataset, DatasetFolder):
            return None
        return Path(self._dataset.samples[self._index][0]).absolute()


def is_dataset(source: Any) -> bool:
    """Also true for anything else that gives items by index and is not a plain list."""
    is_indexable = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    is_plain = isinstance(source, Sequence | Mapping) or hasattr(source, "tolist")
    return isinstance(source, data.Dataset | data.DataLoader) or (is_indexable and not is_plain)


def dataset_items(source: Any, label_key: str | None = None) -> list[DatasetItem]:
    """A loader gives each item that its sampler can draw once, through its collate function."""
    is_loader = isinstance(source, data.DataLoader)
    dataset = source.dataset if is_loader else source
    if isinstance(dataset, data.IterableDataset):
        return dataset_items(_read_stream(source, dataset, label_key))
    indices = _sampled_indices(source) if is_loader else range(len(dataset))
    has_own_collate = is_loader and source.batch_sampler and source.collate_fn is not data.default_collate
    collate = source.collate_fn if has_own_collate else None
    workers = source.num_workers if is_loader and source.worker_init_fn is None else 0
    items = [DatasetItem(dataset, index, collate, label_key, workers) for index in indices]
    if items:
        _require_deterministic(items[0])
    return items


def image_and_label(item: Any, label_key: str | None = None) -> tuple[Any, Any]:
    """An item is an image, a tuple that starts with an image and its label, or a dictionary."""
    if isinstance(item, Mapping):
        keys = [key for key in IMAGE_KEYS if key in item]
        if not keys:
            raise ValueError(f"An item with the keys {list(item)} holds no image: call it one of {IMAGE_KEYS}.")
        return item[keys[0]], item.get(_find_label_key(item, label_key))
    if isinstance(item, tuple | list) and item:
        return item[0], item[1] if len(item) > 1 else None
    return item, None


def cells_of(item: Any) -> dict[str, str]:
    """The strings and single numbers of an item that is a dictionary."""
    if not isinstance(item, Mapping):
        return {}
    values = {key: value.item() if getattr(value, "ndim", None) == 0 else value for key, value in item.items()}
    return {str(key): str(value) for key, value in values.items() if isinstance(value, str | int | float)}


def _find_label_key(item: Any, asked: str | None) -> str | None:
    if asked is not None:
        if not isinstance(item, Mapping):
            raise no_table_error(asked)
        if asked not in item:
            raise ValueError(unknown("label column", asked, map(str, item)))
        return asked
    keys = [key for key in LABEL_KEYS if key in item] if isinstance(item, Mapping) else []
    if keys == ["y"] and "x" in cells_of(item):  # coordinates
        return None
    return keys[0] if keys else None


def _class_names(dataset: Any, key: str | None) -> Sequence[Any]:
    """As Hugging Face, torchvision and timm keep them. Empty if a transform renumbers the targets."""
    if type(dataset) is data.Subset:
        return _class_names(dataset.dataset, key)
    features = getattr(dataset, "features", None)
    if isinstance(features, Mapping):
        if key == "labels" and key not in features:  # A collate function has renamed it.
            key = "label"
        feature = features.get(key)
        return getattr(getattr(feature, "feature", feature), "names", ())
    if getattr(dataset, "target_transform", None) or key not in (None, *LABEL_KEYS):
        return ()
    if getattr(dataset, "_target_types", None) == ["binary-category"]:  # OxfordIIITPet
        return dataset.bin_classes
    if indices := getattr(getattr(dataset, "reader", None), "class_to_idx", None):
        return sorted(indices, key=indices.get) if set(indices.values()) == set(range(len(indices))) else ()
    return getattr(dataset, "classes", ())


def _sampled_indices(loader: data.DataLoader) -> Sequence[int]:
    batches = loader.batch_sampler
    sampler = loader.sampler if batches is None else getattr(batches, "sampler", None)
    if isinstance(sampler, data.RandomSampler | data.WeightedRandomSampler):
        return range(len(loader.dataset))  # type: ignore[arg-type]
    with own_randomness():
        drawn = [index for batch in batches or () for index in batch] if sampler is None else list(sampler)
    return sorted(set(map(int, drawn)))


def _require_deterministic(item: DatasetItem) -> None:
    """An image is read more than once, and its feature map must fit it each time."""

    def pixels() -> Any:
        image = item.read()
        return image.detach().cpu().double() if hasattr(image, "detach") else image

    with own_randomness(0):
        first = pixels()
        if not all(np.array_equal(first, pixels()) for _ in range(8)):
            raise ValueError("The data set's transform is random: pass the one for evaluation, without augmentation.")


def _read_stream(stream: Any, dataset: Any, label_key: str | None) -> list[tuple[Any, Any]]:
    """All of it, since a stream cannot be asked for one image again."""
    gives_batches = isinstance(stream, data.DataLoader) and stream.batch_size is not None
    items: list[tuple[Any, Any]] = []
    n_bytes = 0
    for item in stream:
        image, label = image_and_label(item, label_key)
        names = _class_names(dataset, _find_label_key(item, label_key))
        if gives_batches:
            labels = [None] * len(image) if label is None else [as_label(each, names) for each in label]
            items += zip(single_images(image), labels)
        else:
            items.append((image, as_label(label, names)))
        n_bytes += getattr(np.asarray(image) if isinstance(image, Image.Image) else image, "nbytes", 0)
        if n_bytes > MAX_STREAMED_BYTES:
            raise ValueError(
                f"An IterableDataset must be held in memory, and this one is past the limit of {MAX_STREAMED_BYTES:,} "
                "bytes: pass part of it, or a data set that gives items by index."
            )
    return items
