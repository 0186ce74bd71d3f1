"""The images of an audit: their classes, and which of them are held out."""

import warnings
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from .._utils.messages import listed
from ..images import ImageSet, Label, load_images
from ..images.sources import Source
from ..images.splits import Split, doubt_about_split, implied_split, with_held_out
from ..models import Activations, Classes
from ._audited_images import digest_of

HELD_SHARE = 0.3
MIN_CLASS_SIZE = 8  # of a class
MAX_IMAGES, MAX_CLASSES = 2_000_000, 5000


class _Dropped(NamedTuple):
    """An exact copy that matters: it was to be held out, or has another label."""

    original: Source
    copy: Source
    label: int
    leaks: bool


class Labelled(NamedTuple):
    """Different images, each with a class of the model."""

    images: ImageSet
    labels: np.ndarray  # among `classes.outcomes`
    held: np.ndarray
    digests: np.ndarray | None = None
    split: str = ""  # which images are for what, in a sentence
    is_drawn: bool = False  # whether the held-out ones are our choice
    copies: tuple[_Dropped, ...] = ()

    def _only(self, chosen: np.ndarray) -> "Labelled":
        digests = None if self.digests is None else self.digests[chosen]
        return self._replace(
            images=self.images[chosen], labels=self.labels[chosen], held=self.held[chosen], digests=digests
        )


def labelled_images(classes: Classes, given: Any, held_out: Any, seed: int, left_out: dict[str, str]) -> Labelled:
    """Without `held_out` or a split of their own, three in ten of each class are held out.

    What cannot be used is noted in `left_out`.
    """
    if isinstance(given, Activations) or isinstance(held_out, Activations):
        raise ValueError("An audit looks at several layers, so it takes the images and not one layer's activations.")
    images = load_images(given)
    _require_within(len(images), MAX_IMAGES, "images")
    split = implied_split(images) if held_out is None else with_held_out(images, load_images(held_out))
    images, held, sentence = split or Split(images, np.zeros(len(images), bool), "")
    _require_within(len(images), MAX_IMAGES, "images")
    labels = _outcomes(classes, [source.label for source in images.sources], left_out)
    _require_within(len(np.unique(labels[labels >= 0])), MAX_CLASSES, "classes")

    found = _without_copies(Labelled(images, labels, held, None, sentence), left_out)
    if not found.held.any():
        held = _drawn(found.labels, seed)
        why = "No image that was set apart is new, so three" if split else "Three"
        sentence = f"{why} in ten of each class's images were drawn to be held out, and the rest were searched."
        found = found._replace(held=held, split=sentence, is_drawn=True)
    labels = _without_small_classes(classes, found.labels, found.held, left_out)
    found = found._only(np.flatnonzero(labels >= 0))
    if doubt := doubt_about_split([classes.outcomes[label] for label in found.labels], found.held):
        warnings.warn(doubt, stacklevel=4)
        return found._replace(split=f"{found.split} {doubt}")
    return found


def _require_within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"There are {count:,} {what}, past an audit's limit of {limit:,}: audit a part at a time.")


def _without_copies(given: Labelled, left_out: dict[str, str]) -> Labelled:
    """Of each image's copies, one stays: with a label if any has one, and not held out if any is not."""
    sources, labels, held = given.images.sources, given.labels, given.held
    digests, firsts, dropped = np.array(list(map(digest_of, sources))), dict[str, int](), []
    for image in np.lexsort((held, labels < 0)).tolist():
        first = firsts.setdefault(digests[image], image)
        leaks = bool(held[image] and not held[first])
        if labels[image] >= 0 and (leaks or labels[image] != labels[first]):
            dropped.append(_Dropped(sources[first], sources[image], int(labels[image]), leaks))
    if len(firsts) < len(sources):
        left_out["copies"] = f"{len(sources) - len(firsts)} copies of other images."
    return given._replace(digests=digests, copies=tuple(dropped))._only(np.array(sorted(firsts.values()), int))


def _without_small_classes(
    classes: Classes, labels: np.ndarray, held: np.ndarray, left_out: dict[str, str]
) -> np.ndarray:
    """Their labels become -1. Two classes must remain."""
    for label, count in Counter(labels[labels >= 0].tolist()).items():
        if count < MIN_CLASS_SIZE or (~held[labels == label]).sum() < MIN_CLASS_SIZE // 2:
            name, labels = classes.outcomes[label], np.where(labels == label, -1, labels)
            left_out[name] = (
                f"The class “{name}” has too few images: {MIN_CLASS_SIZE} are needed, half of them to fit on."
            )
    require_two_classes(classes, labels[labels >= 0], left_out)
    return labels


def require_two_classes(classes: Classes, labels: np.ndarray, left_out: dict[str, str]) -> None:
    """Say what is missing, and why."""
    names = [f"“{classes.outcomes[label]}”" for label in np.unique(labels)]
    if len(names) < 2:
        reasons, has = " ".join(list(left_out.values())[-3:]), f"only {names[0]}" if names else "none"
        raise ValueError(
            f"An audit compares labelled images of two classes or more, and has {has}: "
            f"give a folder for each class, or a table of paths and labels. {reasons}".strip()
        )


def _outcomes(classes: Classes, labels: list[Label | None], left_out: dict[str, str]) -> np.ndarray:
    """-1 where there is none."""
    matches = {label: classes.match(label) for label in set(labels) if label is not None}
    outcomes = {label: classes.outcome_of(index) for label, index in matches.items() if index is not None}
    unmatched = sorted({label.name for label in matches if label not in outcomes})
    if len(classes) == 1 and outcomes and len(unmatched) == 1:  # the one other label is what a single logit denies
        outcomes, unmatched = dict.fromkeys(matches, 0) | outcomes, []
    if unmatched:
        names = [f"“{name}”" for name in unmatched[:8]] + [f"{len(unmatched) - 8} more"] * (len(unmatched) > 8)
        left_out["labels"] = f"No class of the model is called {listed(names)}: give the model its class names."
    if None in labels:
        left_out["no label"] = f"{labels.count(None)} images have no label."
    return np.array([-1 if label is None else outcomes.get(label, -1) for label in labels], int)


def _drawn(labels: np.ndarray, seed: int) -> np.ndarray:
    held, generator = np.zeros(len(labels), bool), np.random.default_rng(seed)
    for label in np.unique(labels):
        own = generator.permutation(np.flatnonzero(labels == label))
        held[own[: round(HELD_SHARE * len(own))]] = True
    return held


def in_turns(labels: np.ndarray, seed: int) -> np.ndarray:
    """A seeded order that takes the classes in turn, so that any start of it has them all."""
    shuffled, turns = np.random.default_rng(seed).permutation(len(labels)), np.empty(len(labels), int)
    for label in np.unique(labels):
        own = labels[shuffled] == label
        turns[own] = np.arange(own.sum())
    return shuffled[np.argsort(turns, kind="stable")]
