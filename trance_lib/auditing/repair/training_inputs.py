"""The edited inputs on which a network is tuned. Nothing here holds a network, so a loader's workers can make them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..data.contents import Contents
from ..data.pictures import input_of, picture_of
from ..intervene.edit_making import edit_of
from ..intervene.edits import ImageEdit
from ..intervene.regions import outlines_of
from ..result import AuditResult
from ..suspects import Suspect
from .augmentation import Augmentation


class TwinEdit(NamedTuple):
    """How one suspect makes an image's twin."""

    edit: ImageEdit
    suited: set[int]
    outlines: dict[int, np.ndarray]  # for the images in which it is hidden; it is added to the others


@dataclass(frozen=True)
class TrainingInputs:
    """An image's input depends only on the seed, the epoch and its number."""

    contents: Contents
    augmentation: Augmentation
    twin_edits: list[TwinEdit]
    seed: int

    @classmethod
    @torch.no_grad()
    def of(cls, result: AuditResult, augmentation: Augmentation, suspects: list[Suspect], images: np.ndarray) -> Self:
        """This outlines subjects and suspects in all the images, in batches on the model's device."""
        scan = result.scan
        reader = result.reader
        seed = result.settings.seed
        twin_edits = []
        for suspect in suspects:
            edit = edit_of(scan, reader, suspect, seed).for_training()
            suited = images[edit.suits(reader.content, images)]
            carriers = suited[suspect.carried(scan)[suited]].tolist() if edit.can_hide else []
            outlines = dict(zip(carriers, outlines_of(scan, reader, suspect, carriers)))
            twin_edits.append(TwinEdit(edit, set(suited.tolist()), outlines))
        return cls(reader.content, augmentation, twin_edits, seed)

    def batches(self, batches: list[np.ndarray], epoch: int, with_twins: bool) -> Iterator[Tensor]:
        """images x versions x channels x height x width. The first version has the suspects of every class alike."""
        is_seeded = all(each.edit.is_seeded for each in self.twin_edits)
        read = partial(self._read, epoch, with_twins)
        return (batch.inputs for batch in self.contents.load(read, [each.tolist() for each in batches], is_seeded))

    def _read(self, epoch: int, with_twin: bool, image: int) -> tuple[Tensor, None]:
        preprocess = self.contents.preprocess
        content = self.contents(image)
        picture = picture_of(preprocess, content)
        generator = np.random.default_rng([self.seed, epoch, image])
        augmented = self.augmentation.edited(picture, self.contents.data.labels[image], generator)
        versions = [None if augmented is picture else augmented]
        if with_twin:
            versions.append(self._twin(image, picture, epoch) if augmented is picture else None)
        return torch.stack([input_of(preprocess, content, version) for version in versions]), None

    def _twin(self, image: int, picture: Image.Image, epoch: int) -> Image.Image | None:
        """With one suspect hidden or added."""
        generator = np.random.default_rng([self.seed, epoch, image, 1])
        edit, suited, outlines = self.twin_edits[generator.integers(len(self.twin_edits))]
        draw = int(generator.integers(2**31))
        if image not in suited:
            return None
        if image in outlines:
            return edit.hide(picture, outlines[image], draw).edited
        return edit.add(picture, draw).edited
