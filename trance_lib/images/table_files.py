"""From a table's file to its header and rows."""

import csv
import io
import json
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._utils.messages import first_line
from .folders import is_image_name

SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
OTHER_TABLES = {
    ".txt": r"a list in plain text: save it as CSV, or pass pandas.read_csv(path, sep=r'\s+'), with skiprows=1 for "
    "CelebA's attributes, and image_folder=",
    ".json": "JSON: save it as CSV or JSON Lines, or pass pandas.read_json(path)",
    ".arrow": "part of a Hugging Face data set: pass what datasets.load_from_disk gives for its folder",
    **dict.fromkeys((".xlsx", ".xls", ".ods"), 'a spreadsheet: save it as "CSV UTF-8"'),
}
MAX_BYTES = 200_000_000
LABEL_HEADERS = ("label", "labels", "class", "classname", "labelname", "category", "target", "y")

Table = tuple[list[str], list[list[str]]]


def read_file(path: Path, is_id: Callable[[str], bool]) -> Table:
    """`is_id` knows the images' names without their endings, and is asked only where no cell has an ending."""
    suffix = path.suffix.lower()
    if suffix in OTHER_TABLES:
        raise ValueError(f"{path} is {OTHER_TABLES[suffix]}.")
    if suffix == ".parquet":
        return _parquet(path)
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is past the limit of {MAX_BYTES:,} bytes for a table: pass a DataFrame.")
    try:
        text = path.read_bytes().decode("utf-8-sig")
        return _json_lines(text, path) if suffix == ".jsonl" else _csv(text, path, is_id)
    except UnicodeDecodeError as error:
        raise ValueError(f'{path} is not UTF-8 text: save it as "CSV UTF-8", or JSON Lines as UTF-8.') from error
    except csv.Error as error:
        raise ValueError(f"{path} is not a CSV table ({error}): check its quotation marks.") from error


def of_frame(frame: Any) -> Table:
    """Cells become text, so that a DataFrame is read as its file would be."""
    has_names = len(frame) and (is_image_name(str(frame.index[0])) or frame.index.name not in (None, *frame.columns))
    frame = frame.reset_index() if has_names else frame
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    return list(map(str, frame.columns)), [list(map(_as_text, row)) for row in rows]


def plain(header: str) -> str:
    """Without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", header.casefold())


def _as_text(cell: Any) -> str:
    if hasattr(cell, "tolist") or isinstance(cell, list):  # such as a one-hot vector
        cell = cell.tolist() if hasattr(cell, "tolist") else cell
        return json.dumps(cell, default=str) if isinstance(cell, list) else _as_text(cell)
    return "" if cell is None else str(cell).strip()


def _parquet(path: Path) -> Table:
    import pandas as pd

    try:
        frame = pd.read_parquet(path)
    except ImportError as error:
        raise ValueError(f"{path} is a Parquet table: install pyarrow, or save it as CSV.") from error
    except (ValueError, OSError) as error:
        raise ValueError(f"{path} is no sound Parquet table ({first_line(error)}): copy it again.") from error
    if any(isinstance(cell, bytes | dict) for cell in frame[:1].to_numpy().flat):
        raise ValueError(
            f"{path} is a Parquet table that holds the images themselves: "
            "pass datasets.Dataset.from_parquet(path) in Python."
        )
    return of_frame(frame)


def _json_lines(text: str, path: Path) -> Table:
    records = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            records += [{**json.loads(line)}] if line.strip() else []
        except (ValueError, TypeError) as error:
            raise ValueError(f"Line {number} of {path} is not one JSON object: mend it, or remove it.") from error
    header = list(dict.fromkeys(key for record in records for key in record))
    return header, [[_as_text(record.get(key)) for key in header] for record in records]


def _csv(text: str, path: Path, is_id: Callable[[str], bool]) -> Table:
    delimiter = max(",;\t|", key=lambda mark: _cleanly_parted(_rows(text[:100_000], mark)))
    rows = [row for row in _rows(text, delimiter) if any(row)]
    names_image = is_image_name if any(is_image_name(cell) for row in rows for cell in row) else is_id
    for opening, *lines in (cell.splitlines() for row in rows for cell in row if "\n" in cell or "\r" in cell):
        if any(names_image(cell.strip(' "')) for line in lines for cell in line.split(delimiter)):
            raise ValueError(f"In {path}, the quotation mark before {opening[:40]!r} swallows later rows: close it.")
    first = next((i for i, row in enumerate(rows) if any(map(names_image, row))), len(rows))
    filled = {i for row in rows[first:] for i, cell in enumerate(row) if cell}
    headers = [row for row in rows[:first] if sum(map(bool, row)) >= min(len(filled), 2)]
    header = next((row for row in headers if any(plain(c) in LABEL_HEADERS for c in row)), (headers or [[]])[-1])
    # A line above the header with one cell is a title. Any other may have been meant for an image.
    below = rows[rows.index(header) : first] if header else []
    if filled and (skipped := [row for row in rows[:first] if row != header and (row in headers or row in below)]):
        example = ", ".join(skipped[-1])[:80]
        warnings.warn(
            f"Rows of {path} that name no image are skipped: {len(skipped)}, such as “{example}”.", stacklevel=1
        )
    return header, [row for row in rows[first:] if row != header]


def _rows(text: str, delimiter: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in reader]


def _cleanly_parted(rows: list[list[str]]) -> tuple[int, int, int]:
    """Under the right delimiter, rows have several cells, one of which ends like an image unless it is an id."""
    with_image = [row for row in rows if any(map(is_image_name, row))]
    return sum(len(row) > 1 for row in with_image), len(with_image), sum(len(row) > 1 for row in rows)
