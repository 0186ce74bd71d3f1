"""The images of an audit: their classes, and which of them are held out."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from .._utils.messages import listed
from ..images import ImageSet, Label, load_images
from ..models import Activations, Classes

HELD_SHARE = 0.3
LEAST_IMAGES = 8  # of a class


class Labelled(NamedTuple):
    """Different images, each with a class of the model."""

    images: ImageSet
    labels: np.ndarray  # among `classes.outcomes`
    held: np.ndarray


def labelled_images(classes: Classes, given: Any, held_out: Any, seed: int, left_out: dict[str, str]) -> Labelled:
    """Without `held_out`, three in ten of each class are. What cannot be used is noted in `left_out`."""
    if isinstance(given, Activations) or isinstance(held_out, Activations):
        raise ValueError("An audit looks at several layers, so it takes the images and not one layer's activations.")
    fitting, apart = load_images(given), ImageSet([]) if held_out is None else load_images(held_out)
    everything = fitting + apart
    images = everything.distinct()
    if len(images) < len(everything):
        left_out["copies"] = f"{len(everything) - len(images)} copies of other images."
    labels = _outcomes(classes, [source.label for source in images.sources], left_out)
    if held_out is None:
        held = _drawn(labels, seed)
    else:
        own = set(fitting.sources)
        held = np.array([source not in own for source in images.sources])
    labels = _without_small_classes(classes, labels, held, left_out)
    usable = np.flatnonzero(labels >= 0)
    return Labelled(images[usable], labels[usable], held[usable])


def _without_small_classes(
    classes: Classes, labels: np.ndarray, held: np.ndarray, left_out: dict[str, str]
) -> np.ndarray:
    """Their labels become -1. Two classes must remain."""
    for label, count in Counter(labels[labels >= 0].tolist()).items():
        if count < LEAST_IMAGES or (~held[labels == label]).sum() < LEAST_IMAGES // 2:
            name, labels = classes.outcomes[label], np.where(labels == label, -1, labels)
            left_out[name] = (
                f"The class “{name}” has too few images: {LEAST_IMAGES} are needed, half of them to fit on."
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
