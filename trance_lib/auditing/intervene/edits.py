"""An edit adds a suspect to a picture, or hides it, and makes a control picture to compare with.

Edits take and return RGB pictures of any size, and know no classifier. `draw` is a number that seeds every random
choice, so the same picture and draw give the same result.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from PIL import Image

from ..data.contents import Contents
from ..data.masks import GivenMasks
from ..detect.backgrounds import SubjectSegmenter
from .adjustments import Adjustment, adjusted

AMOUNT_JITTER = 0.25  # A look's fitted amounts are off by about this share, so they are varied by as much.
MAX_GREY_CHROMA = 2  # levels between a picture's channels. JPEG leaves about one in a grey picture.

Pictures = Callable[[int], Image.Image]  # gives an audited image by its number
Subjects = SubjectSegmenter | GivenMasks  # outlines the subject of a picture


class Pair(NamedTuple):
    """One picture after an edit, and after the control edit."""

    edited: Image.Image
    control: Image.Image
    donor: int | None = None  # Pairs with the same donor are not independent.


@dataclass(frozen=True)
class SavedEdit:
    """What a saved audit holds of an edit."""

    settings: dict[str, Any]  # It must fit in JSON, and "kind" is reserved.
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    pictures: list[bytes] = field(default_factory=list)  # image files. An audit saved without pictures drops them.


class EditSources(NamedTuple):
    """What a loaded audit can supply to rebuild an edit."""

    pictures: Pictures | None  # None if the images cannot be read
    subjects: Subjects | None


class ImageEdit:
    """A new kind of edit needs only `add`. To be saved, it also needs `register_edit`, `to_saved` and `from_saved`."""

    can_hide: ClassVar[bool] = False
    needs_outline: ClassVar[bool] = False  # whether `hide` uses its region
    is_realistic: ClassVar[bool] = True  # whether the unedited picture is a fair baseline, besides the control
    is_seeded: ClassVar[bool] = True  # If `draw` may not decide its result, it never runs in a loader's workers.

    @property
    def has_seams(self) -> bool:
        """Whether it brings other scenery or visible edges along with the suspect."""
        return False

    def suits(self, contents: Contents, images: np.ndarray) -> np.ndarray:
        """For each image, whether the edit is reliable on it. Tests and training skip those on which it is not."""
        return np.ones(len(images), bool)

    def add(self, picture: Image.Image, draw: int) -> Pair:
        """The picture with the suspect."""
        raise NotImplementedError

    def hide(self, picture: Image.Image, region: np.ndarray, draw: int) -> Pair:
        """The picture without the suspect. `region` is its outline within the part that the audited model sees."""
        raise NotImplementedError

    def for_training(self) -> Self:
        """The same edit with other donors, so that a repair is never tested on the donors that it was trained on."""
        return self

    def to_saved(self, with_pictures: bool) -> SavedEdit:
        raise NotImplementedError

    @classmethod
    def from_saved(cls, saved: SavedEdit, sources: EditSources) -> Self | None:
        """None if it cannot be rebuilt."""
        raise NotImplementedError


EDIT_KINDS: dict[str, type[ImageEdit]] = {}  # by the name that a saved audit holds

EditClass = TypeVar("EditClass", bound=type[ImageEdit])


def register_edit(kind: str) -> Callable[[EditClass], EditClass]:
    """A decorator that lets audits save and load an edit's class. The name must never change."""

    def register(edit_class: EditClass) -> EditClass:
        earlier = EDIT_KINDS.get(kind, edit_class)
        if earlier.__qualname__ != edit_class.__qualname__:  # A notebook may define the same class again.
            raise ValueError(f"The kind of edit {kind!r} is already {earlier.__qualname__}. Choose another name.")
        EDIT_KINDS[kind] = edit_class
        return edit_class

    return register


@register_edit("restyle")
@dataclass(frozen=True)
class Restyle(ImageEdit):
    """Adds a look, by a few adjustments."""

    steps: tuple[Adjustment, ...]

    def add(self, picture: Image.Image, draw: int) -> Pair:
        generator = np.random.default_rng(draw)
        factor = generator.uniform(1 - AMOUNT_JITTER, 1 + AMOUNT_JITTER)
        edited = adjusted(picture, [Adjustment(kind, factor * amount) for kind, amount in self.steps], generator)
        return Pair(edited, control_of(picture, edited, generator))

    def to_saved(self, with_pictures: bool) -> SavedEdit:
        return SavedEdit({"steps": [[step.kind, step.amount] for step in self.steps]})

    @classmethod
    def from_saved(cls, saved: SavedEdit, sources: EditSources) -> Self:
        return cls(tuple(Adjustment(kind, amount) for kind, amount in saved.settings["steps"]))


@dataclass(frozen=True)
class UserEdit(ImageEdit):
    """Adds a suspect by the user's function. It is not saved, because a saved audit holds no code."""

    function: Callable[[Image.Image], Image.Image]
    is_seeded = False

    def add(self, picture: Image.Image, draw: int) -> Pair:
        edited = self.function(picture.copy())
        if not isinstance(edited, Image.Image) or edited.size != picture.size:
            raise ValueError("An edit is a function that takes a PIL image, and returns one of the same size.")
        edited = edited.convert("RGB")
        return Pair(edited, control_of(picture, edited, np.random.default_rng(draw)))


def control_of(picture: Image.Image, edited: Image.Image, generator: np.random.Generator) -> Image.Image:
    """A plausible control that changes the pixels as much as the edit does, in a random direction orthogonal to it.

    A colour picture gets a tint. A grey one, such as a scan, gets another tone curve and stays grey.
    """
    pixels = np.asarray(picture, np.float32)
    change = (np.asarray(edited) - pixels).ravel()
    if np.ptp(pixels, axis=2).mean() <= MAX_GREY_CHROMA:
        levels = pixels.ravel() / 255
        basis = np.linalg.qr(np.stack([levels, levels * (1 - levels)], axis=1))[0]
    else:
        n_pixels = picture.width * picture.height
        basis = np.tile(np.eye(3, dtype=np.float32), (n_pixels, 1)) / np.sqrt(n_pixels)
    along_edit = change @ basis
    along_edit /= max(np.linalg.norm(along_edit), 1e-6)
    direction = generator.standard_normal(basis.shape[1])
    direction -= along_edit * (direction @ along_edit)
    shift = np.linalg.norm(change) * basis @ direction / np.linalg.norm(direction)
    return Image.fromarray((pixels + shift.reshape(pixels.shape)).round().clip(0, 255).astype(np.uint8))
