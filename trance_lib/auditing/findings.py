"""Findings are the few things in an audit that a person must read. This module words those about shortcuts."""

from typing import NamedTuple

import numpy as np

from .data.labelled import first_few
from .detect.confirmation import MIN_MEASURED_IMAGES, may_belong_to_class
from .detect.hints import is_fixed_at_edge
from .detect.sources import SourceDifference
from .intervene.pixel_tests import (
    INCONCLUSIVE,
    MIN_FLIPPED_SHARE,
    NOT_RELIED_ON,
    NOT_TESTED,
    RELIED_ON,
    EditResult,
    PixelTest,
)
from .intervene.real_groups import FourGroups
from .scan import ScanResult
from .suspects import ATTRIBUTE, BACKGROUND, COLUMN, LOOK, MARK, OWN_EDIT, PART, Suspect

SOURCE = "source"
UNTESTED = PixelTest(note="audit.test(suspect) tests it, and so does an audit with a large enough --budget.")

# A finding's severity is one of these, plus a share that orders the findings of one level. Only the order matters.
SOURCE_SEVERITY = 6
PROVED_SEVERITY = 4
ASSOCIATED_SEVERITY = 3  # and that of a mark or a look whose test is not settled
BACKGROUND_SEVERITY = 2


class FlaggedImage(NamedTuple):
    """An image that a finding is about."""

    image: int
    note: str = ""
    copy: int | None = None  # the number of its copy, if that is among the audit's images
    copy_path: str | None = None


class Finding(NamedTuple):
    """One thing that is wrong: what it is, how sure that is, and what to do about it."""

    kind: str
    label: int | None
    suspect: int | None
    description: str
    severity: float
    images: tuple[FlaggedImage, ...]  # for a finding without a suspect
    evidence: str
    advice: str

    @property
    def text(self) -> str:
        return f"{self.description} {self.evidence} {self.advice}"


def shortcut_findings(
    scan: ScanResult, suspects: list[Suspect], sources: list[SourceDifference], least_effect: float
) -> list[Finding]:
    """Marks and looks whether or not the model relies on them, whatever else it is shown to depend on, and sources."""
    findings = []
    for number, suspect in enumerate(suspects):
        test = suspect.test or UNTESTED
        verdict = test.verdict(least_effect)
        severity = _severity(scan, suspect, verdict, test.flipped_share)
        if severity is not None:
            kind = ATTRIBUTE if suspect.kind == PART else suspect.kind
            description = _description(scan, suspect, kind)
            evidence = _evidence(scan, suspect, test, least_effect)
            advice = _advice(scan, suspect, kind, verdict)
            findings.append(Finding(kind, suspect.label, number, description, severity, (), evidence, advice))
    return findings + [_source_finding(scan, source) for source in sources if source.is_clear]


def four_groups(scan: ScanResult, suspect: Suspect) -> FourGroups:
    """The audited model's accuracy on held-out images."""
    in_class = scan.labels == suspect.label
    is_right = scan.predicted == scan.labels
    return FourGroups.of(in_class[scan.held], suspect.carried(scan)[scan.held], is_right[scan.held])


def association_evidence(scan: ScanResult, suspect: Suspect) -> str:
    groups = four_groups(scan, suspect)
    sentence = groups.in_words(scan.class_name(suspect.label))
    if not suspect.is_confirmed or groups.total.min() >= MIN_MEASURED_IMAGES:
        return sentence
    assert suspect.association
    return (
        f"{sentence} One of these groups is too small to measure. Judging by the mistakes in "
        f"the others, breaking the pattern costs about {100 * suspect.association.loss:.0f} points of accuracy."
    )


def _severity(scan: ScanResult, suspect: Suspect, verdict: str, flipped_share: float) -> float | None:
    """None if the suspect is no finding. Those about columns are made with the groups' other findings."""
    if suspect.kind in (MARK, LOOK):
        if verdict == RELIED_ON:
            return PROVED_SEVERITY + flipped_share
        if suspect.about == OWN_EDIT:
            return None
        return (0 if verdict == NOT_RELIED_ON else ASSOCIATED_SEVERITY) + 0.99 * suspect.prevalence_gap(scan)
    if suspect.is_confirmed and suspect.kind != COLUMN and not may_belong_to_class(scan, suspect):
        return ASSOCIATED_SEVERITY + suspect.importance(scan)
    is_beside_subject = suspect.kind == BACKGROUND or is_fixed_at_edge(suspect.hints)
    if is_beside_subject and verdict == RELIED_ON and flipped_share >= MIN_FLIPPED_SHARE:
        return BACKGROUND_SEVERITY + flipped_share
    return None


def _description(scan: ScanResult, suspect: Suspect, kind: str) -> str:
    carried = suspect.carried(scan)
    in_class = scan.labels == suspect.label
    name = scan.class_name(suspect.label)
    share = f"{carried[in_class].mean():.0%} of the images of “{name}”"
    elsewhere = f"{carried[~in_class].mean():.0%} of the others"
    if suspect.about == OWN_EDIT:
        return f"Your edit “{suspect.name}” seems to be in {share}, and {elsewhere}."
    if kind == ATTRIBUTE:
        thing = "Something in the whole picture"
        if suspect.kind == PART:
            thing = "Something at the picture's edge"
        if suspect.name:
            thing = f"“{suspect.name}”"
        elif suggestion := scan.galleries[suspect.concept].suggestion:
            thing += f" (perhaps “{suggestion}”, model-labelled)"
        return f"{thing} goes with the class. It is in {share}, and {elsewhere}."
    if kind == BACKGROUND:
        return f"“{name}” has a background of its own, in {carried[in_class].mean():.0%} of its images and {elsewhere}."
    if suspect.kind == MARK:
        mark = f"A mark (“{suspect.name}”)" if suspect.name else "A mark"
        place = f", {suspect.about}" if suspect.about else ""
        return f"{mark} is on {share} and {elsewhere}{place}."
    if suspect.edit is None:
        return f"Another style sets apart {share}, and {elsewhere}. It shows most in {suspect.about}."
    return f"{share} have {suspect.about}, and {elsewhere}."


def _evidence(scan: ScanResult, suspect: Suspect, test: PixelTest, least_effect: float) -> str:
    verdict = test.verdict(least_effect)
    if suspect.kind not in (MARK, LOOK) and verdict != RELIED_ON:
        edit = "an edit of it did not move the model" if verdict == NOT_RELIED_ON else "no edit proved it"
        return f"{association_evidence(scan, suspect)} This is an association: {edit}."
    if verdict == NOT_TESTED and suspect.kind == LOOK and suspect.edit is None:
        return f"No plain edit reproduces it, so it cannot be tested on pixels. {association_evidence(scan, suspect)}"
    if verdict == NOT_TESTED:
        return f"Whether the model relies on it was not tested. {test.note}"
    if verdict == INCONCLUSIVE:
        return f"Whether the model relies on it is not settled. {test.explained_note(least_effect)}"
    result = test.deciding_result(least_effect)
    assert result is not None
    effect = _effect(scan, suspect, test, result, least_effect)
    if verdict == NOT_RELIED_ON:
        return f"This model ignores it, but the next one may not. {effect}"
    if suspect.kind not in (MARK, LOOK):
        effect += f" {association_evidence(scan, suspect)}"
    return f"The model relies on it. {effect}"


def _effect(scan: ScanResult, suspect: Suspect, test: PixelTest, result: EditResult, least_effect: float) -> str:
    name = scan.class_name(suspect.label)
    count = len(result.images)
    is_hiding = result is test.hide
    if suspect.kind == BACKGROUND and is_hiding:
        edit = f"Swapping it for another in {count} held-out images"
    elif suspect.kind == BACKGROUND:
        edit = f"Putting it behind {count} held-out subjects of other classes"
    elif is_hiding:
        edit = f"Hiding it in {count} held-out images"
    else:
        edit = f"Adding it to {count} held-out images of other classes"
    contrast = test.deciding_contrast(result, least_effect)
    sentence = f"{edit} changed the probability of “{name}” by {contrast.effect()}."
    n_flipped = round(contrast.flipped_share * count)
    if abs(n_flipped) < 2:
        return sentence
    direction = "to" if n_flipped > 0 else "away from"
    return f"{sentence} It turned {abs(n_flipped)} more predictions {direction} “{name}” than a control did."


def _advice(scan: ScanResult, suspect: Suspect, kind: str, verdict: str) -> str:
    name = scan.class_name(suspect.label)
    if kind == ATTRIBUTE:
        return (
            f"Look at its pictures. If it is part of what makes “{name}”, the images without it are just hard ones. "
            "If it is not, collect more images that break the pattern, or repair the model by balancing."
        )
    if kind == BACKGROUND:
        return (
            f"If “{name}” can appear on other backgrounds where the model will be used, collect such images, and "
            "images of the other classes on this one. Until then, try a repair."
        )
    if suspect.kind == LOOK and suspect.edit is None:
        return f"Collect images of “{name}” in the usual style, and of the other classes in this one."
    if verdict == RELIED_ON:
        return "Repair the model, or correct the images and train again. Then check each new checkpoint."
    return "Correct the images if you can, and check each new checkpoint."


def _source_finding(scan: ScanResult, source: SourceDifference) -> Finding:
    rivals = first_few([f"“{scan.class_name(label)}”" for label in source.rivals], 3)
    return Finding(
        SOURCE,
        source.label,
        None,
        f"The images of “{scan.class_name(source.label)}” seem to come from another source than those of {rivals}.",
        SOURCE_SEVERITY,
        tuple(map(FlaggedImage, np.flatnonzero(scan.labels == source.label).tolist())),
        evidence=(
            f"Plain measurements of the pixels, above all {source.measurements}, tell them apart "
            f"{np.floor(100 * source.accuracy):.0f}% of the time. The model need not look at what they show, so its "
            "accuracy here says little."
        ),
        advice="No repair mends this: collect all the classes from one source.",
    )
