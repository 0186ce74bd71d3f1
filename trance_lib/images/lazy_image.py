"""One image, wherever it comes from."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from .datasets import DatasetItem
from .decoding import WHITE_16_BIT, Array, UnknownWhite, decode_array, has_over_8_bits, open_image
from .labels import SPLIT_HEADERS, Label, header_key


@dataclass(eq=False)
class LoadContext:
    """What images that were loaded together share: the value of white, their tables, and how those were read."""

    white: float | None = None
    members: list["LazyImage"] = field(default_factory=list, repr=False)
    tables: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # By file: its size and times when it was hashed, and its SHA-256.
    digests: dict[Path, tuple[tuple[int, ...], bytes]] = field(default_factory=dict, repr=False)

    @cached_property
    def uses_16_bits(self) -> bool:
        """Whether any image of over 8 bits is bright. If so, the dark ones are dark, and not stored in fewer bits."""
        for member in self.members:
            with suppress(ValueError, OSError):
                content = member.content()
                if not isinstance(content, Tensor) and has_over_8_bits(content):
                    open_image(content)  # raises UnknownWhite for a dark one
                    return True
        return False

    def file_digest(self, path: Path) -> bytes:
        """A file is hashed once, and again only if it has been written since."""
        status = path.stat()
        version = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
        if path not in self.digests or self.digests[path][0] != version:
            with path.open("rb") as file:
                self.digests[path] = version, hashlib.file_digest(file, "sha256").digest()
        return self.digests[path][1]


@dataclass(frozen=True, eq=False)
class LazyImage:
    """An image that is decoded when asked for, with its label."""

    given: Path | Image.Image | Array | DatasetItem
    given_label: Label | None
    context: LoadContext
    given_part: str | None = None
    given_cells: Mapping[str, str] = field(default_factory=dict)

    @property
    def path(self) -> Path | None:
        """None for an image that was given in memory."""
        if isinstance(self.given, DatasetItem):
            return self.given.path
        return self.given if isinstance(self.given, Path) else None

    @property
    def label(self) -> Label | None:
        if self.given_label is None and isinstance(self.given, DatasetItem):
            return self.given.label
        return self.given_label

    @property
    def cells(self) -> Mapping[str, str]:
        """What else its table or data set says about it, by header."""
        return self.given.cells if isinstance(self.given, DatasetItem) else self.given_cells

    @property
    def part(self) -> str | None:
        """Its part of a split as the user names it, such as train."""
        if self.given_part is not None:
            return self.given_part
        return next((cell for header, cell in self.cells.items() if header_key(header) in SPLIT_HEADERS), None)

    @property
    def max_workers(self) -> int | None:
        """None for a file. Anything else may hold an open file, which processes would read at the same position."""
        if isinstance(self.given, DatasetItem) and self.given.workers:
            return self.given.workers
        return None if self.path else 0

    def content(self) -> Path | Image.Image | Tensor:
        """A file, a picture, or an input of the network."""
        content = checked_image(self.given.read()) if isinstance(self.given, DatasetItem) else self.given
        return content if isinstance(content, Path | Image.Image) else decode_array(content)

    def read(self, least_side: int | None = None, keep_alpha: bool = False) -> Image.Image | Tensor:
        """An upright 8-bit picture, or an input of the network. The arguments are those of `open_image`."""
        content = self.content()
        if isinstance(content, Tensor):
            return content
        try:
            return open_image(content, white=self.context.white, least_side=least_side, keep_alpha=keep_alpha)
        except UnknownWhite:
            if self.context.white or not self.context.uses_16_bits:
                raise
            return open_image(content, white=WHITE_16_BIT, least_side=least_side, keep_alpha=keep_alpha)

    def content_hash(self) -> str:
        """Equal for copies of one file or of the same pixels. Saved audits hold it, so it must not change."""
        try:
            identity = self._digest()
        except (OSError, ValueError):  # An image that cannot be read equals no other.
            identity = self.path or id(self)
        return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]

    def _digest(self) -> object:
        content = self.path or self.content()
        if isinstance(content, Path):
            return self.context.file_digest(content)
        if isinstance(content, Image.Image) and content.mode == "P":
            content = content.convert("RGBA")
        pixels = np.asarray(content)
        return pixels.shape, hashlib.sha256(pixels.tobytes()).digest()


def checked_image(image: Any) -> Path | Image.Image | Array:
    if isinstance(image, Image.Image | Array):
        return image
    if isinstance(image, str | os.PathLike):
        return Path(image).expanduser()
    raise ValueError(f"An image must be a path, a PIL image, a tensor or an array, not {type(image).__name__}.")
