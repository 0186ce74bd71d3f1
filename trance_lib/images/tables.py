"""A table of paths and labels: a DataFrame, or a CSV file as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from .folders import EXTENSIONS
from .labels import Label, as_label

SUFFIXES = (".csv", ".tsv")
MAX_BYTES = 200_000_000
LABEL_HEADERS = ("label", "labels", "class", "classname", "category", "target", "y")

Row = Sequence[Any]


def read_csv(path: Path, label_column: str | None) -> list[tuple[Path, Label | None]]:
    """Relative paths start from the file's folder."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is past the limit of {MAX_BYTES:,} bytes for a table: pass a DataFrame.")
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f'{path} is not UTF-8 text: save it as "CSV UTF-8".') from error
    try:
        delimiter = max(",;\t|", key=lambda mark: _cleanly_parted(_rows(text[:100_000], mark)))
        rows = _rows(text, delimiter)
    except csv.Error as error:
        raise ValueError(f"{path} is not a CSV table ({error}): check its quotation marks.") from error
    first = next((i for i, row in enumerate(rows) if any(map(_is_image, row))), len(rows))
    filled = {i for row in rows[first:] for i, cell in enumerate(row) if cell}
    headers = [row for row in rows[:first] if sum(map(bool, row)) >= min(len(filled), 2)]
    header = next((row for row in headers if any(_plain(c) in LABEL_HEADERS for c in row)), (headers or [[]])[-1])
    body = [row for row in rows[first:] if any(row) and row != header]
    return _entries(header, body, path.parent, str(path), label_column)


def read_frame(frame: Any, label_column: str | None) -> list[tuple[Path, Label | None]]:
    """Relative paths start from the working folder."""
    frame = frame.reset_index() if len(frame) and _is_image(frame.index[0]) else frame
    rows = frame.astype(object).where(frame.notna(), "").to_numpy().tolist()
    return _entries(list(map(str, frame.columns)), rows, Path.cwd(), "The table", label_column)


def _rows(text: str, delimiter: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in reader]


def _cleanly_parted(rows: list[list[str]]) -> tuple[int, int]:
    """Under the right delimiter, rows have several cells, one of which ends like an image."""
    with_image = [row for row in rows if any(map(_is_image, row))]
    return sum(len(row) > 1 for row in with_image), len(with_image)


def _is_image(cell: Any) -> bool:
    return isinstance(cell, str | Path) and PurePosixPath(str(cell).strip()).suffix.lower() in EXTENSIONS


def _plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.casefold())


def _entries(
    header: Row, rows: list[Any], base: Path, name: str, wanted: str | None
) -> list[tuple[Path, Label | None]]:
    width = max(map(len, [header, *rows]))
    header, *rows = ([*row, *[""] * (width - len(row))] for row in [header, *rows])
    columns = list(zip(*rows))
    of_paths = [i for i, column in enumerate(columns) if any(map(_is_image, column))]
    if not of_paths:
        raise ValueError(f"{name} has no column of image files: list them with their endings, as in cats/001.jpg.")
    # Of several, such as a bare file name beside a full path, the one whose files exist.
    existing = [i for i in of_paths if _as_path(next(filter(_is_image, columns[i])), base).exists()] or of_paths[:1]
    if len({_as_path(rows[0][i], base) for i in existing}) > 1:
        raise ValueError(f"{name} has several columns of images ({_listed(header, existing)}): keep one.")
    of_labels = _label_column(header, columns, of_paths, name, wanted)

    entries = []
    for row in rows:
        if row[existing[0]] == "":
            raise ValueError(f"{name} has a row with no image ({', '.join(map(str, row))}): fill it in, or remove it.")
        entries.append((_as_path(row[existing[0]], base), None if of_labels is None else _label(row[of_labels])))
    return entries


def _label_column(header: Row, columns: list[Any], of_paths: list[int], name: str, wanted: str | None) -> int | None:
    others = [i for i, column in enumerate(columns) if i not in of_paths and any(cell != "" for cell in column)]
    for title in LABEL_HEADERS if wanted is None else [_plain(wanted)]:
        if named := [i for i in range(len(header)) if _plain(header[i]) == title and i not in of_paths]:
            return named[0]
    if any(header) and 0 in others and not header[0]:  # the index, which pandas writes under no header
        others.remove(0)
    others = [i for i in others if not _numbers_the_rows(columns[i])]
    if wanted is not None or len(others) > 1:
        raise ValueError(
            f"{name} does not show which column holds the labels ({_listed(header, others)}): "
            "call it label, or name it with label_column= or --label-column."
        )
    return others[0] if others else None


def _numbers_the_rows(column: Row) -> bool:
    """Such ids would pass for the numbers of classes."""
    return 2 < len(column) == len(set(map(str, column))) and all(str(cell).isdigit() for cell in column)


def _listed(header: Row, columns: list[int]) -> str:
    return ", ".join(repr(header[i]) if header[i] else f"column {i + 1}" for i in columns)


def _as_path(cell: Any, base: Path) -> Path:
    return base / Path(str(cell).strip().replace("\\", "/")).expanduser()


def _label(cell: Any) -> Label | None:
    """A column of whole numbers with a gap in it is saved as 1.0. A number may still be a class's name."""
    label = as_label(re.sub(r"^(\d+)[.,]0+$", r"\1", cell) if isinstance(cell, str) else cell)
    return label and Label(label.name)
