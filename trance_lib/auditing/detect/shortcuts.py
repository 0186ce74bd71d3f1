"""All of an audit's suspects: what each detector proposes, confirmed by one test, and with each fact told once."""

from dataclasses import replace

import numpy as np
import torch

from ...utils.progress import progress
from ..data.pictures import picture_of
from ..data.reader import ImageReader
from ..intervene.adjustments import in_words
from ..intervene.edits import Restyle
from ..intervene.evaluation import Editor
from ..quality.groups import column_suspects
from ..quality.mistakes import MIN_MISTAKES
from ..scan import ScanResult
from ..suspects import ATTRIBUTE, BACKGROUND, LOOK, MARK, MIN_PREVALENCE_GAP, Suspect, suspect_of
from ..workers import IN_PROCESS, Workers
from .attributes import attribute_suspects
from .backgrounds import RimDetectors
from .confirmation import confirm
from .detectors import Detectors
from .hints import is_fixed_at_edge, measure_hints
from .layers import PIXELS
from .looks import LookSearch
from .mark_search import MarkSearch, mark_threshold, outlines
from .measurements import measure
from .plain_suspects import DUPLICATE_CORRELATION, MIN_NON_CARRIERS, find_plain_suspects, have_same_carriers
from .scanning import add_concepts, add_measured_concepts
from .sources import SourceDifference, discrimination_accuracy, find_sources, most_distinct_measurements
from .statistics import correlations_within_classes

TOO_FEW_MISTAKES = "the model makes too few held-out mistakes to show one."
# These two bound the time.
MAX_RESTYLED_IMAGES = 100  # get a look, to see whether it explains a difference of source
MAX_OUTLINED_CARRIERS = 24

# The rest were set by hand on planted and clean sets.
MIN_BACKGROUND_INPUT_SIDE = 96  # In a smaller input, subject and background cannot be separated.
MIN_BACKGROUND_GAP = 0.3  # in prevalence
MIN_WHOLE_CLASS_GAP = 0.85
MIN_REMAINING_ACCURACY = 0.92  # If restyled classes can still be separated this well, their sources differ.
MIN_PEAKS_ON_MARK = 0.6  # A concept that peaks on a mark in this share of its carriers is a piece of it.
MIN_SHARED_CARRIERS = 0.8  # A piece is seldom seen without the whole.


def find_suspects(scan: ScanResult, reader: ImageReader, seed: int, workers: Workers) -> tuple[list[Suspect], str]:
    """The suspects class by class, and why attributes were not sought, if they were not.

    A class's marks and looks come first, and then its other confirmed suspects.
    """
    plain = find_plain_suspects(scan)
    search = MarkSearch(scan, reader, seed)
    for label in progress(scan.classes, "Marks"):
        parts = [each for each in plain if each.label == label]
        search.search_class(label, [part.carried(scan) for part in parts])
    marks = mark_suspects(scan, reader, search, workers)
    looks = _look_suspects(scan, reader, marks, seed)
    for whole in marks + looks:
        pieces = pieces_of(scan, reader, whole, plain)
        detected_in = {layer for piece in pieces for layer in piece.layers}
        whole.layers = [layer for layer in scan.concept_layers if layer in detected_in] or whole.layers
        plain = [each for each in plain if each not in pieces]
    visible = marks + looks
    columns = column_suspects(scan)
    attributes, why_no_attributes = _attributes(scan, reader, confirm(scan, visible + columns), seed)
    attributes = _without_duplicates(scan, attributes, visible)
    backgrounds = _without_duplicates(scan, background_suspects(scan), visible)

    # The model's output is computed from its own concepts, so it goes with those whether or not they are shortcuts.
    # Only at the picture's edge, where no subject is, does that mean something.
    for part in plain:
        part.hints = measure_hints(scan, part)
    confirm(scan, [*visible, *columns, *attributes, *(part for part in plain if is_fixed_at_edge(part.hints))])
    suspects = [*visible, *plain, *backgrounds, *columns, *(each for each in attributes if each.is_confirmed)]

    def place(suspect: Suspect) -> tuple[int, bool, float]:
        return suspect.label, suspect not in visible, -suspect.importance(scan) if suspect.is_confirmed else 0

    return sorted(suspects, key=place), why_no_attributes


def _attributes(scan: ScanResult, reader: ImageReader, unexplained: np.ndarray, seed: int) -> tuple[list[Suspect], str]:
    """DINOv2 reads every image, so it is spared where there is nothing for an attribute to explain."""
    if (unexplained & (scan.predicted != scan.labels)).sum() < MIN_MISTAKES:
        return [], TOO_FEW_MISTAKES
    try:
        return attribute_suspects(scan, reader.model.device, seed), ""
    except OSError as error:
        return [], f"DINOv2 could not be loaded. {error}"


def _without_duplicates(scan: ScanResult, suspects: list[Suspect], known: list[Suspect]) -> list[Suspect]:
    """Of suspects that the same images have or lack, that of the smallest class is kept."""
    kept: list[Suspect] = []
    for suspect in sorted(suspects, key=lambda each: (scan.labels == each.label).sum()):
        if not any(_coincide(scan, suspect, other) for other in known + kept):
            kept.append(suspect)
    return kept


def with_backgrounds_merged(scan: ScanResult, suspects: list[Suspect], least_effect: float) -> list[Suspect]:
    """A proved background and the attribute that it is become one suspect, with the attribute's better detector."""
    proved = [each for each in suspects if each.kind == BACKGROUND and each.test and each.test.proof(least_effect)]
    merged = list(suspects)
    for background in proved:
        own = [each for each in merged if each.kind == ATTRIBUTE and each.label == background.label]
        strengths = scan.strengths[:, [each.concept for each in (background, *own)]][scan.searched]
        correlations = correlations_within_classes(strengths, scan.labels[scan.searched])
        if correlations.max(initial=0) >= DUPLICATE_CORRELATION:
            attribute = own[correlations.argmax()]
            merged[merged.index(attribute)] = replace(
                attribute, kind=BACKGROUND, edit=background.edit, test=background.test
            )
            merged.remove(background)
    return merged


def unexplained_sources(
    scan: ScanResult, reader: ImageReader, suspects: list[Suspect], seed: int
) -> list[SourceDifference]:
    """The differences of source that are not due to a mark or a look on a whole class."""
    class_wide = [
        each
        for each in suspects
        if each.kind in (MARK, LOOK) and each.prevalence_gap(scan, scan.searched) >= MIN_WHOLE_CLASS_GAP
    ]
    return [
        source
        for source in find_sources(scan.measurements, scan.labels, seed)
        if not any(_explains(scan, reader, suspect, source, seed) for suspect in class_wide)
    ]


def _explains(scan: ScanResult, reader: ImageReader, suspect: Suspect, source: SourceDifference, seed: int) -> bool:
    if suspect.label not in (source.label, *source.rivals):
        return False
    if not isinstance(suspect.edit, Restyle):
        # This cannot be tested: a pasted mark has seams that would show, and a style has no edit.
        return True
    other_labels = source.rivals if suspect.label == source.label else [source.label]
    own = scan.shuffled(scan.labels == suspect.label, seed)[:MAX_RESTYLED_IMAGES]
    others = scan.shuffled(np.isin(scan.labels, other_labels), seed)[:MAX_RESTYLED_IMAGES]
    preprocess = reader.model.preprocess
    restyled = []
    for case in Editor(suspect.edit, reader.content).added(others):
        restyled.append(measure(picture_of(preprocess, case.edited)))
    return discrimination_accuracy(scan.measurements[own], np.stack(restyled)) < MIN_REMAINING_ACCURACY


def mark_suspects(
    scan: ScanResult, reader: ImageReader, search: MarkSearch, workers: Workers = IN_PROCESS
) -> list[Suspect]:
    """Add the search's marks to the scan. Each gives a suspect for every class in which it is more common."""
    concepts = add_concepts(scan, reader, list(search.marks), workers)
    suspects = []
    for concept, found_in in zip(concepts, search.marks.values(), strict=True):
        threshold = mark_threshold(scan.strengths[scan.searched, concept], scan.labels[scan.searched] == found_in)
        for label in scan.classes:
            suspect = suspect_of(scan, label, concept)
            suspect.threshold = threshold
            suspect.kind = MARK
            if suspect.prevalence_gap(scan, scan.searched) >= MIN_PREVALENCE_GAP:
                suspect.about = _place_in_words(_outlines(scan, reader, suspect, _first_carriers(scan, suspect)))
                suspects.append(suspect)
    return suspects


def _look_suspects(scan: ScanResult, reader: ImageReader, marks: list[Suspect], seed: int) -> list[Suspect]:
    suspects = []
    for look in LookSearch(scan, reader, seed).find([mark.carried(scan) for mark in marks]):
        spread = (scan.measurements[scan.searched] @ look.direction).std()
        boundary = torch.tensor([[*look.direction, -look.threshold]], device=reader.model.device).float() / spread
        detector = Detectors(PIXELS, boundary[:, :-1], boundary[:, -1], are_local=False)
        (concept,) = add_measured_concepts(scan, detector, [(np.arange(len(scan.labels)), scan.measurements)])
        suspect = suspect_of(scan, look.label, concept)
        suspect.threshold = 0.0
        suspect.kind = LOOK
        if look.steps:
            suspect.about = " and ".join(in_words(list(look.steps)))
            suspect.edit = Restyle(look.steps)
            suspect.hints["reproduced"] = look.closed
        else:
            suspect.about = most_distinct_measurements(scan.measurements, look.carried, ~look.carried)
        suspects.append(suspect)
    return suspects


def is_too_small_for_backgrounds(scan: ScanResult) -> bool:
    """The thumbnail of a small input has the input's size."""
    return max(scan.thumbnail(0).size) < MIN_BACKGROUND_INPUT_SIDE


def background_suspects(scan: ScanResult) -> list[Suspect]:
    if is_too_small_for_backgrounds(scan):
        return []
    is_rim = [isinstance(group, RimDetectors) for group in scan.detectors]
    concepts = np.flatnonzero(np.repeat(is_rim, [len(group) for group in scan.detectors]))
    suspects = []
    for label, concept in zip(scan.classes, concepts.tolist(), strict=True):
        suspect = suspect_of(scan, label, concept)
        suspect.kind = BACKGROUND
        if suspect.prevalence_gap(scan, scan.searched) >= MIN_BACKGROUND_GAP:
            suspects.append(suspect)
    return suspects


def pieces_of(scan: ScanResult, reader: ImageReader, whole: Suspect, plain: list[Suspect]) -> list[Suspect]:
    """The parts that detect this mark or look again, or a piece of it."""
    has_whole = whole.carried(scan)
    carriers = _first_carriers(scan, whole)
    without_whole = (scan.labels == whole.label) & scan.searched & ~has_whole
    is_mark = whole.kind == MARK

    def peaks_on_mark(concept: int, images: np.ndarray) -> bool:
        """Whether the concept peaks on the mark in most of these images."""
        marked = images[has_whole[images]]
        if not is_mark or not len(marked):
            return False
        cells = _outlines(scan, reader, whole, marked)
        centres = (np.moveaxis(np.indices(cells.shape[1:]), 0, -1) + 0.5) / cells.shape[1:]
        distances = np.abs(centres - scan.peaks[marked, concept, None, None]).max(-1)
        half_cell = 0.5 / scan.top_images[concept].maps.shape[1]
        n_on_mark = ((distances <= half_cell + 0.04) & cells).any((1, 2)).sum()
        return bool(n_on_mark >= MIN_PEAKS_ON_MARK * len(images))

    def is_piece(other: Suspect) -> bool:
        if other.label != whole.label:
            return False
        if peaks_on_mark(other.concept, scan.top_images[other.concept].images):
            return True  # Its close-ups would show the mark, whatever else it detects.
        carried = other.carried(scan) & scan.searched
        if (carried & has_whole).sum() < MIN_SHARED_CARRIERS * carried.sum():
            return False
        if peaks_on_mark(other.concept, carriers[carried[carriers]]):
            return True
        if without_whole.sum() < MIN_NON_CARRIERS:
            return False
        return bool(carried[without_whole].mean() < carried[carriers].mean() / 5)

    return [suspect for suspect in plain if is_piece(suspect)]


def _coincide(scan: ScanResult, one: Suspect, other: Suspect) -> bool:
    """Whether the same images carry both suspects, or each image carries exactly one of them."""
    first = one.carried(scan)[scan.searched]
    second = other.carried(scan)[scan.searched]
    in_class = scan.labels[scan.searched] == other.label
    return have_same_carriers(first, second, in_class) or have_same_carriers(~first, second, in_class)


def _first_carriers(scan: ScanResult, suspect: Suspect) -> np.ndarray:
    is_wanted = suspect.carried(scan) & scan.searched & (scan.labels == suspect.label)
    return np.flatnonzero(is_wanted)[:MAX_OUTLINED_CARRIERS]


def _outlines(scan: ScanResult, reader: ImageReader, mark: Suspect, images: np.ndarray) -> np.ndarray:
    detector = scan.detector(mark.concept)
    return outlines(detector.maps_from(reader.grids(images, detector.layers))[:, 0])


def _place_in_words(cells: np.ndarray) -> str:
    is_usual = cells.mean(0) > 0.6
    if not is_usual.any():
        return "in changing places"
    places = (np.argwhere(is_usual) + 0.5) / is_usual.shape
    is_wide = np.ptp(places, axis=0).min() > 0.6
    if is_wide and np.abs(places - 0.5).max(1).mean() > 0.33:
        return "around the edge"
    down, across = places.mean(0)
    row = ["top", "", "bottom"][int(3 * down)]
    column = ["left", "", "right"][int(3 * across)]
    side = f"{row} {column}".strip()
    if not side:
        return "in the middle"
    return f"at the {side}"
