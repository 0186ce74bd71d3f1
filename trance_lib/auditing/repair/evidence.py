"""The held-out groups on which a repair is judged."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import ImageOps

from ... import bundled
from ...images import load_images
from ...models import SplitModel
from ..data.pictures import input_of
from ..intervene.evaluation import Classifier
from ..intervene.pixel_tests import MIN_EDITED_IMAGES, EditResult, PixelTest
from ..scan import ScanResult
from ..suspects import Suspect
from .balancing import cells_of
from .evaluation import mean_auc, with_moved_threshold
from .refitting import Head
from .verdict import HIDDEN, MIN_GROUP_SIZE, OTHER_CLASSES, PASTED, WITH, WITHOUT, Group, worst_group_change

HEADS = ("before", "after", "refit_alone")
UNRELATED_IMAGES = 32  # for time


class NewPredictions(NamedTuple):
    """Those of a repaired model, and the control for it."""

    real: np.ndarray  # for each image
    held_logits: np.ndarray
    edited: Callable[[Suspect, EditResult, bool], np.ndarray]  # The last argument says whether the edit is hiding.
    control: Head | None


def groups_of(
    scan: ScanResult, number: int, suspect: Suspect, test: PixelTest | None, new: NewPredictions
) -> list[Group]:
    """Held-out images share the bias, so two of the groups are nearly empty. The suspect's edit fills them."""
    carried = suspect.carried(scan)
    groups = []

    def add(presence: str, name: str, images: np.ndarray, edited: EditResult | None = None) -> None:
        labels = scan.labels[images]
        features = edited.features if edited else scan.features[images]
        before = edited.predicted if edited else scan.predicted[images]
        after = new.edited(suspect, edited, presence == HIDDEN) if edited else new.real[images]
        alone = new.control.predict(features) == labels if new.control else np.full(len(images), np.nan)
        donors = edited.donors if edited else None
        groups.append(Group(number, name, presence, images, before == labels, after == labels, alone, donors))

    for label in scan.classes:
        for presence, chosen in {WITH: carried, WITHOUT: ~carried}.items():
            add(
                presence,
                scan.class_name(label),
                np.flatnonzero(scan.held & (scan.labels == label) & chosen),
            )
    edits = {HIDDEN: test.hide, PASTED: test.paste} if test else {}
    if (scan.held & ~carried & (scan.labels == suspect.label)).sum() >= MIN_EDITED_IMAGES:
        edits.pop(HIDDEN, None)  # real images are better than ones with a smudge
    for presence, edited in edits.items():
        if edited:
            first, *others = np.unique(scan.labels[edited.images]).tolist()
            add(presence, OTHER_CLASSES if others else scan.class_name(first), edited.images, edited)
    return groups


def table_of(groups: list[Group]) -> pd.DataFrame:
    """A row for each group."""
    rows = [
        {"suspect": group.suspect, "class": group.class_name, "group": group.presence, "images": len(group.images)}
        | {name: getattr(group, name).mean() if len(group.images) else np.nan for name in HEADS}
        | {"edited": group.is_edited}
        for group in groups
    ]
    return pd.DataFrame(rows).set_index(["suspect", "class", "group"]).sort_index(kind="stable")


def unmeasured_groups(groups: list[Group]) -> Iterator[str]:
    """A sentence for each suspect that was not measured on the images that it misleads most."""
    for number in dict.fromkeys(group.suspect for group in groups):
        marked = [group for group in groups if group.suspect == number and group.presence in (WITH, PASTED)]
        if sum(len(group.images) >= MIN_GROUP_SIZE for group in marked) < 2:
            yield (
                f"Hardly any held-out image of another class carries suspect {number}, and it was not added to any: "
                f"hold out {MIN_GROUP_SIZE} or more such images, which are those that it misleads most."
            )


def known_groups_that_fell(scan: ScanResult, after: np.ndarray) -> Iterator[str]:
    """A sentence for each of the user's columns whose worst group is worse now."""
    held = np.flatnonzero(scan.held)
    was_right = scan.predicted == scan.labels
    is_right = after == scan.labels
    for column, cells in scan.data.groups.items():
        groups = {}
        for (cell, label), members in pd.Series(held).groupby([np.array(cells)[held], scan.labels[held]]):
            if len(members) >= MIN_GROUP_SIZE:
                own = members.to_numpy()
                title = f"“{scan.class_name(label)}” in “{cell}”"
                groups[title] = Group(0, "", WITH, own, was_right[own], is_right[own], is_right[own])
        if groups and (change := worst_group_change(groups)).fell:
            yield f"The worst group by “{column}” fell: its accuracy is {change}."


def against_moved_threshold(scan: ScanResult, suspects: list[Suspect], before: np.ndarray, after: np.ndarray) -> str:
    """A sentence if the worst real group's gain is no more than a threshold would give. Otherwise it is empty.

    `before` has the audited model's logits for the held-out images, and `after` the repaired one's predictions.
    """
    labels = scan.labels[scan.held]
    was_right = before.argmax(1) == labels
    would_be_right = with_moved_threshold(before, after).argmax(1) == labels
    cells = cells_of(labels, np.stack([suspect.carried(scan)[scan.held] for suspect in suspects], 1))
    members = [np.flatnonzero(cells == cell) for cell in np.flatnonzero(np.bincount(cells) >= MIN_GROUP_SIZE)]
    if not members:
        return ""
    is_right = after == labels
    groups = {
        str(own[0]): Group(0, "", WITH, own, would_be_right[own], is_right[own], is_right[own]) for own in members
    }
    beyond_threshold = worst_group_change(groups)
    worst_before = min(was_right[own].mean() for own in members)
    gain = beyond_threshold.after - worst_before
    if gain <= 0 or beyond_threshold.low > 0 or beyond_threshold.before - worst_before < gain / 2:
        return ""
    return (
        "On real images the repair is not shown to do more than move the threshold. That alone takes their worst group "
        f"from {worst_before:.0%} to {beyond_threshold.before:.0%}, and the repair to {beyond_threshold.after:.0%}."
    )


def lost_auc(labels: np.ndarray, before: np.ndarray, after: np.ndarray) -> Iterator[str]:
    """From both models' logits for the held-out images. No threshold wins this loss back."""
    if len(np.unique(labels)) < 2:
        return
    auc_before = round(mean_auc(labels, before), 2)
    auc_after = round(mean_auc(labels, after), 2)
    if auc_after < auc_before:
        yield (
            f"The held-out AUC falls from {auc_before:.2f} to {auc_after:.2f}, so wherever the pattern still holds, "
            "the audited model ranks images better."
        )


@torch.no_grad()
def unrelated_photographs_changed(scan: ScanResult, audited: SplitModel, repaired: SplitModel) -> Iterator[str]:
    """The bundled photographs stand in for the classes that have no images here."""
    preprocess = audited.preprocess
    pictures = load_images(bundled.MONUMENTS)[::2][:UNRELATED_IMAGES]
    inputs = [input_of(preprocess, preprocess.stand_in(ImageOps.fit(picture, (224, 224)))) for picture in pictures]
    before = Classifier(audited).predict(inputs).predicted
    after = Classifier(repaired).predict(inputs).predicted
    if changed := int((~np.isin(before, scan.classes) & (after != before)).sum()):
        yield (
            f"{changed} of {len(inputs)} unrelated photographs are now taken for another class than they were: "
            "add images of the model's other classes."
        )
