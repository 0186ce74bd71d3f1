"""A column of the user's table, as a detector: an image has the concept if its cell is one of some groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from ...images import ImageSet
from ...models import Activations
from .detectors import Detectors

MISSING = "(empty)"  # the group of an empty cell
TABLE = "table"  # the name of the layer, whose one channel is 1 in those groups and 0 elsewhere


@dataclass(frozen=True, eq=False)
class ColumnDetector(Detectors):
    column: str
    groups: list[str]
    is_plain = False

    @classmethod
    def of(cls, column: str, groups: list[str]) -> Self:
        return cls(TABLE, torch.ones(1, 1), torch.zeros(1), False, column, groups)

    def in_images(self, images: ImageSet | Activations) -> np.ndarray:
        """The strength in each. Raises ValueError if they lack the column."""
        if isinstance(images, Activations):
            raise ValueError(f"This suspect is the column {self.column!r}. Give a table of images that has it.")
        return np.isin([cell or MISSING for cell in images.column(self.column)], self.groups).astype(np.float32)
