"""The edits of some suspects, given out so that no class has more of them than another."""

import numbers
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from PIL import Image

from ...utils.messages import unknown
from ..intervene.donor_edits import Swap
from ..intervene.edit_making import NoEdit, edit_of
from ..intervene.edits import ImageEdit
from ..result import AuditResult
from ..suspects import MIN_PREVALENCE_GAP, Suspect

SWAP_PROBABILITY = 0.6  # that a picture gets another background; a judgement


@dataclass(eq=False)
class Augmentation:
    """`f(picture, label)` gives the picture, at times with a suspect put in.

    A picture is a PIL image, or a tensor of channels x height x width before it is normalised. A label is a class's
    index or name. Each worker of a `DataLoader` draws differently, and the same seeds give the same draws.
    """

    edits: list[tuple[ImageEdit, np.ndarray]] = field(repr=False)  # each with its chance in a picture of each class
    swaps: list[Swap] = field(repr=False)
    class_names: list[str] = field(repr=False)
    seed: int
    _calls: int = field(default=0, init=False, repr=False)

    @classmethod
    def of(cls, result: AuditResult, suspects: list[Suspect]) -> Self:
        """Each suspect must have an edit."""
        scan = result.scan
        seed = result.settings.seed
        names = scan.data.class_names
        class_sizes = np.bincount(scan.labels, minlength=len(names))
        edits = []
        swaps = []
        for suspect in {each.concept: each for each in suspects}.values():
            try:
                edit = edit_of(scan, result.reader, suspect, seed).for_training()
            except NoEdit as reason:
                name = scan.class_name(suspect.label)
                raise ValueError(
                    f"A suspect of “{name}” cannot be put into other pictures. {reason} Collect images of “{name}” "
                    "without it, and of the other classes with it."
                ) from reason
            if isinstance(edit, Swap):
                swaps.append(edit)
                continue
            shares = np.bincount(scan.labels, suspect.carried(scan), len(names)) / class_sizes.clip(min=1)
            # A suspect that hardly any image has, such as a user's own edit, is added to half of every class.
            wanted = shares.max() if shares.max() > MIN_PREVALENCE_GAP else 0.5
            edits.append((edit, (wanted - shares) / (1 - shares).clip(min=1e-6)))
        return cls(edits, swaps, names, seed)

    def __call__(self, picture: Any, label: Any) -> Any:
        from torchvision.transforms.v2 import functional as T

        worker = torch.utils.data.get_worker_info()
        self._calls += 1
        generator = np.random.default_rng([self.seed, worker.seed if worker else 0, self._calls])
        given = T.to_pil_image(picture) if isinstance(picture, torch.Tensor) else picture
        if not isinstance(given, Image.Image):
            raise ValueError(f"The augmentation takes a PIL image or a tensor, not {type(picture).__name__}.")
        plain = given.convert("RGB")
        edited = self.edited(plain, self._outcome(label), generator)
        if edited is plain:
            return picture
        edited = edited.convert(given.mode if given.mode in ("L", "RGBA") else "RGB")
        if given.mode == "RGBA":
            edited.putalpha(given.getchannel("A"))
        return edited if given is picture else T.to_dtype(T.pil_to_tensor(edited), picture.dtype, scale=True)

    def edited(self, picture: Image.Image, label: int, generator: np.random.Generator) -> Image.Image:
        """The very same picture, if no edit is drawn."""
        if self.swaps and generator.random() < SWAP_PROBABILITY:
            swap = self.swaps[generator.integers(len(self.swaps))]
            if swap.subjects.are_sound([picture])[0]:
                pair = swap.add(picture, int(generator.integers(2**31)))
                picture = pair.edited if generator.random() < 0.5 else pair.control
        for edit, chances in self.edits:
            if generator.random() < chances[label]:
                picture = edit.add(picture, int(generator.integers(2**31))).edited
        return picture

    def _outcome(self, label: Any) -> int:
        label = label.item() if hasattr(label, "item") else label
        if isinstance(label, numbers.Real) and label in range(len(self.class_names)):
            return round(float(label))
        if label in self.class_names:
            return self.class_names.index(label)
        raise ValueError(unknown("label", label, [*self.class_names[:20], "or a class's index"]))
