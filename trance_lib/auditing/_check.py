"""Whether another model relies on an audit's shortcuts. It searches for nothing, and needs no audited weights."""

import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from .._utils.messages import listed
from .._utils.progress import progress
from ..images import load_images
from ..models import Classes, SplitModel
from ..models.preprocessing import ReadyInputs
from ._audited_images import AuditedImages
from ._data_faults import doubt_about_accuracy
from ._edit_making import NoEdit, edit_of
from ._evaluation import Classifier
from ._groups import accuracy_by_group, groups_in, weakest_as_text
from ._originals import input_of, picture_of
from ._proof import cases_again, put_in
from ._scan import Scan
from .labelled import _outcomes, in_turns
from .pixel_tests import MIN_EDITED_IMAGES, MOST_IMAGES, NOT_RELIED_ON, RELIED_ON, PixelTest
from .suspects import Suspect

PASSED, FAILED, UNDECIDED = "passed", "failed", "undecided"
COLUMNS = ["kind", "class", "name", "result", "edit", "images", "effect", "low", "high", "answers_changed", "note"]
SAMPLE, MOST_FOR_GROUPS = 32, 5000  # images that are classified as they are


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """Whether a model relies on the shortcuts of an audit.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each suspect. Its `result` is "failed" where the model is proved to rely on it, "passed" where it is
        proved not to, and else "undecided". `effect` is the change in the class's probability, beyond a control's.
    groups : pandas.DataFrame
        The model's accuracy by the audit's `groups` and by class.
    warnings : list of str
    strict : bool
        Whether an undecided test fails.

    Examples
    --------
    >>> audit.check(model).table.result[0]
    'failed'
    """

    table: pd.DataFrame
    groups: pd.DataFrame
    warnings: list[str]
    strict: bool = False

    @property
    def passed(self) -> bool:
        """False if the model is proved to rely on a suspect; when `strict`, also if a test is undecided."""
        return not self.table.result.isin([FAILED, UNDECIDED] if self.strict else [FAILED]).any()

    @property
    def summary(self) -> str:
        """The result in a sentence."""
        if self.table.empty:
            return "Passed, but the audit has no mark, look or background to check."
        failed, undecided = (
            listed([f"suspect {number}" for number in self.table.index[self.table.result == result]])
            for result in (FAILED, UNDECIDED)
        )
        relies = f"the model relies on {failed}" if failed else "no reliance on a suspect was proved"
        relies = relies if failed or undecided else "the model ignores every suspect that was checked"
        return f"{'Passed' if self.passed else 'Failed'}: {relies}.{f' Undecided: {undecided}.' * bool(undecided)}"

    def report(self) -> str:
        """The summary and the tables.

        Returns
        -------
        str

        Examples
        --------
        >>> print(audit.check(model).report())
        Failed: the model relies on suspect 0...
        """
        shown = self.table.drop(columns=["name", "note"]).rename(columns={"answers_changed": "answers changed"})
        table = shown.to_string(float_format="{:+z.2f}".format, na_rep="") if len(shown) else ""
        notes = [f"Suspect {number}: {note}" for number, note in self.table.note.items() if note]
        return "\n".join(filter(None, [self.summary, table, *notes, weakest_as_text(self.groups, ["accuracy"])]))

    def to_json(self) -> str:
        """The result, for a program.

        Returns
        -------
        str
            `passed`, `summary`, `warnings`, and the rows of both tables as `suspects` and `groups`.

        Examples
        --------
        >>> import json
        >>> json.loads(audit.check(model).to_json())["passed"]
        False
        """
        tables = {"suspects": self.table, "groups": self.groups}
        rows = {name: json.loads(table.reset_index().to_json(orient="records")) for name, table in tables.items()}
        return json.dumps({"passed": self.passed, "summary": self.summary, "warnings": self.warnings, **rows}, indent=2)

    def __repr__(self) -> str:
        return f"Check({self.summary})"


@torch.no_grad()
def check(
    readings: Scan,
    suspects: dict[int, Suspect],
    model: SplitModel,
    images: Any,
    seed: int,
    least_effect: float,
    strict: bool,
) -> Check:
    """On the audit's held-out images, or on other labelled `images`."""
    data = readings.data if images is None else _other_images(readings, images)
    data.require_sources()
    model.expect(lambda: data.source(0).read())
    outcome, contents = _outcomes_in(model.classes, data), partial(_content, data, readings.model, model)
    order = in_turns(data.labels, seed)
    order, rows, said = order[data.held[order]], {}, []
    for number, suspect in progress(suspects.items(), "Tests on pixels"):
        is_free = ~suspect.carried(readings) if images is None else np.ones(len(data.labels), bool)
        others = order[(is_free & (data.labels != suspect.label))[order]][:MOST_IMAGES]
        test = _test(
            readings, suspect, model, contents, outcome[suspect.label], others, images is None, seed, least_effect
        )
        rows[number] = _row(readings, suspect, test, least_effect)

    judged = order[: MOST_FOR_GROUPS if data.groups else SAMPLE * bool(suspects)]
    answers = np.full(len(data.labels), -1)
    if len(judged):
        inputs = (input_of(model.preprocess, contents(image)) for image in progress(judged.tolist(), "Held-out images"))
        own = {theirs: ours for ours, theirs in outcome.items()}
        answers[judged] = [
            own.get(each, -1) for each in Classifier(model).answers(inputs).probabilities.argmax(1).tolist()
        ]
        doubt = doubt_about_accuracy(
            data.labels[judged], answers[judged], len(model.classes.outcomes), model.preprocessing
        )
        said += [f"{doubt} A model that has learned nothing passes any check."] * bool(doubt)
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="suspect"), COLUMNS).astype({"images": "Int64"})
    groups = accuracy_by_group(data, np.isin(np.arange(len(answers)), judged), accuracy=answers)
    return Check(table, groups, said, strict)


def _other_images(readings: Scan, given: Any) -> AuditedImages:
    images, left_out = load_images(given), dict[str, str]()
    labels = _outcomes(readings.model.classes, [source.label for source in images.sources], left_out)
    if labels.max(initial=-1) < 0:
        raise ValueError(
            f"A check takes images that are labelled with the audit's classes. {' '.join(left_out.values())}"
        )
    for reason in left_out.values():
        warnings.warn(f"Left out: {reason}", stacklevel=1)
    images, labels = images[np.flatnonzero(labels >= 0)], labels[labels >= 0]
    groups = groups_in(images, [name for name in readings.data.groups if name in images.columns])
    return AuditedImages(images, [], labels, np.ones(len(labels), bool), readings.data.class_names, [], groups=groups)


def _outcomes_in(classes: Classes, data: AuditedImages) -> dict[int, int]:
    """From the audit's classes to the model's: by name, or by position where either side has no names."""
    names, used = data.class_names, np.unique(data.labels).tolist()
    if classes.outcomes == names or not (classes.are_named and Classes(names).are_named):
        if len(classes.outcomes) != len(names):
            raise ValueError(
                f"The model has {len(classes.outcomes)} classes, and the audit's had {len(names)}: name them."
            )
        return {label: label for label in range(len(names))}
    found = {
        label: index
        for label, name in enumerate(names)
        if (index := Classes(classes.outcomes).exactly(name)) is not None
    }
    if len(classes.outcomes) == len(names) == 2 and len(found) == 1:  # a single logit calls the other one "not ..."
        found |= {
            1 - ours: 1 - theirs for ours, theirs in found.items() if len(classes) == 1 or names[0].startswith("not ")
        }
    if missing := [f"“{names[label]}”" for label in used if label not in found]:
        raise ValueError(f"No class of the model is called {listed(missing[:8])}: give it the audit's class names.")
    return found


def _content(data: AuditedImages, audited: SplitModel, model: SplitModel, image: int) -> Image.Image | Tensor:
    """A tensor is the audited model's input, which another model may scale and size otherwise."""
    content = data.content(image, model.preprocess)
    if isinstance(content, Tensor) and not isinstance(model.preprocess, ReadyInputs):
        ours, theirs = audited.preprocess.probe, model.preprocess.probe
        if ours.shape != theirs.shape or not torch.equal(ours, theirs):
            return picture_of(audited.preprocess, content)
    return content


def _test(
    readings: Scan,
    suspect: Suspect,
    model: SplitModel,
    contents: Callable[[int], Image.Image | Tensor],
    label: int,
    others: np.ndarray,
    are_audited: bool,
    seed: int,
    least_effect: float,
) -> PixelTest:
    """It is hidden only where the audit has outlined it."""
    try:
        edit = edit_of(readings, suspect, seed)
    except NoEdit as reason:
        return PixelTest(note=str(reason))
    classifier, paste, hide, note = Classifier(model), None, None, ""
    if len(others) >= MIN_EDITED_IMAGES:
        cases = put_in(edit, contents, model.preprocess, others)
        paste = classifier.change(cases, label, lambda change: change._is_decided(1, least_effect))
    else:
        note = f"Adding it needs {MIN_EDITED_IMAGES} held-out images of other classes, and there are {len(others)}."
    outlined = suspect.test.hide if suspect.test and are_audited else None
    if outlined and outlined.regions is not None and not (paste and paste._proves(1, least_effect)):
        cases = cases_again(edit, contents, model.preprocess, outlined)
        hide = classifier.change(cases, label, lambda change: change._is_decided(-1, least_effect))
        hide = replace(hide, worked=outlined.worked)
    if paste and suspect.test and suspect.test.paste:
        paste = replace(paste, worked=suspect.test.paste.worked)
    return PixelTest(hide, paste, note=note, can_hide=hide is not None)


def _row(readings: Scan, suspect: Suspect, test: PixelTest, least_effect: float) -> dict[str, Any]:
    result = {RELIED_ON: FAILED, NOT_RELIED_ON: PASSED}.get(test.verdict(least_effect), UNDECIDED)
    row: dict[str, Any] = {"kind": suspect.kind, "class": readings.class_name(suspect.label), "name": suspect.name}
    row |= {"result": result, "note": test._why_unsettled(least_effect)}
    adding_says_no_more = not test.paste or (result == UNDECIDED and test.paste._clears(least_effect))
    hiding_decides = test.hide and (test.hide._proves(-1, least_effect) or adding_says_no_more)
    if change := test.hide if hiding_decides else test.paste:
        row |= {"edit": "hidden" if hiding_decides else "added", "images": len(change.images)}
        row |= dict(zip(("effect", "low", "high"), change.effect()), answers_changed=float(np.mean(change.flips)))  # type: ignore[arg-type]
    return row
