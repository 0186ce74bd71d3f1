"""A lazy set of images, and the one function that makes it from whatever a user has."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image
from torch import Tensor

from .._utils.messages import unknown
from . import datasets
from .arrays import Array, single_images
from .folders import folder_labels, folder_parts, image_files, part_named
from .labels import Label, Listed, as_label
from .sources import Scale, Source, checked
from .table_files import OTHER_TABLES, SUFFIXES, plain
from .tables import cell_label, read_table

ImageSource = str | os.PathLike[str] | Image.Image | Tensor | np.ndarray


class ImageSet(Sequence[Any]):
    """Images that are decoded when asked for. A slice or a list of positions gives another set.

    An item is a PIL image, or a tensor where the network's own input was given.

    Parameters
    ----------
    sources : iterable
        Paths, PIL images or arrays, alone or with a label. `load_images` takes more.

    Examples
    --------
    >>> images[:3] + images[[7]]
    ImageSet(4 images)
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
        return [*(table for scale in self._scales for table in scale.tables), *filter(None, self.paths)]

    @property
    def notes(self) -> list[str]:
        """How their table was read."""
        return list(dict.fromkeys(note for scale in self._scales for note in scale.notes))

    @property
    def columns(self) -> list[str]:
        """The headers of their table, or the keys of their data set's items."""
        return list(dict.fromkeys(header for source in self.sources for header in source.cells))

    def column(self, name: str) -> list[str | None]:
        """One column of their table.

        Parameters
        ----------
        name : str
            One of `columns`.

        Returns
        -------
        list of str
            A cell for each image; None where it is empty.

        Examples
        --------
        >>> sorted(set(tl.load_images("demo/labels.csv").column("origin")))
        ['archive', 'studio']
        """
        headers = [header for header in self.columns if plain(header) == plain(name)]
        if not headers:
            lacking = f"There is no column {name!r}, since these images came with no table: give one."
            raise ValueError(unknown("column", name, self.columns) if self.columns else lacking)
        return [next(filter(None, map(source.cells.get, headers)), None) for source in self.sources]

    @property
    def _scales(self) -> list[Scale]:
        return list(dict.fromkeys(source.scale for source in self.sources))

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
        """The first of each image's copies.

        Returns
        -------
        ImageSet

        Examples
        --------
        >>> images[[0, 0, 1]].distinct()
        ImageSet(2 images)
        """
        firsts: dict[object, Source] = {}
        for source in self.sources:
            firsts.setdefault(source.digest(), source)
        return ImageSet(firsts.values())

    def split(self, n_fit: int, seed: int = 0) -> tuple[ImageSet, ImageSet]:
        """Shuffle, and cut in two. Copies count once.

        Parameters
        ----------
        n_fit : int
            The size of the first part.
        seed : int

        Returns
        -------
        fitted, held_out : ImageSet

        Examples
        --------
        >>> images[:10].split(7)
        (ImageSet(7 images), ImageSet(3 images))
        """
        images = self.distinct()
        if not 0 < n_fit < len(images):
            raise ValueError(
                f"Cannot fit on {n_fit} of {len(images)} different images and hold out the rest: choose fewer."
            )
        order = np.random.default_rng(seed).permutation(len(images))
        return images[order[:n_fit]], images[order[n_fit:]]


def load_images(
    source: Any,
    *,
    white: float | None = None,
    label_column: str | None = None,
    image_folder: str | os.PathLike[str] | None = None,
) -> ImageSet:
    """Read images, with their labels, from whatever holds them. Nothing is decoded until it is needed.

    Parameters
    ----------
    source
        A folder (its images are sorted by path), a file, a table or DataFrame, an array, a data set, a loader, or a
        list of images or of pairs of one and its label.
    white : float, optional
        The value of white in images of over 8 bits, such as 4095 for 12.
    label_column : str, optional
        The table's column or the items' key that holds the labels, where that is not plain.
    image_folder : path, optional
        Where a table's images are, if not in or below its own folder.

    Returns
    -------
    ImageSet

    Examples
    --------
    >>> sorted(set(tl.load_images("demo/labels.csv").labels))
    ['inverted', 'upright']
    """
    if white is not None and not white > 0:
        raise ValueError(f"white must be above 0, not {white}.")
    if isinstance(source, ImageSet) and white is None and label_column is None:
        return source
    scale, folder = Scale(white), None if image_folder is None else Path(image_folder).expanduser().absolute()
    if folder and not folder.is_dir():
        raise FileNotFoundError(f"There is no folder at {folder}: check the path.")
    contents = _contents(source, label_column, folder, scale)
    scale.members += [Source(each.image, each.label, scale, each.part, each.cells) for each in contents]
    return ImageSet(scale.members)


def _contents(source: Any, label_column: str | None, folder: Path | None, scale: Scale) -> list[Listed]:
    if isinstance(source, str | os.PathLike):
        return _at_path(Path(source).expanduser().absolute(), label_column, folder, scale)
    if hasattr(source, "columns") and hasattr(source, "iloc"):  # a DataFrame, without importing pandas
        return read_table(source, label_column, folder, scale.notes)
    if isinstance(source, Mapping) and all(part_named(str(name)) for name in source):  # such as a DatasetDict
        parts = {str(name): _contents(part, label_column, folder, scale) for name, part in source.items()}
        return [each._replace(part=name) for name, part in parts.items() for each in part]
    if isinstance(source, Image.Image | Tensor) or (isinstance(source, np.ndarray) and source.dtype.kind not in "OU"):
        source = [source]
    elif datasets.is_dataset(source):
        return [Listed(entry) for entry in datasets.entries(source, label_column)]
    elif not isinstance(source, Iterable):
        raise ValueError(f"Images are a folder, a table, an array, a data set or a list, not {type(source).__name__}.")
    images = source if isinstance(source, ImageSet) else ImageSet(source)
    scale.tables += [table for own in images._scales for table in own.tables]
    contents = [Listed(each.given, each.given_label, each.given_part, each.given_cells) for each in images.sources]
    if label_column is None or not images.columns:
        scale.notes += images.notes
        return _without_columns(contents, label_column)
    labels = [cell_label(cell or "") for cell in images.column(label_column)]
    return [each._replace(label=label) for each, label in zip(contents, labels)]


def _at_path(path: Path, label_column: str | None, folder: Path | None, scale: Scale) -> list[Listed]:
    if path.is_file() and path.suffix.lower() in (*SUFFIXES, *OTHER_TABLES):
        scale.tables.append(path)
        return read_table(path, label_column, folder, scale.notes)
    if path.is_file():
        return _without_columns([Listed(path, _folder_of(path))], label_column)
    if not path.is_dir():
        raise FileNotFoundError(f"There is no folder or file at {path}: check the path.")
    files = sorted(image_files(path))
    tables = sorted(
        table
        for pattern in ("metadata.*", "*/metadata.*", "train*.*", "*/*.parquet", "*/*.arrow", "*labels.*")
        for table in path.glob(pattern)
        if table.suffix in (*SUFFIXES, ".arrow") and not table.name.startswith(".")
    )
    if not files:
        remedy = (
            f"give a table, such as {tables[0]}" if tables else "choose a folder with .jpg, .png, .webp or .tif files"
        )
        raise ValueError(f"There are no images in {path}: {remedy}.")
    labels = folder_labels(path, files)
    metadata = list(dict.fromkeys(table for table in tables if table.stem == "metadata"))
    if metadata and (label_column or len({label and label.name for label in labels}) == 1):
        try:
            return _by_metadata(metadata, files, label_column, scale)
        except ValueError as error:
            if label_column:
                raise
            warnings.warn(f"The metadata is not used. {error}", stacklevel=1)
    elif tables:
        warnings.warn(f"The labels are the folders' names. To use {tables[0]}, give that file instead.", stacklevel=1)
    return _without_columns(list(map(Listed, files, labels, folder_parts(files, labels))), label_column)


def _by_metadata(tables: list[Path], files: list[Path], label_column: str | None, scale: Scale) -> list[Listed]:
    """A folder as Hugging Face lays it out, with one table, or one in each part of its split."""
    scale.tables += tables
    contents = [
        each._replace(part=each.part or table.parent.name)
        for table in tables
        for each in read_table(table, label_column, None, scale.notes)
    ]
    unlisted = sorted(set(files) - {each.image for each in contents})
    if unlisted:
        warnings.warn(f"Images that the metadata does not list have no label: {len(unlisted)}.", stacklevel=1)
    return contents + list(map(Listed, unlisted))


def _without_columns(contents: list[Listed], label_column: str | None) -> list[Listed]:
    if label_column is not None:
        warnings.warn(datasets.NO_COLUMNS.format(label_column), stacklevel=1)
    return contents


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
    sources = [
        Source(each, own, scale, None, datasets.cells_of(item)) for each, own in zip(images, labels, strict=True)
    ]
    scale.members += sources
    return sources


def _folder_of(file: Path) -> Label:
    return Label(file.absolute().parent.name)
