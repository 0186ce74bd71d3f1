"""The edits that copy from other images, called donors: pasting a patch, and swapping a background."""

import io
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL import Image, ImageFilter

from ...images.decoding import from_jpeg, to_jpeg
from ...images.inpainting import control_region, inpaint
from ..data.contents import Contents
from ..data.pictures import Framing
from ..detect.backgrounds import GRID_SIDE
from .edits import EditSources, ImageEdit, Pair, Pictures, SavedEdit, Subjects, register_edit
from .mark_colours import MarkColours

MAX_PATCH_SIDE = 448  # twice a usual network's input
BACKDROP_SIDE = 224  # a usual network's input
SAVED_MASK_SIZE = (112, 112)  # as large as a thumbnail, in an audit that is saved without pictures
SEAM_BLUR = 0.01  # of the picture's shorter side, set by eye

Origins = tuple[tuple[int, int | None], ...]  # for each donor: the image that has the suspect, and that of its control


class Donor(NamedTuple):
    """Image files: one with the suspect, its replacement in the control, and for a patch the mask."""

    suspect: bytes
    control: bytes
    mask: bytes = b""


@dataclass(frozen=True)
class DonorEdit(ImageEdit):
    donors: tuple[Donor, ...]  # for tests
    spare: tuple[Donor, ...]  # for training
    # Those of the donors and then of the spare ones. With these, an audit saved without pictures can cut them again.
    origins: Origins = field(default=(), kw_only=True)
    can_hide = True

    def for_training(self) -> Self:
        return replace(self, donors=self.spare, spare=self.donors)

    def to_saved(self, with_pictures: bool) -> SavedEdit:
        files = [file for donor in self.donors + self.spare for file in (donor.suspect, donor.control, donor.mask)]
        return SavedEdit({"donors": len(self.donors), "origins": self.origins}, pictures=files)


def _saved_donors(saved: SavedEdit) -> tuple[tuple[Donor, ...], Origins, int]:
    """All donors, their origins, and the number that are for tests."""
    donors = tuple(Donor(*saved.pictures[first : first + 3]) for first in range(0, len(saved.pictures), 3))
    origins = tuple((image, control) for image, control in saved.settings["origins"])
    return donors, origins, saved.settings["donors"]


@register_edit("paste")
@dataclass(frozen=True)
class Paste(DonorEdit):
    """Adds a mark or a part that was cut out of its carriers, and hides one by inpainting."""

    framing: Framing
    colours: MarkColours | None = None  # of a mark, to narrow its outlines
    needs_outline = True

    @classmethod
    def cut(
        cls,
        pictures: Pictures,
        origins: Origins,
        n_for_tests: int,
        regions: Iterable[np.ndarray],
        framing: Framing,
        colours: MarkColours | None = None,
    ) -> Self:
        """Cut a donor from each origin, at its region."""
        donors = []
        for (carrier, control), region in zip(origins, regions):
            view = framing.view(pictures(carrier), MAX_PATCH_SIDE)
            control_view = None if control is None else framing.view(pictures(control), MAX_PATCH_SIDE)
            donors.append(patch_of(view, region, control_view))
        return cls(tuple(donors[:n_for_tests]), tuple(donors[n_for_tests:]), framing, colours, origins=origins)

    @property
    def has_seams(self) -> bool:
        return self.colours is None

    def add(self, picture: Image.Image, draw: int) -> Pair:
        """The control gets the same region of a picture that lacks the suspect."""
        number = draw % len(self.donors)
        donor = self.donors[number]
        mask = from_jpeg(donor.mask)
        edited = self.framing.overlaid(picture, _with_alpha(from_jpeg(donor.suspect), mask))
        control = self.framing.overlaid(picture, _with_alpha(from_jpeg(donor.control), mask))
        return Pair(edited, control, number)

    def hide(self, picture: Image.Image, region: np.ndarray, draw: int) -> Pair:
        """The control inpaints an equal area elsewhere."""
        view = self.framing.view(picture, MAX_PATCH_SIDE)
        mask = mask_over(view, region)
        if self.colours:
            mask = self.colours.narrowed(view, mask, with_edge=True)

        def without(where: np.ndarray) -> Image.Image:
            return self.framing.overlaid(picture, _with_alpha(_inpainted(view, where), Image.fromarray(where)))

        edited = without(mask)
        elsewhere = control_region(mask, np.random.default_rng(draw))
        if elsewhere is not None:
            return Pair(edited, without(elsewhere))
        # A border leaves no room for a control, and inpainting so much would itself affect a model. So it is replaced
        # by the border of a picture without the suspect, and in the control by that of another carrier.
        with_suspect, without_suspect, number = self.add(edited, draw + 1)
        return Pair(without_suspect, with_suspect, number)

    def to_saved(self, with_pictures: bool) -> SavedEdit:
        saved = super().to_saved(with_pictures)
        saved.settings["framing"] = self.framing.edges
        if self.colours:
            saved.arrays["colours"] = self.colours.is_typical
        if not with_pictures:
            masks = [from_jpeg(donor.mask).convert("L").resize(SAVED_MASK_SIZE) for donor in self.donors + self.spare]
            saved.arrays["outlines"] = np.stack([np.asarray(mask) for mask in masks])
        return saved

    @classmethod
    def from_saved(cls, saved: SavedEdit, sources: EditSources) -> Self | None:
        donors, origins, n_for_tests = _saved_donors(saved)
        framing = Framing(tuple(tuple(edge) for edge in saved.settings["framing"]))
        colours = MarkColours(saved.arrays["colours"]) if "colours" in saved.arrays else None
        if donors:
            return cls(donors[:n_for_tests], donors[n_for_tests:], framing, colours, origins=origins)
        if sources.pictures is None:
            return None
        return cls.cut(sources.pictures, origins, n_for_tests, saved.arrays["outlines"] / 255, framing, colours)


@register_edit("swap")
@dataclass(frozen=True)
class Swap(DonorEdit):
    """Puts the subject on another background. A donor has a backdrop of the suspect's class, and one of another."""

    subjects: Subjects
    is_realistic = False  # A subject that is cut out looks odd on any backdrop.

    @classmethod
    def cut(cls, pictures: Pictures, origins: Origins, n_for_tests: int, subjects: Subjects) -> Self:
        """Make a donor from each origin, by inpainting the subjects."""

        def backdrop(image: Any) -> bytes:
            picture = pictures(image)
            return to_jpeg(_inpainted(picture.resize((BACKDROP_SIDE, BACKDROP_SIDE)), erased_region(subjects, picture)))

        donors = tuple(Donor(backdrop(carrier), backdrop(control)) for carrier, control in origins)
        return cls(donors[:n_for_tests], donors[n_for_tests:], subjects, origins=origins)

    @property
    def has_seams(self) -> bool:
        return True

    def suits(self, contents: Contents, images: np.ndarray) -> np.ndarray:
        """With a poor outline, a swap erases part of the subject. That would affect any model."""
        return self.subjects.are_sound_in(contents, images)

    def add(self, picture: Image.Image, draw: int) -> Pair:
        """The subject on each of a donor's two backdrops."""
        number = draw % len(self.donors)
        donor = self.donors[number]
        mask = Image.fromarray(self.subjects.mask(picture)).convert("L")
        mask = mask.filter(ImageFilter.GaussianBlur(SEAM_BLUR * min(picture.size)))

        def on(backdrop: bytes) -> Image.Image:
            return Image.composite(picture, from_jpeg(backdrop).resize(picture.size, Image.Resampling.BICUBIC), mask)

        return Pair(on(donor.suspect), on(donor.control), number)

    def hide(self, picture: Image.Image, region: np.ndarray, draw: int) -> Pair:
        """Carriers and donors come in the same order, so this takes the next donor and not the picture itself."""
        with_suspect, without_suspect, number = self.add(picture, draw + 1)
        return Pair(without_suspect, with_suspect, number)

    @classmethod
    def from_saved(cls, saved: SavedEdit, sources: EditSources) -> Self | None:
        assert sources.subjects is not None
        donors, origins, n_for_tests = _saved_donors(saved)
        if donors:
            return cls(donors[:n_for_tests], donors[n_for_tests:], sources.subjects, origins=origins)
        if sources.pictures is None:
            return None
        return cls.cut(sources.pictures, origins, n_for_tests, sources.subjects)


def erased_region(subjects: Subjects, picture: Image.Image) -> np.ndarray:
    """What is inpainted to make a backdrop: the subject, widened by one token, since an outline is no finer."""
    from scipy.ndimage import maximum_filter

    subject = Image.fromarray(subjects.mask(picture)).resize((BACKDROP_SIDE, BACKDROP_SIDE))
    return maximum_filter(subject, BACKDROP_SIDE // GRID_SIDE)


def mask_over(view: Image.Image, region: np.ndarray) -> np.ndarray:
    """A region as a boolean mask of the picture's size."""
    return np.asarray(Image.fromarray(region.astype(np.float32)).resize(view.size, Image.Resampling.BILINEAR)) > 0.5


def patch_of(view: Image.Image, region: np.ndarray, control_view: Image.Image | None) -> Donor:
    """Without a `control_view`, the control is the same picture with the suspect inpainted."""
    from scipy.ndimage import maximum_filter

    mask = Image.fromarray((255 * region).astype(np.uint8)).resize(view.size, Image.Resampling.BILINEAR)
    control = _inpainted(view, np.asarray(mask) > 0) if control_view is None else control_view.resize(view.size)
    # Far from the mask the files are grey, which keeps them small.
    near_mask = Image.fromarray(maximum_filter(mask, 17) > 0)
    grey = Image.new("RGB", view.size, "grey")
    patch = Image.composite(view, grey, near_mask)
    return Donor(_to_png(patch), to_jpeg(Image.composite(control, grey, near_mask)), _to_png(mask))


def _to_png(picture: Image.Image) -> bytes:
    """A network that is trained on pasted JPEG patches would learn to recognise their artefacts."""
    file = io.BytesIO()
    picture.save(file, "PNG", compress_level=1)
    return file.getvalue()


def _inpainted(picture: Image.Image, mask: np.ndarray) -> Image.Image:
    pixels = torch.tensor(np.asarray(picture)).permute(2, 0, 1)[None].float()
    result = inpaint(pixels, torch.tensor(mask)[None, None].float())[0]
    return Image.fromarray(result.permute(1, 2, 0).round().clamp(0, 255).byte().numpy())


def _with_alpha(picture: Image.Image, mask: Image.Image) -> Image.Image:
    return Image.merge("RGBA", [*picture.split(), mask.convert("L")])
