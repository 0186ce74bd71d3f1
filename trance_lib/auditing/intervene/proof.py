"""The test on pixels: a suspect is added to some held-out images and hidden in others, to see what a model does."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from ..data.reader import Grids, ImageReader
from ..detect.layers import PIXELS
from ..scan import ScanResult
from ..suspects import MARK, OWN_EDIT, Suspect
from .donor_edits import Paste
from .edit_making import MAX_DONORS, N_TRIAL_PASTES, NoEdit, edit_of
from .evaluation import IMAGES_PER_ROUND, Classifier, Editor
from .pixel_tests import INCONCLUSIVE, MAX_EDITED_IMAGES, MIN_EDITED_IMAGES, EditResult, PixelTest
from .regions import outlines_of

N_SHIFT_IMAGES = 16  # over which a suspect's effect on the features is averaged. It bounds the time.
# Forward passes. Each image is run edited, with the control edit and unedited. To hide a suspect, it is also outlined.
PASSES_TO_ADD = 3
PASSES_TO_HIDE = 4
FIXED_PASSES = 2 * N_SHIFT_IMAGES + 2 * MAX_DONORS + N_TRIAL_PASTES


@dataclass(frozen=True)
class ImagesToEdit:
    """The images that a suspect is added to, and those that it is hidden in."""

    editor: Editor
    others: np.ndarray  # of other classes, without the suspect
    carriers: np.ndarray | None  # of its class. None if the edit cannot hide it.

    def test(
        self,
        label: int,
        least_effect: float | None,
        adding: Classifier,
        hiding: Classifier,
        max_images: int | None = None,
    ) -> PixelTest:
        """Each edit goes on until it is decided or the images run out. With no `least_effect` it uses them all."""
        paste = None
        hide = None
        notes = []
        has_more_images = []

        def may_stop(result: EditResult, is_hiding: bool) -> bool:
            if least_effect is None:
                return False
            # Once adding has proved reliance, one round of hiding is enough as an illustration.
            is_proved = paste is not None and paste.proves(least_effect)
            return is_proved or result.is_decided(least_effect, is_hiding)

        def run(classifier: Classifier, images: np.ndarray, is_hiding: bool) -> EditResult | None:
            stop = partial(may_stop, is_hiding=is_hiding)
            cases = self.editor.hidden(images, max_images) if is_hiding else self.editor.added(images, max_images)
            result = classifier.measure(cases, label, self.editor.edit.is_realistic, stop)
            if result is not None and len(result.images) == max_images and not stop(result):
                unused = images[images.tolist().index(result.images[-1]) + 1 :]
                has_more_images.append(bool(self.editor.first_suited(unused, 1)[0]))
            return result

        paste = run(adding, self.others, is_hiding=False)
        if paste is None:
            notes.append(_too_few("Adding it", "of other classes that lack it", self.others))
        if self.carriers is not None:
            hide = run(hiding, self.carriers, is_hiding=True)
            if hide is None:
                notes.append(_too_few("Hiding it", "of its class that have it", self.carriers))
        test = PixelTest(hide, paste, note=" ".join(notes), can_hide=self.carriers is not None)
        is_undecided = least_effect is not None and test.verdict(least_effect) == INCONCLUSIVE
        return replace(test, was_cut_short=is_undecided and any(has_more_images))


def _too_few(edit: str, which: str, images: np.ndarray) -> str:
    need = f"{edit} needs {MIN_EDITED_IMAGES} held-out images {which}"
    if len(images) < MIN_EDITED_IMAGES:
        return f"{need}, and there are {len(images)}."
    return f"{need}, and too few of the {len(images)} could be edited reliably. Audit again with more images."


def images_to_edit(
    scan: ScanResult, reader: ImageReader, suspect: Suspect, seed: int, among: np.ndarray | None = None
) -> ImagesToEdit:
    """From the held-out images, or from those in the mask `among`. Raises `NoEdit` if the suspect has no edit."""
    edit = edit_of(scan, reader, suspect, seed)
    order = scan.shuffled(scan.held if among is None else among, seed)
    carried = suspect.carried(scan)[order]
    in_class = scan.labels[order] == suspect.label
    editor = Editor(edit, reader.content, partial(outlines_of, scan, reader, suspect))
    return ImagesToEdit(editor, order[~carried & ~in_class], order[carried & in_class] if edit.can_hide else None)


@torch.no_grad()
def run_pixel_test(
    scan: ScanResult,
    reader: ImageReader,
    suspect: Suspect,
    seed: int,
    least_effect: float | None,
    max_images: int = MAX_EDITED_IMAGES,
) -> PixelTest:
    """Test the audited model, on up to `max_images` images for each edit."""
    is_new_edit = suspect.edit is None
    try:
        images = images_to_edit(scan, reader, suspect, seed)
    except NoEdit as reason:
        return PixelTest(note=str(reason))
    classifier = Classifier(reader.model, scan.last_layer)
    adding = _verifying(classifier, scan, suspect, should_be_present=True)
    hiding = _verifying(classifier, scan, suspect, should_be_present=False)
    test = images.test(suspect.label, least_effect, adding, hiding, max_images)

    edit = images.editor.edit
    n_passes = 2 * N_SHIFT_IMAGES
    if test.paste:
        n_passes += PASSES_TO_ADD * len(test.paste.images)
    if test.hide:
        n_passes += PASSES_TO_HIDE * len(test.hide.images)
    if is_new_edit and isinstance(edit, Paste):
        n_passes += len(edit.donors) + len(edit.spare) + N_TRIAL_PASTES
    return replace(
        test,
        feature_shift=_feature_shift(classifier, scan, suspect, images.editor, seed),
        n_passes=n_passes,
        was_cut_short=test.was_cut_short and max_images < MAX_EDITED_IMAGES,
    )


def with_audited_success_rates(test: PixelTest, suspect: Suspect) -> PixelTest:
    """Only the audited model can verify an edit, so the test of another model takes the rates from its test."""
    audited = suspect.test or PixelTest()
    if test.hide and audited.hide:
        test = replace(test, hide=replace(test.hide, success_rate=audited.hide.success_rate))
    if test.paste and audited.paste:
        test = replace(test, paste=replace(test.paste, success_rate=audited.paste.success_rate))
    return test


def passes_for(max_images: int) -> int:
    """The most forward passes that a test of so many images takes."""
    return FIXED_PASSES + (PASSES_TO_ADD + PASSES_TO_HIDE) * max_images


def images_for(n_passes: int) -> int:
    """The most images that a test can take within so many forward passes. 0 if that is less than one round."""
    n_images = min((n_passes - FIXED_PASSES) // (PASSES_TO_ADD + PASSES_TO_HIDE), MAX_EDITED_IMAGES)
    return n_images if n_images >= IMAGES_PER_ROUND else 0


def _verifying(classifier: Classifier, scan: ScanResult, suspect: Suspect, should_be_present: bool) -> Classifier:
    """For a mark, the classifier also runs its detector, to verify that each edit really added or removed it."""
    detector = scan.detector(suspect.concept)
    if suspect.kind != MARK or suspect.about == OWN_EDIT or PIXELS in detector.layers:
        return classifier

    def verify_edit(grids: Grids) -> np.ndarray:
        is_present = detector.first_strengths(grids) > suspect.threshold
        return is_present == should_be_present

    return replace(classifier, verify_edit=verify_edit, verified_layers=tuple(detector.layers))


def _feature_shift(
    classifier: Classifier, scan: ScanResult, suspect: Suspect, editor: Editor, seed: int
) -> np.ndarray | None:
    """The mean change in the features. The baseline is the control if the edit has seams, and else the image itself."""
    if not scan.features.size:
        return None
    non_carriers = scan.shuffled(~suspect.carried(scan) & scan.searched, seed)
    cases = list(replace(editor, edit=editor.edit.for_training()).added(non_carriers, N_SHIFT_IMAGES))
    if not cases:
        return None
    has_seams = editor.edit.has_seams
    baselines = (case.control if has_seams else case.unedited for case in cases)
    return (classifier.predict_edited(cases).features - classifier.predict(baselines).features).mean(0)
