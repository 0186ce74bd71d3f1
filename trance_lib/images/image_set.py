"""A lazy set of images, and the one function that makes it from whatever a user has."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image
from torch import Tensor

from . import datasets, tables
from .arrays import Array, single_images
from .folders import folder_labels, image_files
from .labels import Label, as_label
from .sources import Scale, Source, checked

ImageSource = str | os.PathLike[str] | Image.Image | Tensor | np.ndarray


class ImageSet(Sequence[Any]):
    """Images that are decoded when asked for. A slice or a list of positions gives another set.

    An item is a PIL image, or a tensor where the network's own input was given.
    """

    def __init__(self, sources: Iterable[ImageSource | Source | tuple[ImageSource, Any]]) -> None:
        scale = Scale()
        self.sources = [source for item in sources for source in _sources(item, scale)]

    @property
    def paths(self) -> list[Path | None]:
        """Each image's file; None for one that was handed over in memory."""
        return [source.path for source in self.sources]

    @property
    def files(self) -> list[Path]:
        """All that is read for these images, their table too. No output may replace one."""
        tables = {source.scale.table for source in self.sources}
        return [path for path in [*tables, *self.paths] if path]

    @property
    def labels(self) -> list[str | None]:
        """Each image's class as its folder, table or data set names it; None where there is none."""
        return [source.label.name if source.label else None for source in self.sources]

    def __len__(self) -> int:
        return len(self.sources)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | np.ndarray) -> ImageSet: ...
    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> Any:
        if isinstance(index, int | np.integer):
            return self.sources[index].read()
        return ImageSet(self.sources[i] for i in np.arange(len(self))[index])

    def __iter__(self) -> Iterator[Any]:
        return (source.read() for source in self.sources)

    def __add__(self, other: ImageSet) -> ImageSet:
        return ImageSet(self.sources + other.sources)

    def __repr__(self) -> str:
        return f"ImageSet({len(self)} images)"

    def distinct(self) -> ImageSet:
        """The first of each image's copies."""
        firsts: dict[object, Source] = {}
        for source in self.sources:
            firsts.setdefault(source.digest(), source)
        return ImageSet(firsts.values())

    def split(self, n_fit: int, seed: int = 0) -> tuple[ImageSet, ImageSet]:
        """Shuffle, then cut into `n_fit` images to fit on and the rest to hold out. Copies count once."""
        images = self.distinct()
        if not 0 < n_fit < len(images):
            raise ValueError(
                f"Cannot fit on {n_fit} of {len(images)} different images and hold out the rest: choose fewer."
            )
        order = np.random.default_rng(seed).permutation(len(images))
        return images[order[:n_fit]], images[order[n_fit:]]


def load_images(source: Any, *, white: float | None = None, label_column: str | None = None) -> ImageSet:
    """The images, with their labels, of a folder, a file, a table, an array, a data set, a loader or a list.

    A folder's are sorted by path. `white` is the value of white in images of over 8 bits, such as 4095 for 12.
    `label_column` names a table's column of labels, where that is not plain.
    """
    if white is not None and not white > 0:
        raise ValueError(f"white must be above 0, not {white}.")
    if isinstance(source, ImageSet) and white is None:
        return source
    scale = Scale(white, table=Path(source).expanduser().absolute() if isinstance(source, str | os.PathLike) else None)
    scale.members += [Source(given, label, scale) for given, label in _contents(source, label_column)]
    return ImageSet(scale.members)


def _contents(source: Any, label_column: str | None) -> Iterable[tuple[Any, Label | None]]:
    if isinstance(source, str | os.PathLike):
        return _at_path(Path(source).expanduser().absolute(), label_column)
    if hasattr(source, "columns") and hasattr(source, "iloc"):  # a DataFrame, without importing pandas
        return tables.read_frame(source, label_column)
    if isinstance(source, Image.Image | Tensor) or (isinstance(source, np.ndarray) and source.dtype.kind not in "OU"):
        source = [source]
    elif datasets.is_dataset(source):
        return [(entry, None) for entry in datasets.entries(source)]
    elif not isinstance(source, Iterable):
        raise ValueError(f"Images are a folder, a table, an array, a data set or a list, not {type(source).__name__}.")
    images = source if isinstance(source, ImageSet) else ImageSet(source)
    return [(each.given, each.given_label) for each in images.sources]


def _at_path(path: Path, label_column: str | None) -> Iterable[tuple[Path, Label | None]]:
    if path.is_file() and path.suffix.lower() in tables.SUFFIXES:
        return tables.read_csv(path, label_column)
    if path.is_file():
        return [(path, _folder_of(path))]
    if not path.is_dir():
        raise FileNotFoundError(f"There is no folder or file at {path}: check the path.")
    files = sorted(image_files(path))
    if not files:
        raise ValueError(f"There are no images in {path}: choose a folder with .jpg, .png, .webp or .tif files.")
    return zip(files, folder_labels(path, files))


def _sources(item: Any, scale: Scale) -> list[Source]:
    """Of one item of a list: an image or a batch, alone or with its label or labels."""
    if isinstance(item, Source):
        return [item]
    image, label = datasets.image_and_label(item)
    image = checked(image)
    images = single_images(image) if isinstance(image, Array) else [image]
    if label is None:
        labels = [_folder_of(image) if isinstance(image, Path) else None] * len(images)
    else:
        labels = list(map(as_label, label if len(images) > 1 else [label]))
    sources = [Source(each, own, scale) for each, own in zip(images, labels, strict=True)]
    scale.members += sources
    return sources


def _folder_of(file: Path) -> Label:
    return Label(file.absolute().parent.name)
