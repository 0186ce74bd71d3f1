"""An audit's images by their numbers, as a model reads them. Nothing here holds a network, so workers can use it."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import get_worker_info

from ...images.decoding import from_jpeg, to_jpeg
from ...images.loader import Batch, Loader, Read
from ...models.photos import Origin, decode
from ...models.preprocessing import Preprocessing
from .audited_images import AuditedImages
from .pictures import Content, input_of, picture_of

MAX_CACHED_PIXELS = 2**26  # 256 MB, or 350 photographs of ImageNet's size. Every test edits the same few images.


@dataclass(eq=False)
class Contents:
    """Called with a number, it gives that image. It refuses one that has changed since the audit."""

    preprocess: Preprocessing
    data: AuditedImages
    loader: Loader
    made_for: Preprocessing | None = None  # if the images that are tensors are another model's inputs
    checks_thumbnails: bool = False  # for an audit that was saved without hashes
    _recent: OrderedDict[int, Image.Image] = field(default_factory=OrderedDict, init=False, repr=False)
    _n_cached_pixels: int = field(default=0, init=False, repr=False)

    def __call__(self, image: int) -> Content:
        source = self.data.source(image)
        if self.checks_thumbnails:
            self._require_same_thumbnail(image)
        if image in self._recent:
            self._recent.move_to_end(image)
            return self._recent[image].copy()
        content = self.preprocess.read(source)
        if isinstance(content, Tensor):
            return content if self.made_for is None else picture_of(self.made_for, content)
        if source.path and self.data.digests and get_worker_info() is None:
            self._cache(image, content.copy())
        return content

    def picture(self, image: int) -> Image.Image:
        return picture_of(self.preprocess, self(int(image)))

    def load(self, read: Read, batches: list[Any], is_seeded: bool = True) -> Iterator[Batch]:
        """As the model's loader does, for a function that reads these images. Only a seeded one may go to workers."""
        yield from replace(self.loader, workers=self._workers if is_seeded else 0).load(read, batches)

    def input(self, image: int) -> tuple[Tensor, None]:
        """The network's input, as `load` takes it."""
        return input_of(self.preprocess, self(image)), None

    def inputs(self, images: np.ndarray) -> Iterator[Tensor]:
        """The network's inputs, a batch at a time."""
        return (batch.inputs for batch in self.load(self.input, self.loader.split(images.tolist())))

    @cached_property
    def _workers(self) -> int | None:
        return self.loader.for_images(self.data.require_sources().sources).workers

    def _cache(self, image: int, picture: Image.Image) -> None:
        self._recent[image] = picture
        self._n_cached_pixels += picture.width * picture.height
        while self._n_cached_pixels > MAX_CACHED_PIXELS:
            _, oldest = self._recent.popitem(last=False)
            self._n_cached_pixels -= oldest.width * oldest.height

    def _require_same_thumbnail(self, image: int) -> None:
        _, kept = decode(self.preprocess, Origin(self.data.source(image)), self.data.name(image))
        saved = np.asarray(self.data.thumbnail(image), float)
        current = np.asarray(from_jpeg(to_jpeg(Image.fromarray(np.asarray(kept.thumbnail)))))
        if saved.shape != current.shape or np.abs(saved - current).mean() > 1:
            raise self.data.changed_error(image)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the pictures that a worker does not need."""
        data = replace(self.data, thumbnails=self.data.thumbnails if self.checks_thumbnails else [], groups={})
        return Contents, (self.preprocess, data, self.loader, self.made_for, self.checks_thumbnails)
