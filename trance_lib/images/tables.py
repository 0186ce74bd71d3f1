"""A table of images: which column names the files, which the labels, and which the split."""

import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from .folders import PARTS, Finder, folder_parts, is_image_name, part_named
from .labels import Label, Listed, as_label
from .table_files import LABEL_HEADERS, of_frame, plain, read_file

SPLIT_HEADERS = ("split", "partition", "subset", "set", "dataset")

Row = Sequence[Any]


def read_table(table: Any, label_column: str | None, folder: Path | None, notes: list[str]) -> list[Listed]:
    """Of a file or a DataFrame. Paths start from `folder`, else from the file's or the working one.

    What was chosen is added to `notes`.
    """
    if isinstance(table, Path):
        name, finder = table.name, Finder(folder or table.parent, table.stem)
        header, rows = read_file(table, finder.knows)
    else:  # the working folder may hold anything, and is not searched
        name, finder = "the table", Finder(folder or Path.cwd(), depth=4 if folder else 0)
        header, rows = of_frame(table)
    width = max(map(len, [header, *rows]))
    header, *rows = ([*row, *[""] * (width - len(row))] for row in [header, *rows])
    columns: dict[int, Row] = dict(enumerate(zip(*rows)))
    if any(header) and plain(header[0]) in ("", "unnamed0") and not any(map(is_image_name, columns.get(0, ()))):
        columns.pop(0, None)  # the index, which pandas writes under no header

    of_paths, paths = _paths(header, columns, finder, name, notes)
    for row in (row for row in rows if not row[of_paths]):
        raise ValueError(f"In {name} there is a row with no image ({', '.join(row)}): fill it in, or remove it.")
    others = {i: column for i, column in columns.items() if i != of_paths and not any(map(is_image_name, column))}
    of_parts = next((i for title in SPLIT_HEADERS for i in others if _is_split(title, header[i], others[i])), None)
    candidates = {i: column for i, column in others.items() if i != of_parts or label_column}
    labels = _labels(header, candidates, name, label_column, notes) or [None] * len(rows)
    parts = folder_parts(paths, labels) if of_parts is None else _parts(others[of_parts], name)
    cells = [{header[i]: row[i] for i in others if header[i]} for row in rows]
    return list(map(Listed, paths, labels, parts, cells))


def read_csv(path: Path, label_column: str | None) -> list[tuple[Path, Label | None]]:
    """The paths and labels alone."""
    return [entry[:2] for entry in read_table(path, label_column, None, [])]


def read_frame(frame: Any, label_column: str | None) -> list[tuple[Path, Label | None]]:
    """The paths and labels alone."""
    return read_csv(frame, label_column)


def cell_label(cell: str) -> Label | None:
    """A column of whole numbers with a gap in it is saved as 1.0. A number may still be a class's name."""
    if cell.casefold() in ("true", "false"):
        return Label(str(int(cell.casefold() == "true")), others=(cell,))
    label = as_label(re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell))
    with suppress(ValueError):
        label = as_label(json.loads(cell)) if cell.startswith("[") else label
    return label and Label(label.name)


def _paths(header: Row, columns: dict[int, Row], finder: Finder, name: str, notes: list[str]) -> tuple[int, list[Path]]:
    """Of several columns, such as a bare file name beside a full path, the one whose files exist."""
    named = [i for i, column in columns.items() if any(map(is_image_name, column))]
    chosen = [i for i in named if any(finder.as_given(cell).is_file() for cell in columns[i])]
    locate = finder.as_given
    if not chosen:
        unlabelled = [i for i in columns if plain(header[i]) not in LABEL_HEADERS]
        found = {i: sum(map(finder.knows, set(columns[i]))) for i in named or unlabelled}
        chosen = [i for i, count in found.items() if count > (0 if named else len(columns[i]) / 2)]
        locate = finder.find if chosen else locate
    if not (chosen := chosen or named[:1]):
        raise ValueError(
            f"In {name} there is no column of image files, or of their names in {finder.folder}: list them as in "
            "cats/001.jpg, or say where they are with image_folder= or --image-folder."
        )
    paths, *rivals = (list(map(locate, columns[i])) for i in chosen)
    if any(rival != paths for rival in rivals):
        raise ValueError(f"In {name} there are several columns of images ({_listed(header, chosen)}): keep one.")
    if locate == finder.find:
        example = next(path for path in paths if path.is_file()).relative_to(finder.folder)
        notes.append(f"The images of {name} were found by their names in {_listed(header, chosen)}, such as {example}.")
    return chosen[0], paths


def _is_split(title: str, header: str, column: Row) -> bool:
    return plain(header) == title and (title in SPLIT_HEADERS[:2] or any(map(part_named, set(column))))


def _parts(column: Row, name: str) -> list[str | None]:
    """Waterbirds and CelebA number theirs."""
    cells = [re.sub(r"^(\d)[.,]0+$", r"\1", cell) for cell in column]
    values = set(cells) - {""}
    if "0" in values and values <= {"0", "1", "2"}:
        return [cell and f"{cell} ({PARTS[int(cell)]})" for cell in cells]
    if values and not any(map(part_named, values)):
        examples = ", ".join(sorted(values)[:5])
        warnings.warn(
            f"The split in {name} ({examples}) is not used: call its parts train, val and test.", stacklevel=1
        )
    return list(cells)


def _labels(header: Row, columns: dict[int, Row], name: str, wanted: str | None, notes: list[str]) -> list[Any] | None:
    titles = {i: plain(header[i]) for i in columns}
    usual = [title for title in LABEL_HEADERS if title != "y" or "x" not in titles.values()]  # or it is a coordinate
    named = [i for title in (usual if wanted is None else [plain(wanted)]) for i in columns if titles[i] == title]
    others = [i for i, column in columns.items() if _could_be_labels(column)]
    if not named and (wanted is not None or len(others) > 1):
        raise ValueError(
            f"It is not plain which column holds the labels ({_listed(header, others)}) in {name}: "
            "call it label, or name it with label_column= or --label-column."
        )
    if not named and not others:
        return None
    chosen, *also = named or others
    notes.append(f"The labels are those of {_listed(header, [chosen])} in {name}.")
    if not named and any(header):
        warnings.warn(f"No column is called label, so {header[chosen]!r} is taken for the labels.", stacklevel=1)
    labels = {cell: cell_label(cell) for cell in set(columns[chosen])}
    if {label.name for label in labels.values() if label} == {"-1", "1"}:  # no and yes, as in CelebA
        labels |= {cell: Label("0", others=("-1",)) for cell, label in labels.items() if label and label.name == "-1"}
    for twin in also:  # names beside the numbers
        pairs = set(zip(columns[chosen], columns[twin]))
        if len(pairs) == len(labels) == len(set(columns[twin])):
            labels = {cell: (own := labels[cell]) and replace(own, others=(*own.others, text)) for cell, text in pairs}
    return [labels[cell] for cell in columns[chosen]]


def _could_be_labels(column: Row) -> bool:
    """Not ids, which would pass for the numbers of classes; nor captions."""
    cells = set(column)
    return any(cells) and not len(cells) == len(column) > (2 if all(map(str.isdigit, cells)) else 20)


def _listed(header: Row, columns: list[int]) -> str:
    return ", ".join(repr(header[i]) if header[i] else f"column {i + 1}" for i in columns)
