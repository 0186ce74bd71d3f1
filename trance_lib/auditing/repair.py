"""A repaired network, and the held-out evidence that it is better."""

import copy
import os
import warnings
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from .._utils.progress import progress
from ..models import SplitModel
from ..models.saving import save_weights
from ._augmentation import Augmentation
from ._edit_making import NoEdit, edit_of
from ._evaluation import Classifier
from ._evidence import (
    HEADS,
    NewAnswers,
    groups_of,
    known_groups_that_fell,
    table_of,
    unmeasured_groups,
    unrelated_photographs_changed,
)
from ._groups import accuracy_by_group, weakest_as_text
from ._last_layer import head_of, set_head
from ._originals import input_of
from ._proof import cases_again, run_pixel_test
from ._scan import Scan
from ._tuning import Start, Tuning, started_from
from ._verdict import HARMS, LEAST_IN_A_GROUP, UNCLEAR, judge
from .mistakes import doubt_about_names
from .pixel_tests import Change, PixelTest
from .refitting import (
    Head,
    _balancing,
    _calibrated,
    _probe,
    _project_out,
    estimate_moves,
    group_weights,
    varies_within_classes,
)
from .suspects import Suspect

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS = 24
_CONTROL_PENALTY = 30.0
_LEAST_EXCEPTIONS = 3
_RESISTED = 0.3  # a model that a suspect moves by less has mostly withstood it, as after an earlier repair


@dataclass(frozen=True, eq=False, repr=False)
class Repair:
    """A repaired network, with the evidence on it.

    Attributes
    ----------
    module : torch.nn.Module
        The network, of the audited one's architecture.
    table : pandas.DataFrame
        The accuracy of each group of held-out images: before, after, and after a refit of the last layer that
        removes nothing. `edited` tells the groups that an edit made from the real ones.
    warnings : list of str
    verdict : {"helps", "harms", "unclear"}
    summary : str
        The verdict in a sentence, with its figures.
    groups : pandas.DataFrame
        Held-out accuracy before and after, by the audit's `groups` and by class.

    Examples
    --------
    >>> repair.worst_group.index.tolist()
    ['before', 'after', 'refit_alone']
    """

    module: nn.Module
    table: pd.DataFrame
    warnings: list[str]
    original: SplitModel = field(repr=False)
    verdict: str = UNCLEAR
    summary: str = "Whether the repair helps was not measured."
    groups: pd.DataFrame = field(default_factory=pd.DataFrame)
    _inputs: list[Path] = field(default_factory=list)  # files that were read for it, beside the model's

    @property
    def worst_group(self) -> pd.Series:
        """The lowest accuracy of a group of five images or more, before, after and under the control."""
        return worst_group(self.table)

    @cached_property
    def model(self) -> SplitModel:
        """The module as `load_model` would give it, to explain or to audit again."""
        model = self.original.with_network(self.module)
        model.architecture = self.original.architecture
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights, with the keys and the precision of the originals. They load without trance_lib.

        Parameters
        ----------
        path : str or path
            .safetensors, .pt or .pth for the network alone; .ckpt or .tar for a copy of the checkpoint that it came in.

        Examples
        --------
        >>> repair.save("repaired.safetensors")
        """
        save_weights(self.module, self.original, path, self._inputs)
        if self.verdict == HARMS:
            warnings.warn(f"These weights are worse than the audited ones. {self.summary}", stacklevel=2)

    def plot(self) -> "Figure":
        """Draw the verdict, over each group's accuracy before and after.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> repair.plot().savefig("repair.png")
        """
        from ..views.audits import _before_and_after

        return _before_and_after(self._weakest(), self.summary)

    def report(self) -> str:
        """The verdict and the table. Of a long table, the groups that were or are the least accurate.

        Returns
        -------
        str

        Examples
        --------
        >>> repair.report().startswith(repair.summary)
        True
        """
        shown, n_groups, parts = self._weakest(), (self.table.images > 0).sum(), [self.summary]
        which = "" if len(shown) == n_groups else f", among the {len(shown)} weakest of {n_groups} groups"
        for is_edited, own in shown.groupby(shown.get("edited", np.zeros(len(shown), bool))):
            table = own[["images", *HEADS]].rename(columns={"refit_alone": "refit alone"})
            kind = "Edited" if is_edited else "Real"
            parts.append(f"{kind} held-out images{which}:\n{table.to_string(float_format='{:.0%}'.format)}")
        parts += filter(None, [weakest_as_text(self.groups, ["before", "after"])])
        worst = self.worst_group.map(lambda value: "not measured" if np.isnan(value) else f"{value:.0%}")
        alone = f"{worst.refit_alone} by a refit that removes nothing"
        return "\n".join([*parts, f"Worst group: {worst.before} before, {worst.after} after, {alone}."])

    def _weakest(self) -> pd.DataFrame:
        filled = self.table[self.table.images > 0]
        return filled[filled[["before", "after"]].min(axis=1).rank(method="first") <= MOST_ROWS]

    def __repr__(self) -> str:
        return f"Repair({self.summary})"


def worst_group(table: pd.DataFrame) -> pd.Series:
    """Of a repair's table."""
    return table.loc[table.images >= LEAST_IN_A_GROUP, list(HEADS)].min()


def why_not_repairable(readings: Scan, method: str = "head") -> str:
    """Empty if the model can be repaired."""
    if readings.model._is_multi_label:
        return "It judges each class by itself, with a sigmoid, and one label an image is too little to refit that."
    if readings.finder.last_layer is None and method == "head":
        return "Its logits are not the output of one linear layer, so there is no last layer to refit: try “tune”."
    return ""


@torch.no_grad()
def repair(
    readings: Scan, suspects: dict[int, Suspect], others: dict[int, Suspect] | None = None, doubts: tuple[str, ...] = ()
) -> Repair:
    """A new last layer, from what the audit has kept. It answers to the `others` no more and no less than it did."""
    _require_repairable(readings, "head")
    fitting, everything = ~readings.held, suspects | (others or {})
    module = copy.deepcopy(readings.model.network)
    layer: Any = module.get_submodule(readings.finder.last_layer or "")
    features, labels, before = readings.features[fitting], readings.labels[fitting], head_of(layer)
    presence = np.stack([each.carried(readings)[fitting] for each in everything.values()], axis=1, dtype=np.float32)
    pasted = [each.test.move if each.test else None for each in everything.values()]
    for (number, suspect), varies, move in zip(suspects.items(), varies_within_classes(presence, labels), pasted):
        if not varies and move is None:
            raise ValueError(_what_to_collect(readings, number, suspect))
    moves, has_bias = estimate_moves(features, presence, labels, pasted), layer.bias is not None
    plain, (chosen, kept) = features - presence @ moves, np.split(moves, [len(suspects)])
    if not has_bias:  # nothing could put the classes back where they were, so the mean image keeps its logits
        kept = np.vstack([kept, plain.mean(0)])
    blind, usual = _project_out(before, plain, labels, chosen, kept), _not_misled(readings, suspects)
    after = _calibrated(blind, before, features[usual], labels[usual], has_bias)
    set_head(layer, after)

    new = NewAnswers(after.predict(readings.features), lambda _, edit: after.predict(edit.features), _control(readings))
    tests = {number: (each, each.test) for number, each in (suspects | _resisted(others or {})).items()}
    return _judged(readings, module, tests, new, doubts)


@torch.no_grad()
def _tune(
    readings: Scan,
    suspects: dict[int, Suspect],
    others: dict[int, Suspect],
    doubts: tuple[str, ...],
    start: Start | None,
    seed: int,
    epochs: int | None,
    learning_rate: float | None,
) -> Repair:
    """The `others` that the model resists are given out too, or training would teach them again."""
    _require_repairable(readings, "tune")
    network, weights, with_edits = started_from(readings, start), np.ones(len(readings.labels)), []
    everything = suspects | _resisted(others)
    for number, suspect in everything.items():
        try:
            edit_of(readings, suspect, seed)
            with_edits.append(suspect)
        except NoEdit:
            weights *= _weights_for_exceptions(readings, number, suspect)
    tuning = Tuning(readings, Augmentation.of(readings, with_edits, seed), weights, seed)
    # A whole network would learn a few exceptions by heart.
    module = tuning.run(network, epochs if with_edits or epochs else 0, learning_rate)

    tuned, preprocess = Classifier(readings.model.with_network(module)), readings.model.preprocess
    held, real = np.flatnonzero(readings.held), readings.predicted.copy()
    if len(held):
        inputs = (input_of(preprocess, readings.content(image)) for image in progress(held.tolist(), "Held-out images"))
        real[held] = tuned.answers(inputs).probabilities.argmax(1)

    def edited(suspect: Suspect, change: Change) -> np.ndarray:
        assert suspect.edit is not None
        cases = cases_again(suspect.edit, readings.content, preprocess, change)
        return tuned.answers(input_of(preprocess, c.content, c.pair.edited) for c in cases).probabilities.argmax(1)

    tests = {number: (each, run_pixel_test(readings, each, seed, None)) for number, each in everything.items()}
    if len(readings.classes) < len(readings.data.class_names):
        doubts += ("The whole network has changed, and some of its classes have no images here: add those.",)
    return _judged(readings, module, {**tests}, NewAnswers(real, edited, _control(readings)), doubts)


def _judged(
    readings: Scan,
    module: nn.Module,
    tests: dict[int, tuple[Suspect, PixelTest | None]],
    new: NewAnswers,
    doubts: tuple[str, ...],
) -> Repair:
    for parameter in module.parameters():  # as a module is that was never split
        parameter.data = parameter.data.contiguous()
        parameter.requires_grad_(parameter.is_floating_point())
    groups = [group for number, tested in tests.items() for group in groups_of(readings, number, *tested, new)]
    worries = [*filter(None, [doubt_about_names(readings)]), *unmeasured_groups(groups)]
    if len(readings.classes) < len(readings.data.class_names):
        worries += unrelated_photographs_changed(readings, readings.model.with_network(module))
    worries += known_groups_that_fell(readings, new.real)
    verdict, summary = judge(groups, [*doubts, *worries])
    by_group = accuracy_by_group(readings.data, readings.held, before=readings.predicted, after=new.real)
    said = [summary] * (verdict == HARMS) + worries
    return Repair(module, table_of(groups), said, readings.model, verdict, summary, by_group)


def _require_repairable(readings: Scan, method: str) -> None:
    if not readings.data.has_pictures:
        readings.data.require_sources()
    if reason := why_not_repairable(readings, method):
        raise ValueError(
            f"This model cannot be repaired. {reason} audit.carriers(suspect) and the page still list the images "
            "that carry a suspect: mend or drop those, and train again."
        )


def _control(readings: Scan) -> Head | None:
    """A refit of the audited model's last layer that removes nothing."""
    if readings.finder.last_layer is None:
        return None
    layer: Any = readings.model.network.get_submodule(readings.finder.last_layer)
    features, labels = readings.features[~readings.held], readings.labels[~readings.held]
    return _probe(head_of(layer), features, labels, _balancing(labels), _CONTROL_PENALTY, layer.bias is not None)


def _resisted(suspects: dict[int, Suspect]) -> dict[int, Suspect]:
    pasted = {number: each.test.paste for number, each in suspects.items() if each.test and each.test.paste}
    return {number: suspects[number] for number, change in pasted.items() if change.effect().mean < _RESISTED}


def _not_misled(readings: Scan, suspects: dict[int, Suspect]) -> np.ndarray:
    """Of the fitted images: those that keep the pattern, and so show the model's own prior; or all of their class."""
    keeps = [each.carried(readings) == (readings.labels == each.label) for each in suspects.values()]
    usual, labels = np.all(keeps, axis=0)[~readings.held], readings.labels[~readings.held]
    return usual | (np.bincount(labels, usual)[labels] < LEAST_IN_A_GROUP)


def _weights_for_exceptions(readings: Scan, number: int, suspect: Suspect) -> np.ndarray:
    fitting, weights = ~readings.held, np.ones(len(readings.labels))
    carried, labels = suspect.carried(readings)[fitting], readings.labels[fitting]
    if (carried != (labels == suspect.label)).sum() < _LEAST_EXCEPTIONS or readings.finder.last_layer is None:
        raise ValueError(_what_to_collect(readings, number, suspect))
    weights[fitting] = group_weights(labels, carried)
    return weights


def _what_to_collect(readings: Scan, number: int, suspect: Suspect) -> str:
    return (
        f"Suspect {number} cannot be put into other pictures, and too few images break its pattern, so nothing tells "
        f"it from the class. Collect images of “{readings.class_name(suspect.label)}” without it, and of the other "
        "classes with it: ten of each would do to begin."
    )
