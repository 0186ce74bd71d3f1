"""What is wrong with the data itself: leaks across the split, doubtful labels, and classes that are mostly missed."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...utils.messages import listed
from ..data.labelled import Labelled
from ..findings import Finding, FlaggedImage
from ..intervene.real_groups import MIN_GROUP_SIZE
from ..scan import ScanResult
from ..suspects import LOOK, MARK, Suspect
from .mislabelled import Doubts, mislabelled, significant_kappa
from .near_copies import clusters_of

LEAK = "leak"
LABEL = "label"
WEAK_CLASS = "weak class"
SPLIT_AGAIN = "Train again on a clean split: audit.clean_split() gives one, and so does --clean-split FILE."

# These four are judgements.
LARGE_LEAK_SHARE = 0.1  # of the held-out images
# Any data set has a few odd pictures. A finding needs this share of the images, kept within these two counts.
MIN_DOUBTED_SHARE = 0.02
MIN_DOUBTED_RANGE = 3, 20
MIN_MODEL_KAPPA = 0.4  # A third of the labels of two classes flipped leave a perfect model 0.33.

# These lie among the severities of shortcuts, in findings.py. Only their order matters.
LARGE_LEAK_SEVERITY = 5.5
WEAK_CLASS_SEVERITY = 1.6
SMALL_LEAK_SEVERITY = 1.5
CONFLICT_SEVERITY = 1.4
LABEL_SEVERITY = 1.2
SEVERITY_PER_WRONG_SHARE = 5


class Copy(NamedTuple):
    """A second picture of an audited image."""

    original: int
    image: int | None  # None for an exact copy, which the audit left out
    path: str | None
    label: int
    leaks: bool  # whether it was to be held out, and its original was not


def find_copies(scan: ScanResult, given: Labelled, near_copies: list[tuple[int, int]]) -> list[Copy]:
    """The copies that leak or have another label. A near copy of a searched image is no longer held out."""
    data = scan.data
    numbers = {source: image for image, source in enumerate(data.require_sources().sources)}
    copies = []
    for dropped in given.copies:
        if dropped.original in numbers:
            path = str(dropped.copy.path.absolute()) if dropped.copy.path else None
            copies.append(Copy(numbers[dropped.original], None, path, dropped.label, dropped.leaks))

    n_moved = 0
    for cluster in clusters_of(near_copies):
        original, *others = sorted(cluster, key=lambda image: data.held[image])
        for image in others:
            crosses_split = bool(data.held[image] and not data.held[original])
            leaks = crosses_split and not data.is_drawn
            if leaks or data.labels[image] != data.labels[original]:
                copies.append(Copy(original, image, data.paths[image], int(data.labels[image]), leaks))
            if crosses_split:
                data.held[image] = False
                n_moved += 1
    if n_moved:
        data.split += f" {n_moved} near copies of searched images are not held out."
    return copies


def find_doubtful_labels(scan: ScanResult, suspects: list[Suspect], seed: int) -> Doubts:
    """An image that breaks a shortcut's pattern looks like the other class to this model, so it is not listed."""
    features = scan.features if scan.features.size else scan.strengths
    shortcuts = [(suspect.label, suspect.carried(scan)) for suspect in suspects if suspect.kind in (MARK, LOOK)]

    def is_misled(image: int, guess: int) -> bool:
        return any(label == (guess if carried[image] else scan.labels[image]) for label, carried in shortcuts)

    return [doubt for doubt in mislabelled(features, scan.labels, seed) if not is_misled(*doubt)]


def are_many_doubted(n_doubted: int, n_images: int) -> bool:
    return bool(n_doubted >= np.clip(MIN_DOUBTED_SHARE * n_images, *MIN_DOUBTED_RANGE))


def data_findings(scan: ScanResult, copies: list[Copy], doubtful: Doubts) -> Iterator[Finding]:
    """In no order."""
    if leaks := [copy for copy in copies if copy.leaks]:
        yield _leak(scan, leaks)
    if conflicts := [copy for copy in copies if copy.label != scan.labels[copy.original]]:
        yield _conflicts(scan, conflicts)
    if are_many_doubted(len(doubtful), len(scan.labels)):
        yield _doubtful_labels(scan, doubtful)
    elif 0 < significant_kappa(scan.labels, scan.predicted) < MIN_MODEL_KAPPA:
        yield _disagreement(scan)
    yield from filter(None, (_weak_class(scan, label) for label in scan.classes))


def leak_severity(n_leaked: int, n_held: int) -> float:
    return LARGE_LEAK_SEVERITY if n_leaked >= LARGE_LEAK_SHARE * n_held else SMALL_LEAK_SEVERITY


def _flagged(copy: Copy, note: str) -> FlaggedImage:
    return FlaggedImage(copy.original, note, copy.image, copy.path)


def _leak(scan: ScanResult, leaks: list[Copy]) -> Finding:
    leaked_hits = [scan.predicted[copy.original if copy.image is None else copy.image] == copy.label for copy in leaks]
    other_hits = (scan.predicted == scan.labels)[scan.held & (not scan.data.is_drawn)]
    n_held = len(leaks) + len(other_hits)
    n_exact = sum(copy.image is None for copy in leaks)
    accuracy = (sum(leaked_hits) + other_hits.sum()) / n_held
    without = f"{other_hits.mean():.0%} without them" if len(other_hits) else "none is left without them"
    return Finding(
        LEAK,
        None,
        None,
        f"{len(leaks)} of the {n_held} held-out images are copies of images that are not held out ({n_exact} exact).",
        leak_severity(len(leaks), n_held),
        tuple(_flagged(copy, "a copy is held out") for copy in leaks),
        f"The model is right on {accuracy:.0%} of the {n_held} with them, and {without}. "
        "The copies test only its memory, so this audit's tests do not use them.",
        SPLIT_AGAIN,
    )


def _conflicts(scan: ScanResult, conflicts: list[Copy]) -> Finding:
    return Finding(
        LABEL,
        None,
        None,
        f"{len(conflicts)} pictures are there twice, under different labels.",
        CONFLICT_SEVERITY,
        tuple(_flagged(copy, f"a copy is labelled “{scan.class_name(copy.label)}”") for copy in conflicts),
        "Their pixels match, so one label of each pair is wrong.",
        "Correct the labels, or remove the pictures.",
    )


def _doubtful_labels(scan: ScanResult, doubtful: Doubts) -> Finding:
    pairs = Counter((scan.labels[image], guess) for image, guess in doubtful)
    (label, guess), count = pairs.most_common(1)[0]
    share = len(doubtful) / len(scan.labels)
    return Finding(
        LABEL,
        None,
        None,
        f"{len(doubtful)} images ({share:.0%}) are probably mislabelled.",
        LABEL_SEVERITY + SEVERITY_PER_WRONG_SHARE * share,
        tuple(FlaggedImage(image, f"looks like “{scan.class_name(guess)}”") for image, guess in doubtful),
        "To this model, they look like the images of another class. "
        f"Most often “{scan.class_name(label)}” looks like “{scan.class_name(guess)}” ({count}).",
        "Look at them before you change a label.",
    )


def _disagreement(scan: ScanResult) -> Finding:
    """So many wrong labels can hide each other. A model that only guesses gets a warning of its own instead."""
    wrong = np.flatnonzero(scan.predicted != scan.labels).tolist()
    share = len(wrong) / len(scan.labels)
    return Finding(
        LABEL,
        None,
        None,
        f"The model and the labels disagree on {len(wrong)} images ({share:.0%}).",
        LABEL_SEVERITY + SEVERITY_PER_WRONG_SHARE * share,
        tuple(map(FlaggedImage, wrong)),
        "Either many labels are wrong, or the model tells these classes apart badly. The audit cannot say which.",
        "Check the labels of some of them by eye.",
    )


def _weak_class(scan: ScanResult, label: int) -> Finding | None:
    """Judged by the held-out images, and then by all: a model that was not trained on them fails both alike."""
    images = np.flatnonzero(scan.labels == label)
    for judged, which in (images[scan.held[images]], "held-out images"), (images, "images"):
        wrong_predictions = scan.predicted[judged][scan.predicted[judged] != label].tolist()
        if len(judged) < MIN_GROUP_SIZE or len(wrong_predictions) <= len(judged) / 2:
            continue
        commonest = Counter(wrong_predictions).most_common(3)
        instead = listed([f"“{scan.class_name(other)}” ({count})" for other, count in commonest])
        return Finding(
            WEAK_CLASS,
            label,
            None,
            f"The model misses “{scan.class_name(label)}” in {len(wrong_predictions)} of its {len(judged)} {which}.",
            WEAK_CLASS_SEVERITY + 0.3 * len(wrong_predictions) / len(judged),
            tuple(map(FlaggedImage, images[scan.predicted[images] != label].tolist())),
            f"It predicts {instead} instead.",
            "Check this class's labels, and run trance why on some of its wrong images.",
        )
    return None
