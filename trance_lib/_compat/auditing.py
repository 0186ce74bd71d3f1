"""What the audit's modules offered before it was split into finder, edits and evaluation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..auditing._audited_images import AuditedImages
from ..auditing._finder import Finder
from ..auditing._scan import Clearest, Scan
from ..auditing.scanning import Batch

MOST_BYTES_KEPT, MOST_IMAGES_KEPT = 2**30, 2000
SHIFTS = 16


class Readings(Scan):
    def __init__(
        self,
        model: Any,
        last_layer: str | None,
        detectors: list[Any],
        images: Any,
        thumbnails: list[bytes],
        labels: np.ndarray,
        predicted: np.ndarray,
        held: np.ndarray,
        features: np.ndarray,
        strengths: np.ndarray,
        peaks: np.ndarray,
        clearest: list[Clearest],
        galleries: Any = {},  # noqa: B006
    ) -> None:
        finder = Finder(model, last_layer, detectors)
        data = AuditedImages(images, thumbnails, labels, held, model.classes.outcomes, [])
        super().__init__(finder, data, predicted, features, features[:, :0], strengths, peaks, clearest, {**galleries})

    def look(self, inputs: Tensor, layers: list[str]) -> Any:
        return self.finder.forward_with_features(inputs, layers)

    def name(self, image: int) -> str:
        return self.data.name(image)


class Sample:
    """The first batches of a pass, as many as memory allows, held at half precision."""

    def __init__(self, stream: Iterator[Batch], most_images: int) -> None:
        self._batches: list[Batch] = []
        n_images = n_bytes = 0
        for batch in stream:
            grids = {layer: grid.bfloat16() for layer, grid in batch.seen.grids.items()}
            self._batches.append(batch._replace(seen=batch.seen._replace(grids=grids)))
            n_images, n_bytes = n_images + len(batch.images), n_bytes + sum(grid.nbytes for grid in grids.values())
            if n_images >= min(most_images, MOST_IMAGES_KEPT) or n_bytes >= MOST_BYTES_KEPT:
                break
        self.images = np.concatenate([np.empty(0, int), *(batch.images for batch in self._batches)])
        self.layers = list(self._batches[0].seen.grids) if self._batches else []

    def grids(self, layer: str) -> Tensor:
        """Of all the images, at one layer."""
        return torch.cat([batch.seen.grids[layer] for batch in self._batches])

    def handed_back(self) -> Iterator[Batch]:
        """The batches, each let go as it is given."""
        while self._batches:
            yield self._batches.pop(0)


def elsewhere(region: Tensor, generator: np.random.Generator) -> tuple[int, int]:
    shifts = [(int(down), int(across)) for down, across in generator.integers(region.shape[-2:], size=(SHIFTS, 2))]
    return min(shifts, key=lambda shift: float((region * region.roll(shift, (-2, -1))).sum()))


def pasted(inputs: Tensor, donors: Tensor, regions: Tensor) -> Tensor:
    return torch.lerp(inputs, donors, F.avg_pool2d(regions, 3, 1, 1, count_include_pad=False))


LARGE_LEAD = 0.6


def needs_attention(row: Any) -> str:
    if row.verdict == "relied on":
        return "The model relies on it" + (", and it looks stuck on." if row.kind == "mark" else ".")
    return {"mark": "It looks stuck on.", "look": "The class's pictures share a look."}.get(row.kind, "")


def summary(suspects: Any) -> str:
    rows = [row for _, row in suspects.iterrows() if needs_attention(row)]
    lines = [f"  Suspect {row.name}, in {row.share:.0%} of {row['class']!a}. {needs_attention(row)}" for row in rows]
    return "\n".join([f"{len(suspects)} suspects, of which {len(rows)} need attention.", *lines[:6]])
