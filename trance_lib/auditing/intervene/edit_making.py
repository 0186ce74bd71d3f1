"""Making a suspect's edit from the audit's images."""

from itertools import cycle

import numpy as np
import torch

from ..data.reader import ImageReader
from ..detect.backgrounds import SubjectSegmenter
from ..detect.layers import strengths_in
from ..detect.plain_suspects import MIN_NON_CARRIERS
from ..scan import ScanResult
from ..suspects import BACKGROUND, COLUMN, MARK, OWN_EDIT, PART, Suspect
from .donor_edits import MAX_PATCH_SIDE, Paste, Swap, mask_over
from .edits import ImageEdit
from .evaluation import Editor
from .mark_colours import MarkColours, have_usual_area
from .pixel_tests import MAX_EDITED_IMAGES, MIN_SUCCESS_RATE
from .regions import outlines_of, regions_in_images, subject_sample

# These three are judgements.
MIN_SOUND_SHARE = 0.5  # If most outlines fail the check, those that pass are neither typical nor reliable.
MAX_MARK_AREA = 0.8  # A frame and its margin may cover much of a picture.
MAX_PART_AREA = 0.5  # A larger region leaves no room for a control.
# The rest bound the time, and the size of a saved audit.
MAX_DONORS = 32  # patches for tests, and as many for training
N_TRIAL_PASTES = 8
MAX_BACKDROPS = 24
MAX_SPARE_BACKDROPS = 8
MAX_TRIES_PER_BACKDROP = 4  # twice as many as are needed at `MIN_SOUND_SHARE`


class NoEdit(ValueError):
    """Says why a suspect cannot be added to a picture."""


def has_no_edit(scan: ScanResult, suspect: Suspect) -> bool:
    """True for a style, an attribute or a column, which neither pasting nor an adjustment can reproduce."""
    return suspect.edit is None and suspect.kind != BACKGROUND and not scan.detector(suspect.concept).are_local


def is_judged_on_real_images(scan: ScanResult, suspect: Suspect, least_effect: float) -> bool:
    """True if it has no edit, or if only the real images that break its pattern made it a finding."""
    if suspect.about == OWN_EDIT:
        return False
    is_unproved = suspect.test is None or suspect.test.proof(least_effect) is None
    return has_no_edit(scan, suspect) or (suspect.is_confirmed and suspect.kind == PART and is_unproved)


@torch.no_grad()
def edit_of(scan: ScanResult, reader: ImageReader, suspect: Suspect, seed: int) -> ImageEdit:
    """The suspect's edit, which is made once and kept in the suspect. Raises `NoEdit` if none can be made."""
    if suspect.edit is not None:
        return suspect.edit
    if suspect.about == OWN_EDIT:
        raise NoEdit(
            "A saved audit holds no code, so your edit is missing. "
            f"In Python, give it to audit.add_edit({suspect.name!r}, ...) again."
        )
    if suspect.kind == COLUMN:
        raise NoEdit("It is a column of your table, so no edit of the pixels can add it.")
    if has_no_edit(scan, suspect):
        raise NoEdit("It covers the whole picture, so it cannot be cut out, and no simple adjustment reproduces it.")
    carried = suspect.carried(scan)
    in_class = scan.labels == suspect.label
    carriers = scan.shuffled(carried & in_class, seed)
    if len(carriers) < 2 or scan.held[carriers].all():
        raise NoEdit("Too few searched images of its class have it.")
    # Tests use held-out carriers as donors where possible. Training uses only searched ones.
    carriers = carriers[np.argsort(scan.searched[carriers], kind="stable")]
    non_carriers = scan.shuffled(~carried & scan.searched, seed)
    if suspect.kind == BACKGROUND:
        suspect.edit = _make_swap(scan, reader, carriers, non_carriers[~in_class[non_carriers]])
    else:
        suspect.edit = _make_paste(scan, reader, suspect, carriers, non_carriers)
    return suspect.edit


@torch.no_grad()
def prepare_for_checks(scan: ScanResult, reader: ImageReader, mark: Suspect, seed: int) -> None:
    """Make a mark's edit and outline its held-out carriers, so that a later check does not need the audited weights."""
    try:
        edit = edit_of(scan, reader, mark, seed)
    except NoEdit:
        return
    if edit.needs_outline:
        carriers = scan.shuffled(mark.carried(scan) & scan.held & (scan.labels == mark.label), seed)
        outlines_of(scan, reader, mark, carriers[:MAX_EDITED_IMAGES].tolist())


def _make_paste(
    scan: ScanResult, reader: ImageReader, suspect: Suspect, carriers: np.ndarray, non_carriers: np.ndarray
) -> Paste:
    n_for_tests = min(MAX_DONORS, len(carriers) // 2)
    rest = carriers[n_for_tests:]
    images = np.concatenate([carriers[:n_for_tests], rest[scan.searched[rest]][:MAX_DONORS]])
    regions = regions_in_images(scan, reader, suspect, images)
    max_area = MAX_MARK_AREA if suspect.kind == MARK else MAX_PART_AREA
    if np.median(regions.mean((1, 2))) > max_area:
        raise NoEdit("It covers most of the picture, so it cannot be cut out.")

    # Some scenery is pasted along with a suspect, so the controls come from images of the same class.
    same_class = non_carriers[scan.labels[non_carriers] == suspect.label]
    controls = [None] * len(images)
    if len(same_class) >= MIN_NON_CARRIERS:
        controls = np.resize(same_class, len(images)).tolist()
    origins = tuple(zip(images.tolist(), controls))

    if suspect.kind == MARK:
        views = [reader.framing.view(reader.picture(image), MAX_PATCH_SIDE) for image in images]
        masks = [mask_over(view, region) for view, region in zip(views, regions)]
        colours = MarkColours.of(views, masks)
        narrowed = [colours.narrowed(view, mask) for view, mask in zip(views, masks)]
        kept = np.flatnonzero(have_usual_area(narrowed))
        kept_origins = tuple(origins[i] for i in kept)
        n_kept_for_tests = int((kept < n_for_tests).sum())
        kept_masks = [narrowed[i] for i in kept]
        edit = Paste.cut(reader.picture, kept_origins, n_kept_for_tests, kept_masks, reader.framing, colours)
        trial_images = non_carriers[:N_TRIAL_PASTES]
        if edit.donors and edit.spare and _is_detected_when_pasted(scan, reader, suspect, edit, trial_images):
            return edit
    return Paste.cut(reader.picture, origins, n_for_tests, regions, reader.framing)


def _is_detected_when_pasted(
    scan: ScanResult, reader: ImageReader, mark: Suspect, edit: Paste, images: np.ndarray
) -> bool:
    """Narrowing by colour destroys a mark that has the colours of its surroundings."""
    if not len(images):
        return False
    inputs = torch.stack([case.edited for case in Editor(edit, reader.content).added(images)])
    strengths = strengths_in(reader.model, scan.detector(mark.concept), inputs)
    return bool(np.mean(strengths > mark.threshold) >= MIN_SUCCESS_RATE)


def _make_swap(scan: ScanResult, reader: ImageReader, carriers: np.ndarray, others: np.ndarray) -> Swap:
    """Only pictures with a sound outline become backdrops. A poor outline leaves part of the subject behind."""
    if not len(others):
        raise NoEdit("The images of the other classes all have the same background.")
    subjects = scan.masks or _reliable_segmenter(scan, reader)

    def with_sound_outlines(images: np.ndarray, count: int) -> list[int]:
        found: list[int] = []
        remaining = images[: MAX_TRIES_PER_BACKDROP * count]
        while len(remaining) and len(found) < count:
            batch, remaining = np.split(remaining, [count - len(found)])
            found += batch[subjects.are_sound_in(reader.content, batch)].tolist()
        return found

    is_held = scan.held[carriers]
    held = with_sound_outlines(carriers[is_held], MAX_BACKDROPS)
    searched = with_sound_outlines(carriers[~is_held], MAX_BACKDROPS + MAX_SPARE_BACKDROPS - len(held))
    images = held + searched
    n_spare = min(MAX_SPARE_BACKDROPS, len(searched), len(images) // 2)
    if not n_spare:
        raise NoEdit("The subject could be outlined reliably in too few of the images that have this background.")
    controls = with_sound_outlines(others, len(images))
    if not controls:
        raise NoEdit("The subject could not be outlined reliably in the images that have another background.")
    return Swap.cut(reader.picture, tuple(zip(images, cycle(controls))), len(images) - n_spare, subjects)


def _reliable_segmenter(scan: ScanResult, reader: ImageReader) -> SubjectSegmenter:
    pictures = [reader.picture(image) for image in subject_sample(scan)]
    try:
        scan.subjects = scan.subjects or SubjectSegmenter.of(pictures, reader.model.device)
        n_sound = int(scan.subjects.are_sound(pictures, reader.model.device).sum())
    except OSError as error:
        raise NoEdit(
            f"Separating subjects from backgrounds needs DINOv2, which could not be loaded. {error}"
        ) from error
    if n_sound < MIN_SOUND_SHARE * len(pictures):
        raise NoEdit(
            f"The subject could be outlined reliably in only {n_sound} of {len(pictures)} images, "
            "so swapping backgrounds would erase parts of it."
        )
    return scan.subjects
