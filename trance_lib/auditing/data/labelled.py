"""Preparing the images of an audit: matching labels to classes, dropping copies, and holding some images out."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from ...images import ImageSet, load_images
from ...images.lazy_image import LazyImage
from ...images.splits import Split, implied_split, with_held_out
from ...models import Activations, Classes
from ...utils.messages import listed

HELD_OUT_SHARE = 0.3  # by convention
MIN_CLASS_SIZE = 8  # a judgement: the searches need a few images, and some must be held out
# The scan keeps a row for each image and fits detectors for each class, so memory and time set these limits.
MAX_IMAGES = 2_000_000
MAX_CLASSES = 5000
MAX_NAMES_SHOWN = 8  # as many as a sentence can hold

LeftOut = dict[str, str]  # for each file, label or class that could not be used: a sentence that says why


class DroppedCopy(NamedTuple):
    """An exact copy that was dropped and must be reported, because it leaks or has another label."""

    original: LazyImage
    copy: LazyImage
    label: int
    leaks: bool  # whether the copy was held out and the original was not


class Labelled(NamedTuple):
    """Distinct images, each with a class of the model."""

    images: ImageSet
    labels: np.ndarray  # indices into `classes.outcomes`
    held: np.ndarray
    digests: np.ndarray
    # The labels and digests of all that the user gave, before anything was left out.
    offered_labels: np.ndarray
    offered_digests: np.ndarray
    unmatched: str  # a sentence about the labels that match no class of the model
    split: str  # a sentence that says which images are held out
    is_drawn: bool = False  # whether the audit chose the held-out images
    copies: tuple[DroppedCopy, ...] = ()

    def select(self, positions: np.ndarray) -> "Labelled":
        return self._replace(
            images=self.images[positions],
            labels=self.labels[positions],
            held=self.held[positions],
            digests=self.digests[positions],
        )


def labelled_images(
    classes: Classes, given: Any, held_out: Any, seed: int, left_out: LeftOut, keep_together: str | None = None
) -> Labelled:
    """Label and split the images, and add to `left_out` what cannot be used.

    If there is no `held_out` and the images have no split of their own, a random share of each class is held out.
    Images with the same value in the column `keep_together` then stay on one side.
    """
    if isinstance(given, Activations) or isinstance(held_out, Activations):
        raise ValueError("An audit reads several layers. Give it the images, and not one layer's activations.")
    images = load_images(given)
    _require_within_limit(len(images), MAX_IMAGES, "images")
    split = implied_split(images) if held_out is None else with_held_out(images, load_images(held_out))
    images, held, sentence = split or Split(images, np.zeros(len(images), bool), "")
    _require_within_limit(len(images), MAX_IMAGES, "images")

    labels, unmatched = outcomes_of(classes, images)
    if unmatched:
        left_out["labels"] = unmatched
    if n_unlabelled := sum(source.label is None for source in images.sources):
        left_out["no label"] = f"{n_unlabelled} images have no label."
    has_class = labels >= 0
    _require_within_limit(len(np.unique(labels[has_class])), MAX_CLASSES, "classes")

    digests = np.array([source.content_hash() for source in images.sources])
    labelled = Labelled(images, labels, held, digests, labels[has_class], digests[has_class], unmatched, sentence)
    labelled = _without_copies(labelled, left_out)
    if split is None:
        sentence = f"A random {HELD_OUT_SHARE:.0%} of each class's images were held out, and the rest were searched."
        if keep_together:
            sentence += f" Images with the same “{keep_together}” stayed together."
        held = _draw_held_out(labelled.labels, units_of(labelled.images, keep_together), seed)
        labelled = labelled._replace(held=held, split=sentence, is_drawn=True)
    elif keep_together:
        _require_column_on_both_sides(labelled, keep_together)
    labels = without_small_classes(classes, labelled.labels, labelled.held, left_out)
    labelled = labelled.select(np.flatnonzero(labels >= 0))
    if labelled.is_drawn and not labelled.held.any():
        raise ValueError(f"“{keep_together}” has too few values to hold some out. Keep a finer column together.")
    if not labelled.held.any():
        raise ValueError(
            "Every held-out image is a copy of a searched one, or has no class that can be audited. "
            "Hold out other images, or give the images without a split so that the audit chooses."
        )
    return labelled


def _require_within_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"There are {count:,} {what}, past an audit's limit of {limit:,}. Audit a part at a time.")


def _without_copies(given: Labelled, left_out: LeftOut) -> Labelled:
    """Keep one copy of each image. Prefer one that has a label, and then one that is not held out."""
    sources = given.images.sources
    labels = given.labels
    kept_by_digest: dict[str, int] = {}
    dropped = []
    for image in np.lexsort((given.held, labels < 0)).tolist():
        kept = kept_by_digest.setdefault(given.digests[image], image)
        leaks = bool(given.held[image] and not given.held[kept])
        if labels[image] >= 0 and (leaks or labels[image] != labels[kept]):
            dropped.append(DroppedCopy(sources[kept], sources[image], int(labels[image]), leaks))
    if n_copies := len(sources) - len(kept_by_digest):
        left_out["copies"] = f"{n_copies} copies of other images."
    return given._replace(copies=tuple(dropped)).select(np.array(sorted(kept_by_digest.values()), int))


def without_small_classes(classes: Classes, labels: np.ndarray, held: np.ndarray, left_out: LeftOut) -> np.ndarray:
    """The labels, with -1 for the images of classes that are too small. Two classes must remain."""
    for label, count in Counter(labels[labels >= 0].tolist()).items():
        n_searched = (~held[labels == label]).sum()
        if count < MIN_CLASS_SIZE or n_searched < MIN_CLASS_SIZE // 2:
            labels = np.where(labels == label, -1, labels)
            name = classes.outcomes[label]
            left_out[name] = (
                f"The class “{name}” has too few images. It needs {MIN_CLASS_SIZE}, "
                f"including {MIN_CLASS_SIZE // 2} that are not held out."
            )
    require_two_classes(classes, labels[labels >= 0], left_out)
    return labels


def require_two_classes(classes: Classes, labels: np.ndarray, left_out: LeftOut) -> None:
    remaining = np.unique(labels)
    if len(remaining) >= 2:
        return
    found = f"only “{classes.outcomes[remaining[0]]}”" if len(remaining) else "none"
    problem = f"An audit compares labelled images of two classes or more, and has {found}."
    remedy = "Give a folder for each class, or a table of paths and labels."
    latest_reasons = list(left_out.values())[-3:]
    raise ValueError(" ".join([problem, remedy, *latest_reasons]))


def outcomes_of(classes: Classes, images: ImageSet) -> tuple[np.ndarray, str]:
    """Each image's class, or -1 if it has none; and a sentence about labels that match no class, if there are any."""
    labels = [source.label for source in images.sources]
    matches = {label: classes.match(label) for label in set(labels) if label is not None}
    outcomes = {label: classes.outcome_of(index) for label, index in matches.items() if index is not None}
    unmatched = sorted({label.name for label in matches if label not in outcomes})
    if len(classes) == 1 and outcomes and len(unmatched) == 1:
        # A single logit names only its positive class. The one other label must be the negative class.
        outcomes = dict.fromkeys(matches, 0) | outcomes
        unmatched = []
    numbers = np.array([-1 if label is None else outcomes.get(label, -1) for label in labels], int)
    if not unmatched:
        return numbers, ""
    names = first_few([f"“{name}”" for name in unmatched], MAX_NAMES_SHOWN)
    return numbers, f"No class of the model is called {names}. Correct the labels, or the model's class names."


def required_outcomes(classes: Classes, images: ImageSet) -> np.ndarray:
    """Each image's class. Raises ValueError if one has none, since leaving it out would flatter a model."""
    labels, unmatched = outcomes_of(classes, images)
    if unmatched or labels.min(initial=0) < 0:
        why = unmatched or f"{(labels < 0).sum()} images have no label."
        raise ValueError(f"A test takes only images that are labelled with the audit's classes. {why}")
    return labels


def first_few(items: list[str], limit: int) -> str:
    """For example "a, b and 3 more"."""
    if len(items) > limit:
        items = [*items[:limit], f"{len(items) - limit} more"]
    return listed(items)


def units_of(images: ImageSet, column: str | None) -> np.ndarray:
    """For each image, the number of the first one with its value in the column. An empty cell matches no other."""
    if not column:
        return np.arange(len(images))
    firsts: dict[str, int] = {}
    cells = enumerate(images.column(column))
    return np.array([firsts.setdefault(cell.strip().casefold(), image) if cell else image for image, cell in cells])


def _require_column_on_both_sides(given: Labelled, column: str) -> None:
    has_value = np.array([cell is not None for cell in given.images.column(column)])
    for side, which in (given.held, "held-out"), (~given.held, "searched"):
        if side.any() and not has_value[side].any():
            raise ValueError(f"No {which} image has a “{column}”. Give those images in a table with that column too.")


def _draw_held_out(labels: np.ndarray, units: np.ndarray, seed: int) -> np.ndarray:
    """Whole units are drawn. Each counts for the class of its first image."""
    generator = np.random.default_rng(seed)
    firsts, sizes = np.unique(units, return_counts=True)
    held_units = []
    for label in np.unique(labels[firsts]):
        members = generator.permutation(np.flatnonzero(labels[firsts] == label))
        middles = np.cumsum(sizes[members]) - sizes[members] / 2
        held_units += firsts[members[middles < round(HELD_OUT_SHARE * sizes[members].sum())]].tolist()
    return np.isin(units, held_units)


def stratified_order(labels: np.ndarray, seed: int) -> np.ndarray:
    """A random order that takes the classes in turn, so that its first images cover all of them."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    place_in_class = np.empty(len(labels), int)
    for label in np.unique(labels):
        in_class = labels[shuffled] == label
        place_in_class[in_class] = np.arange(in_class.sum())
    return shuffled[np.argsort(place_in_class, kind="stable")]
