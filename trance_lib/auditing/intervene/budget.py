"""Which suspects an audit tests on pixels, and on how many images."""

from dataclasses import replace

from ...utils.progress import progress
from ..data.reader import ImageReader
from ..detect.backgrounds import SubjectSegmenter
from ..detect.hints import is_fixed_at_edge
from ..scan import ScanResult
from ..suspects import LOOK, MARK, PART, Suspect
from ..workers import IN_PROCESS, Workers
from .donor_edits import Swap
from .edit_making import has_no_edit, prepare_for_checks
from .pixel_tests import MAX_EDITED_IMAGES, MIN_FLIPPED_SHARE
from .proof import images_for, passes_for, run_pixel_test

SHORT_TEST_IMAGES = 60  # enough to prove an effect of about 0.15

Job = tuple[Suspect, int]  # a suspect, and the most images for its test


def run_tests(
    scan: ScanResult,
    reader: ImageReader,
    suspects: list[Suspect],
    seed: int,
    least_effect: float,
    budget: int | None,
    workers: Workers = IN_PROCESS,
) -> None:
    """Without a `budget`, marks and looks are tested to the end, and the leading other suspects briefly.

    Those go on to the end too if they flip enough predictions to become a finding.

    A budget of forward passes gives a short test to as many suspects as it can. Then it finishes the undecided tests.
    """
    for suspect in suspects:
        if has_no_edit(scan, suspect):
            suspect.test = run_pixel_test(scan, reader, suspect, seed, least_effect)  # Its note gives the reason.
    shortcuts, leading, other_parts = _by_priority([each for each in suspects if each.test is None])

    def run(jobs: list[Job]) -> int:
        return _run_jobs(scan, reader, jobs, seed, least_effect, workers)

    if budget is None:
        run([(each, MAX_EDITED_IMAGES) for each in shortcuts] + [(each, SHORT_TEST_IMAGES) for each in leading])
        unfinished = [each for each in leading if each.test and each.test.was_cut_short]
        run(
            [
                (each, MAX_EDITED_IMAGES)
                for each in unfinished
                if each.test and each.test.flipped_share >= MIN_FLIPPED_SHARE
            ]
        )
    else:
        everything = shortcuts + leading + other_parts
        waiting = everything
        while waiting and images_for(budget):
            # The budget covers a whole short test for this many, so they can run in parallel.
            count = max(budget // passes_for(SHORT_TEST_IMAGES), 1)
            budget -= run([(each, min(images_for(budget), SHORT_TEST_IMAGES)) for each in waiting[:count]])
            waiting = waiting[count:]
        for suspect in everything:
            if suspect.test and suspect.test.was_cut_short and images_for(budget) > SHORT_TEST_IMAGES:
                budget -= run([(suspect, images_for(budget))])

    for suspect in suspects:
        if suspect.kind == MARK:
            prepare_for_checks(scan, reader, suspect, seed)


def budget_for_all(suspects: list[Suspect]) -> int:
    """A budget that gives every suspect a test."""
    return len(suspects) * passes_for(SHORT_TEST_IMAGES)


def _by_priority(suspects: list[Suspect]) -> tuple[list[Suspect], list[Suspect], list[Suspect]]:
    """Marks and looks; parts at the picture's edge, backgrounds, confirmed parts and each class's first; the rest."""
    first_part_of: dict[int, Suspect] = {}
    for suspect in suspects:
        if suspect.kind == PART:
            first_part_of.setdefault(suspect.label, suspect)

    def order(suspect: Suspect) -> tuple[bool, bool, float]:
        return not is_fixed_at_edge(suspect.hints), suspect.kind == PART, -suspect.separation

    shortcuts = []
    leading = []
    other_parts = []
    for suspect in sorted(suspects, key=order):
        stands_out = suspect.is_confirmed or is_fixed_at_edge(suspect.hints)
        if suspect.kind in (MARK, LOOK):
            shortcuts.append(suspect)
        elif suspect.kind != PART or stands_out or suspect is first_part_of[suspect.label]:
            leading.append(suspect)
        else:
            other_parts.append(suspect)
    return shortcuts, leading, other_parts


def _run_jobs(
    scan: ScanResult, reader: ImageReader, jobs: list[Job], seed: int, least_effect: float, workers: Workers
) -> int:
    """Returns the number of forward passes that were spent."""
    shared = (scan, reader) if workers.client is None else _for_cluster(scan, reader)
    results = workers.run(_test_job, (*shared, seed, least_effect), jobs)
    n_passes = 0
    for position, tested in progress(results, "Tests on pixels", len(jobs)):
        suspect = jobs[position][0]
        suspect.test = tested.test
        suspect.edit = tested.edit
        suspect.outlines = tested.outlines
        n_passes += tested.test.n_passes
        if isinstance(tested.edit, Swap) and isinstance(tested.edit.subjects, SubjectSegmenter):
            scan.subjects = tested.edit.subjects
    return n_passes


def _for_cluster(scan: ScanResult, reader: ImageReader) -> tuple[ScanResult, ImageReader]:
    """Copies without the large arrays that a test does not read."""
    reader = reader.without_caches()
    small_scan = replace(
        scan,
        data=reader.data,
        features=scan.features[:1],
        measurements=scan.measurements[:1],
        peaks=scan.peaks[:1],
        top_images=[],
        galleries={},
    )
    return small_scan, reader


def _test_job(shared: tuple[ScanResult, ImageReader, int, float], job: Job) -> Suspect:
    """On a cluster, this changes and returns a copy of the suspect."""
    scan, reader, seed, least_effect = shared
    suspect, max_images = job
    suspect.test = run_pixel_test(scan, reader, suspect, seed, least_effect, max_images)
    return suspect
