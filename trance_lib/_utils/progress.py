"""One kind of progress bar: drawn in a terminal or a live notebook, and silent for short jobs."""

import os
from collections.abc import Iterable
from typing import TypeVar

from tqdm.auto import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], description: str) -> Iterable[Item]:
    """The items, with a bar once they have taken a second."""
    return tqdm(items, desc=description, leave=False, delay=1, disable=bool(os.environ.get("TRANCE_QUIET")))
