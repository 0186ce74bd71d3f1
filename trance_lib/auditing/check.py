"""Whether another model relies on an audit's shortcuts. It is a gate: what it could not test never passes."""

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..images import load_images
from ..models import Classes, SplitModel
from ..models.preprocessing import ReadyInputs
from ..utils.messages import listed
from ..utils.progress import progress
from .data.audited_images import AuditedImages
from .data.contents import Contents
from .data.labelled import required_outcomes, stratified_order
from .detect.columns import TABLE
from .detect.layers import EMBEDDING, PIXELS, strengths_in_images
from .intervene.edit_making import NoEdit, edit_of, is_judged_on_real_images
from .intervene.evaluation import Classifier, Editor
from .intervene.pixel_tests import NOT_RELIED_ON, RELIED_ON, PixelTest
from .intervene.proof import ImagesToEdit, with_audited_success_rates
from .intervene.real_groups import FourGroups
from .intervene.regions import outlines_of
from .quality.groups import accuracy_by_group, groups_in, weakest_as_text
from .quality.plausibility import doubt_about_accuracy, require_class_order
from .report import coverage
from .result import AuditResult
from .scan import ScanResult
from .suspects import COLUMN, OWN_EDIT, Suspect

PASSED = "passed"
FAILED = "failed"
UNDECIDED = "undecided"
NOT_TESTED = "not tested"
RESULTS = {RELIED_ON: FAILED, NOT_RELIED_ON: PASSED, NOT_TESTED: NOT_TESTED}
COLUMNS = ["kind", "class", "name", "result", "edit", "images", "effect", "low", "high", "answers_changed", "note"]
# Images that are classified as they are. These bound the time; 500 give an accuracy to about 4 points.
MIN_CLASSIFIED = 500
CLASSIFIED_PER_CLASS = 20
CLASSIFIED_FOR_GROUPS = 5000


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """Whether a model relies on the shortcuts of an audit.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each suspect. Its `result` is "failed" where the model is proved to rely on it, "passed" where it is
        proved not to, and "undecided" where the images ran out first. A check that failed may also have rows that were
        "not tested". `effect` is the change in the probability of the suspect's class. Where the `edit` is "none",
        it is the accuracy lost on real images that break the suspect's pattern.
    groups : pandas.DataFrame
        The model's accuracy by the audit's `groups` and by class.
    accuracy : float
        On up to some hundreds of the unedited images.
    warnings : list of str
        What the check does not cover.
    strict : bool
        Whether an undecided check counts as failed.

    Examples
    --------
    >>> audit.check(model).table.result[0]
    'failed'
    """

    table: pd.DataFrame
    groups: pd.DataFrame
    accuracy: float
    warnings: list[str]
    strict: bool = False

    @property
    def result(self) -> str:
        """One of "passed", "failed" and "undecided"."""
        results = set(self.table.result)
        if results <= {PASSED}:
            return PASSED
        return FAILED if FAILED in results or self.strict else UNDECIDED

    @property
    def passed(self) -> bool:
        """True only if every suspect was tested, and the model is proved not to rely on any."""
        return self.result == PASSED

    @property
    def summary(self) -> str:
        """The result in a few sentences."""
        phrases = {
            FAILED: "the model relies on {}",
            UNDECIDED: "it is not settled whether the model relies on {}",
            NOT_TESTED: "{} could not be tested",
            PASSED: "the model ignores {}",
        }
        clauses = []
        for result, phrase in phrases.items():
            if numbers := [f"suspect {number}" for number in self.table.index[self.table.result == result]]:
                clauses.append(phrase.format(listed(numbers)))
        found = "; ".join(clauses) or "the audit found no shortcut to test"
        return f"{self.result.capitalize()}: {found}. It is right on {self.accuracy:.0%} of the unedited images."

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
        lines = [self.summary]
        if len(self.table):
            shown = self.table.drop(columns=["name", "note"]).rename(columns={"answers_changed": "answers changed"})
            lines.append(shown.to_string(float_format="{:+z.2f}".format, na_rep=""))
        lines += [f"Suspect {number}: {note}" for number, note in self.table.note.items() if note]
        lines.append(weakest_as_text(self.groups, ["accuracy"]))
        return "\n".join(filter(None, lines + self.warnings))

    def to_json(self) -> str:
        """The result, for a program.

        Returns
        -------
        str
            `passed`, `result`, `summary`, `accuracy`, `warnings`, and the tables' rows as `suspects` and `groups`.

        Examples
        --------
        >>> import json
        >>> json.loads(audit.check(model).to_json())["passed"]
        False
        """
        content = {name: getattr(self, name) for name in ("passed", "result", "summary", "accuracy", "warnings")}
        for name, table in {"suspects": self.table, "groups": self.groups}.items():
            content[name] = json.loads(table.reset_index().to_json(orient="records"))
        return json.dumps(content, indent=2)

    def __repr__(self) -> str:
        return f"Check({self.summary})"


@torch.no_grad()
def check_model(result: AuditResult, model: SplitModel, suspects: dict[int, Suspect] | None, images: Any) -> Check:
    """Test on the audit's held-out images, or on other labelled `images`. Raises `ValueError` if it cannot test."""
    scan = result.scan
    seed = result.settings.seed
    least_effect = result.settings.least_effect
    if suspects is None:
        suspects = _all_shortcuts(result)
    data = scan.data if images is None else _other_images(result, images)
    data.require_sources()
    model.expect(lambda: data.source(0).read())
    outcomes = _outcomes_in(model.classes, data)
    contents = _contents(data, result.model, model)
    order = stratified_order(data.labels, seed)
    held = order[data.held[order]]

    without_edit = {
        number for number, suspect in suspects.items() if is_judged_on_real_images(scan, suspect, least_effect)
    }
    n_classified = CLASSIFIED_FOR_GROUPS if data.groups or without_edit else MIN_CLASSIFIED
    classified = held[: max(n_classified, CLASSIFIED_PER_CLASS * len(scan.classes))]
    predicted = np.full(len(data.labels), -1)
    predicted[classified] = _predictions(model, data, outcomes, contents, classified)

    classifier = Classifier(model)
    rows = {}
    for number, suspect in progress(suspects.items(), "Tests on pixels"):
        if number in without_edit:
            carried = suspect.carried(scan) if images is None else _carried_in(result, model, suspect, data)
            labels = data.labels[classified]
            four_groups = FourGroups.of(labels == suspect.label, carried[classified], predicted[classified] == labels)
            rows[number] = _row_of_real_images(scan, suspect, four_groups)
            continue
        try:
            edit = edit_of(scan, result.reader, suspect, seed)
        except NoEdit as reason:
            test = PixelTest(note=str(reason))
        else:
            editor = Editor(edit, contents, partial(outlines_of, scan, result.reader, suspect))
            if images is None:
                edited = _held_out_set(scan, suspect, editor, held)
            else:
                edited = ImagesToEdit(editor, held[data.labels[held] != suspect.label], None)
            test = edited.test(outcomes[suspect.label], least_effect, classifier, classifier)
        rows[number] = _row(scan, suspect, with_audited_success_rates(test, suspect), least_effect)

    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="suspect"), COLUMNS).astype({"images": "Int64"})
    _require_tested(table)
    groups = accuracy_by_group(data, np.isin(np.arange(len(predicted)), classified), accuracy=predicted)
    accuracy = float(np.mean(predicted[classified] == data.labels[classified]))
    return Check(table, groups, accuracy, _limits(result, model, data, suspects, images is None))


def _all_shortcuts(result: AuditResult) -> dict[int, Suspect]:
    """The findings' suspects and the user's edits. Raises if the audit may have missed a shortcut.

    A column counts only if it accounted for mistakes that no mark or look did.
    """
    numbers = [finding.suspect for finding in result.findings() if finding.suspect is not None]
    numbers = [each for each in numbers if result.suspects[each].kind != COLUMN or result.suspects[each].is_confirmed]
    numbers += [number for number, suspect in enumerate(result.suspects) if suspect.about == OWN_EDIT]
    obstacles = coverage.gaps_for_checks(result) if numbers else coverage.gaps(result)
    if result.has_different_sources:
        obstacles.append("It found classes from different sources, which no edit can test.")
    if obstacles and numbers:
        obstacles.append(f"To check only what it can, give --suspects {' '.join(map(str, sorted(set(numbers))))}.")
    if obstacles:
        raise ValueError(f"This audit cannot clear a model of every shortcut. {' '.join(obstacles)}")
    return {number: result.suspects[number] for number in numbers}


def _predictions(
    model: SplitModel,
    data: AuditedImages,
    outcomes: dict[int, int],
    contents: Contents,
    images: np.ndarray,
) -> np.ndarray:
    """Among the audit's classes, or -1. A model that does not do its task relies on nothing, so it is refused."""
    labels = data.labels[images]
    if len(np.unique(labels)) < 2:
        raise ValueError("A check needs held-out images of two classes or more: give some with --images.")
    predicted = Classifier(model).predict_images(contents, images).predicted
    as_the_model_has_them = replace(
        data, labels=np.array([outcomes[each] for each in data.labels.tolist()]), class_names=model.classes.outcomes
    )
    expected = as_the_model_has_them.labels[images]
    require_class_order(as_the_model_has_them, expected, predicted, len(model.classes))
    if doubt := doubt_about_accuracy(expected, predicted, len(model.classes.outcomes)):
        raise ValueError(f"A model that does not do its task cannot be checked. {doubt}")
    audit_labels = {outcome: label for label, outcome in outcomes.items()}
    return np.array([audit_labels.get(each, -1) for each in predicted.tolist()])


def _held_out_set(scan: ScanResult, suspect: Suspect, editor: Editor, held: np.ndarray) -> ImagesToEdit:
    """A suspect is hidden where the audit has outlined it, since outlining takes the audited weights."""
    carried = suspect.carried(scan)[held]
    own = scan.labels[held] == suspect.label
    carriers = held[carried & own]
    if suspect.outlines:
        carriers = carriers[np.isin(carriers, list(suspect.outlines))]
    return ImagesToEdit(editor, held[~carried & ~own], carriers if editor.edit.can_hide else None)


def _carried_in(result: AuditResult, model: SplitModel, suspect: Suspect, data: AuditedImages) -> np.ndarray:
    """Only a detector that lies inside the audited network needs its weights."""
    detector = result.scan.detector(suspect.concept)
    reading = model if detector.layer in (PIXELS, EMBEDDING, TABLE) else result.model
    return strengths_in_images(reading, detector, data.require_sources()) > suspect.threshold


def _require_tested(table: pd.DataFrame) -> None:
    """A proof of reliance stands, whatever else could not be tested."""
    untested = table[table.result == NOT_TESTED]
    if len(untested) and FAILED not in set(table.result):
        reasons = [f"Suspect {number} could not be tested. {note}" for number, note in untested.note.items()]
        if len(untested) < len(table):
            others = " ".join(map(str, table.index.difference(untested.index)))
            reasons.append(f"To check the rest alone, give --suspects {others}.")
        raise ValueError(" ".join(reasons))


def _limits(
    result: AuditResult, model: SplitModel, data: AuditedImages, suspects: dict[int, Suspect], are_audited: bool
) -> list[str]:
    limits = []
    unchecked = {finding.suspect for finding in result.findings()} - {None, *suspects}
    if unchecked:
        limits.append(f"The findings on these suspects were not checked: {', '.join(sorted(map(str, unchecked)))}.")
    n_classes = len(np.unique(data.labels[data.held]))
    if n_classes < len(model.classes.outcomes):
        limits.append(f"The images cover {n_classes} of the model's {len(model.classes.outcomes)} classes.")
    if not are_audited and any(each.edit and each.edit.can_hide for each in suspects.values()):
        limits.append("In these images the suspects were only added. They can be hidden in the audit's own.")
    return limits


def _other_images(result: AuditResult, given: Any) -> AuditedImages:
    scan = result.scan
    images = load_images(given).distinct()
    labels = required_outcomes(result.model.classes, images)
    groups = groups_in(images, [name for name in scan.data.groups if name in images.columns])
    held = np.ones(len(labels), bool)
    return AuditedImages(images, [], labels, held, scan.data.class_names, [], groups=groups)


def _outcomes_in(classes: Classes, data: AuditedImages) -> dict[int, int]:
    """From the audit's classes to the model's: by name, or by position where either side has no names."""
    names = data.class_names
    if classes.outcomes == names or not (classes.are_named and Classes(names).are_named):
        if len(classes.outcomes) != len(names):
            raise ValueError(
                f"The model has {len(classes.outcomes)} classes, and the audit's had {len(names)}: name them."
            )
        return {label: label for label in range(len(names))}
    outcomes = Classes(classes.outcomes)
    found = {label: index for label, name in enumerate(names) if (index := outcomes.exactly(name)) is not None}
    # A single logit calls its other outcome "not ...".
    has_single_logit = len(classes) == 1 or names[0].startswith("not ")
    if has_single_logit and len(classes.outcomes) == len(names) == 2 and len(found) == 1:
        found |= {1 - ours: 1 - theirs for ours, theirs in found.items()}
    if missing := [f"“{names[label]}”" for label in np.unique(data.labels).tolist() if label not in found]:
        raise ValueError(f"No class of the model is called {listed(missing[:8])}: give it the audit's class names.")
    return found


def _contents(data: AuditedImages, audited: SplitModel, model: SplitModel) -> Contents:
    """A tensor is an input of the audited model. The checked one may need another scale or size."""
    contents = Contents(model.preprocess, data, model.loader)
    if isinstance(model.preprocess, ReadyInputs) or not isinstance(contents(0), Tensor):
        return contents
    if torch.equal(audited.preprocess.probe, model.preprocess.probe):
        return contents
    return replace(contents, made_for=audited.preprocess)


def _row(scan: ScanResult, suspect: Suspect, test: PixelTest, least_effect: float) -> dict[str, Any]:
    row: dict[str, Any] = {
        "kind": suspect.kind,
        "class": scan.class_name(suspect.label),
        "name": suspect.name,
        "result": RESULTS.get(test.verdict(least_effect), UNDECIDED if test.is_complete else NOT_TESTED),
        "note": test.explained_note(least_effect) if test.is_complete else test.note,
    }
    if edited := test.deciding_result(least_effect):
        contrast = test.deciding_contrast(edited, least_effect)
        row["edit"] = "hidden" if edited is test.hide else "added"
        row["images"] = len(edited.images)
        row["effect"], row["low"], row["high"] = contrast.effect()
        row["answers_changed"] = contrast.flipped_share
    return row


def _row_of_real_images(scan: ScanResult, suspect: Suspect, groups: FourGroups) -> dict[str, Any]:
    """The effect is the accuracy that breaking the pattern costs."""
    name = scan.class_name(suspect.label)
    result = RESULTS.get(groups.verdict, UNDECIDED)
    note = groups.in_words(name)
    if result in (UNDECIDED, NOT_TESTED):
        note += " It has no edit, so give more images that break its pattern, with --images."
    row = {"kind": suspect.kind, "class": name, "name": suspect.name, "result": result, "note": note}
    if groups.losses:
        effect, low, high = max(groups.losses)
        return row | {"edit": "none", "images": groups.total[:, 1].sum(), "effect": effect, "low": low, "high": high}
    return row
