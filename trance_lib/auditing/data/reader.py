"""Reading an audit's images again after the scan, as pictures, as inputs or as activations."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...concepts.sample import images_that_fit
from ...models import SplitModel
from ...models.depths import forward_with_features, spread_layers
from ...models.photos import view_of
from .audited_images import AuditedImages
from .contents import Contents
from .pictures import Framing

Grids = dict[str, Tensor]  # by layer: images x height x width x channels


def early_layers(model: SplitModel) -> list[str]:
    """Marks are matched in these layers. They are fine enough to outline one, and fine-tuning changes them least."""
    return spread_layers(model)[:2]


class GridCache(dict[int, Grids]):
    """The early layers' activations by image, at half precision. The search for marks reads them many times."""

    def add(self, images: np.ndarray, grids: Grids) -> None:
        """Keep as many as fit in memory."""
        bytes_per_image = sum(grid[0].nbytes for grid in grids.values()) // 2
        room = max(images_that_fit(bytes_per_image) - len(self), 0)
        for row, image in enumerate(images[:room].tolist()):
            self[image] = {layer: grid[row].to("cpu", torch.bfloat16, copy=True) for layer, grid in grids.items()}


@dataclass(eq=False)
class ImageReader:
    """Gives the audited images, by their numbers, as the audited model sees them. It refuses any that have changed."""

    model: SplitModel
    data: AuditedImages
    cache: GridCache = field(default_factory=GridCache, repr=False)

    @cached_property
    def early_layers(self) -> list[str]:
        return early_layers(self.model)

    @cached_property
    def framing(self) -> Framing:
        return Framing.of(self.model.preprocess, self.content(0))

    @cached_property
    def content(self) -> Contents:
        return Contents(self.model.preprocess, self.data, self.model.loader, checks_thumbnails=not self.data.digests)

    def picture(self, image: int) -> Image.Image:
        return self.content.picture(image)

    def inputs(self, images: np.ndarray) -> Tensor:
        return torch.cat([batch.clone() for batch in self.content.inputs(images)])  # A copy frees shared memory.

    def view(self, image: int) -> Image.Image:
        """What the network saw of an image, as sharp as its file allows. Without the file, it gives the thumbnail."""
        try:
            return view_of(self.model.preprocess, self.content(image))[0]
        except OSError:
            return self.data.thumbnail(image)

    def grids(self, images: np.ndarray, layers: list[str]) -> Grids:
        parts = [grids for _, grids in self.batches(images, layers)]
        return {layer: torch.cat([part[layer] for part in parts]) for layer in layers}

    def batches(self, images: np.ndarray, layers: list[str]) -> Iterator[tuple[np.ndarray, Grids]]:
        """The image numbers and the activations of each batch."""
        batches = self.model.loader.split(images)
        is_cached = [all(set(layers) <= set(self.cache.get(image, ())) for image in batch) for batch in batches]
        to_read = [batch for batch, cached in zip(batches, is_cached) if not cached]
        loaded = self.content.load(self.content.input, [batch.tolist() for batch in to_read])
        for batch, cached in zip(batches, is_cached):
            yield batch, self._cached_grids(batch, layers) if cached else self._new_grids(next(loaded).inputs, layers)

    def without_caches(self) -> "ImageReader":
        """A copy that is small enough to send to a cluster."""
        return ImageReader(self.model, replace(self.data, thumbnails=[], groups={}))

    def _cached_grids(self, images: np.ndarray, layers: list[str]) -> Grids:
        cached = [self.cache[image] for image in images.tolist()]
        return {layer: torch.stack([each[layer] for each in cached]).to(self.model.device).float() for layer in layers}

    def _new_grids(self, inputs: Tensor, layers: list[str]) -> Grids:
        grids = forward_with_features(self.model, inputs, layers, stop_early=True).grids
        if set(layers) <= set(self.early_layers):
            # Round as the cache does, so that no result depends on which images fitted in it.
            return {layer: grid.bfloat16().float() for layer, grid in grids.items()}
        return grids
