"""A repaired network, and the held-out evidence that it is better."""

import copy
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import ImageOps
from torch import nn

from .. import bundled
from ..images import load_images
from ..models import SplitModel
from ..models.activations import BATCH_SIZE
from ..models.saving import save_weights
from .mistakes import doubt_about_names
from .readings import Readings
from .refitting import Effects, Head, estimate_moves, group_weights, refit, varies_within_classes
from .suspects import Suspect

HEADS = ("before", "after", "refit_alone")
LEAST_IN_A_GROUP = 5  # images, for it to count as the worst
WITH, WITHOUT, HIDDEN, PASTED = "with", "without", "without (hidden)", "with (pasted)"
UNRELATED_IMAGES = 32
MOST_ROWS = 24


@dataclass(frozen=True, eq=False, repr=False)
class Repair:
    """`module` is the network with a new last layer.

    `table` has the accuracy of each group of held-out images: before, after, and after a refit that removes nothing.
    """

    module: nn.Module
    table: pd.DataFrame
    warnings: list[str]
    original: SplitModel = field(repr=False)

    @property
    def worst_group(self) -> pd.Series:
        """The lowest accuracy of a group of five images or more, under each of the three last layers."""
        return worst_group(self.table)

    @cached_property
    def model(self) -> SplitModel:
        """The module as `load_model` would give it, to explain or to audit again."""
        model = self.original.with_network(self.module)
        model.architecture = self.original.architecture
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the module's state dict as .safetensors, .pt or .pth. It loads without trance_lib."""
        save_weights(self.module, self.original, path)

    def report(self) -> str:
        """The table as text. Of a long one, the groups that were or are the least accurate."""
        filled = self.table[self.table.images > 0]
        shown = filled[filled[["before", "after"]].min(axis=1).rank(method="first") <= MOST_ROWS]
        which = "" if len(shown) == len(filled) else f", in the {len(shown)} weakest of {len(filled)} groups"
        table = shown.rename(columns={"refit_alone": "refit alone"}).to_string(float_format="{:.0%}".format)
        worst = self.worst_group.map(lambda value: "not measured" if np.isnan(value) else f"{value:.0%}")
        return (
            f"Accuracy on held-out images{which}:\n{table}\nWorst group: {worst.before} before, "
            f"{worst.after} after, {worst.refit_alone} by a refit that removes nothing."
        )

    def __repr__(self) -> str:
        worst = self.worst_group
        alone = f"{worst.refit_alone:.0%} by a refit alone"
        return f"Repair(worst group {worst.before:.0%} before, {worst.after:.0%} after, {alone})"


def why_not_repairable(readings: Readings) -> str:
    """Empty if the model can be repaired."""
    if readings.last_layer is None:
        return "Its logits are not the output of one linear layer, so there is no last layer to refit."
    if readings.model.readout.ends_in == "sigmoid" and len(readings.model.classes) > 1:
        return "It judges each class by itself, with a sigmoid, and one label an image is too little to refit that."
    return ""


@torch.no_grad()
def repair(readings: Readings, suspects: dict[int, Suspect]) -> Repair:
    """From what the audit has kept: the network does not see its images again."""
    if reason := why_not_repairable(readings):
        raise ValueError(
            f"This model cannot be repaired. {reason} audit.carriers(suspect) and the page still list the images "
            "that carry a suspect: mend or drop those, and train again."
        )
    fitting, layer = ~readings.held, _last_layer(readings, readings.model.network)
    features, labels, before = readings.features[fitting], readings.labels[fitting], head_of(layer)
    presence = np.stack([suspect.carried(readings)[fitting] for suspect in suspects.values()], axis=1, dtype=np.float32)
    pasted = [suspect.test.move if suspect.test else None for suspect in suspects.values()]
    for number, varies, move, carried in zip(suspects, varies_within_classes(presence, labels), pasted, presence.T):
        if carried.min() == carried.max():
            raise ValueError(
                f"Suspect {number} is in every image that was fitted on, or in none: it cannot be removed."
            )
        if not varies and move is None:
            raise ValueError(
                f"Suspect {number} is in all the images of its class or in none, and cannot be cut out, so nothing "
                "tells it from the class: add images of that class without it, or of other classes with it."
            )
    moves, weights = estimate_moves(features, presence, labels, pasted), group_weights(labels, presence.max(1) > 0.5)
    effects, has_bias = Effects.of(moves, features, presence, labels), layer.bias is not None
    heads = {
        "before": before,
        "after": refit(before, effects.removed(features, presence), labels, weights, effects, has_bias),
        "refit_alone": refit(before, features, labels, np.ones(len(labels)), Effects.none(features.shape[1]), has_bias),
    }
    table = _table(readings, suspects, heads)
    worries = [doubt_about_names(readings), *_about_the_groups(table), *_about_other_classes(readings, heads)]
    return Repair(_with_head(readings, heads["after"]), table, list(filter(None, worries)), readings.model)


def worst_group(table: pd.DataFrame) -> pd.Series:
    """Of a repair's table."""
    return table.loc[table.images >= LEAST_IN_A_GROUP, list(HEADS)].min()


def _last_layer(readings: Readings, network: nn.Module) -> Any:
    return network.get_submodule(readings.last_layer or "")


def head_of(layer: Any) -> Head:
    """A single logit is one outcome against another of logit zero."""
    weight = layer.weight.detach().flatten(1).cpu().numpy()
    bias = np.zeros(len(weight), np.float32) if layer.bias is None else layer.bias.detach().cpu().numpy()
    return Head(weight, bias) if len(weight) > 1 else Head(np.vstack([0 * weight, weight]), np.hstack([0 * bias, bias]))


def _with_head(readings: Readings, head: Head) -> nn.Module:
    module = copy.deepcopy(readings.model.network)
    layer = _last_layer(readings, module)
    for parameter, values in (layer.weight, head.weight), (layer.bias, head.bias):
        if parameter is not None:
            rows = values if len(parameter) > 1 else values[1:] - values[:1]
            parameter.copy_(torch.from_numpy(rows).reshape(parameter.shape))
    for parameter in module.parameters():  # as a module is that was never split
        parameter.data = parameter.data.contiguous()
        parameter.requires_grad_(parameter.is_floating_point())
    return module


class _Group(NamedTuple):
    class_name: str
    presence: str
    features: np.ndarray
    labels: np.ndarray


def _groups(readings: Readings, suspect: Suspect) -> Iterator[_Group]:
    """Held-out images share the bias, so two of the groups are nearly empty. The test on pixels has filled them."""
    carried, test = suspect.carried(readings), suspect.test
    edits = {HIDDEN: test.hide, PASTED: test.paste} if test else {}
    if (readings.held & ~carried & (readings.labels == suspect.label)).sum() >= LEAST_IN_A_GROUP:
        edits.pop(HIDDEN, None)  # real images are better than ones with a smudge
    for label in readings.classes:
        own, name = readings.held & (readings.labels == label), readings.class_name(label)
        for presence, chosen in {WITH: own & carried, WITHOUT: own & ~carried}.items():
            yield _Group(name, presence, readings.features[chosen], readings.labels[chosen])
    for presence, change in edits.items():
        if change:
            labels = readings.labels[change.images]
            name = readings.class_name(int(labels[0])) if len(set(labels)) == 1 else "other classes"
            yield _Group(name, presence, change.features, labels)


def _table(readings: Readings, suspects: dict[int, Suspect], heads: dict[str, Head]) -> pd.DataFrame:
    rows = []
    for number, suspect in suspects.items():
        for group in _groups(readings, suspect):
            row = {"suspect": number, "class": group.class_name, "group": group.presence, "images": len(group.labels)}
            for name, head in heads.items():
                row[name] = np.mean(head.predict(group.features) == group.labels) if len(group.labels) else np.nan
            rows.append(row)
    return pd.DataFrame(rows).set_index(["suspect", "class", "group"]).sort_index(kind="stable")


def _about_the_groups(table: pd.DataFrame) -> Iterator[str]:
    worst = worst_group(table)
    if worst.isna().any():
        yield f"No group has {LEAST_IN_A_GROUP} held-out images, so whether the repair helps is not measured."
    elif worst.after < worst.before:
        yield f"The worst group got worse: from {worst.before:.0%} to {worst.after:.0%}."
    for number, own in table.groupby("suspect"):
        kinds = own.index.get_level_values("group")
        plain = own[kinds == WITHOUT]
        before, after = (round((plain[name] * plain.images).sum()) for name in ("before", "after"))
        if after < before:
            yield f"Images without suspect {number} got worse: from {before} to {after} right of {plain.images.sum()}."
        if (own.images[kinds.isin([WITH, PASTED])] >= LEAST_IN_A_GROUP).sum() < 2:
            yield (
                f"Hardly any held-out image of another class carries suspect {number}, and it was not pasted into any. "
                "The group that it misleads most is not measured."
            )


def _about_other_classes(readings: Readings, heads: dict[str, Head]) -> Iterator[str]:
    """The bundled photographs stand in for the classes that have no images here."""
    if len(readings.classes) == len(heads["before"].weight):
        return
    preprocess, pictures = readings.model.preprocess, load_images(bundled.MONUMENTS)[::2][:UNRELATED_IMAGES]
    stand_ins = [preprocess.stand_in(ImageOps.fit(picture, (224, 224))) for picture in pictures]
    inputs = torch.stack([each if isinstance(each, torch.Tensor) else preprocess(each) for each in stand_ins])
    features = torch.cat([readings.look(batch, []).features for batch in inputs.split(BATCH_SIZE)]).cpu().numpy()
    before, after = heads["before"].predict(features), heads["after"].predict(features)
    if taken := int((~np.isin(before, readings.classes) & (after != before)).sum()):
        yield (
            f"{taken} of {len(inputs)} unrelated photographs are now taken for one of the audited classes: "
            "add images of the model's other classes."
        )
