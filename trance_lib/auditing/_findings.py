"""The short list that a person must read, the gravest first."""

from typing import NamedTuple

import numpy as np

from .._utils.messages import listed
from ._mislabelled import can_judge_labels
from ._scan import Scan
from ._shortcuts import LEAST_SIDE, is_too_small
from ._sources import Source
from .pixel_tests import INCONCLUSIVE, MOST_PASSES, NOT_RELIED_ON, NOT_TESTED, RELIED_ON, Change, PixelTest
from .suspects import BACKGROUND, LOOK, MARK, OWN_EDIT, Suspect

SOURCE = "source"
UNTESTED = PixelTest(note="It lay outside the budget of the tests on pixels.")
LARGE = 0.2  # every photograph has a background: it is a finding only if it changes this share of the answers
LEAST_EXCEPTIONS = 3


class Concerned(NamedTuple):
    """An image that a finding is about."""

    image: int
    note: str = ""
    copy: int | None = None  # among the audit's images
    copy_path: str | None = None


class Finding(NamedTuple):
    """One thing that is wrong."""

    kind: str
    label: int | None
    suspect: int | None
    text: str
    gravity: float
    images: tuple[Concerned, ...] = ()  # where it has no suspect, whose carriers they would be


def shortcut_findings(
    readings: Scan, suspects: list[Suspect], sources: list[Source], least_effect: float
) -> list[Finding]:
    """Marks and looks whether or not they are relied on, backgrounds that are, and sources."""
    findings = []
    for number, suspect in enumerate(suspects):
        test = suspect.test or UNTESTED
        verdict, harm = test.verdict(least_effect), _harm(test)
        if suspect.about == OWN_EDIT and verdict != RELIED_ON:
            continue
        if suspect.kind in (MARK, LOOK) or (suspect.kind == BACKGROUND and verdict == RELIED_ON and harm >= LARGE):
            text = f"{_what(readings, suspect)} {_evidence(readings, suspect, test, least_effect)}"
            gravity = _gravity(suspect, verdict, harm, _lead(readings, suspect))
            findings.append(Finding(suspect.kind, suspect.label, number, text, gravity))
    for source in sources:
        images = tuple(map(Concerned, np.flatnonzero(readings.labels == source.label).tolist()))
        findings.append(Finding(SOURCE, source.label, None, _about_a_source(readings, source), 6, images))
    return findings


def what_was_checked(readings: Scan, suspects: list[Suspect], least_effect: float, is_clear: bool) -> str:
    """And what was not. `is_clear` says that no shortcut is among the findings."""
    if not readings.measurements.size:
        return "This audit is of an earlier release, which sought no looks, sources or backgrounds: fit it anew."
    verdicts = [(each.test or UNTESTED).verdict(least_effect) for each in suspects]
    skipped = [each for each, verdict in zip(suspects, verdicts) if (each.kind, verdict) == (BACKGROUND, NOT_TESTED)]
    if is_too_small(readings):
        backgrounds = f"Backgrounds were not, since the model's input is under {LEAST_SIDE} px."
    elif skipped:
        why = (skipped[0].test or UNTESTED).note
        backgrounds = f"The background of {len(skipped)} of {len(readings.classes)} classes was not tested. {why}"
    else:
        backgrounds = "So were backgrounds."
    if can_judge_labels(len(readings.labels), len(readings.classes)):
        labels = "Among classes that look alike, a wrong label may go unnoticed."
    else:
        labels = "Wrong labels were not sought among so many images and classes: audit a sample for those."
    return (
        f"{'No shortcut was found. ' * is_clear}Marks, looks and sources were sought in every class. {backgrounds} "
        f"{how_much_was_tested(suspects, least_effect)} "
        f"A mark may have been missed if it is rare or faint, or lies on a backdrop that only its class has. {labels}"
    )


def how_much_was_tested(suspects: list[Suspect], least_effect: float) -> str:
    """And what budget would test the rest of those that matter."""
    untested = [each for each in suspects if (each.test or UNTESTED).verdict(least_effect) == NOT_TESTED]
    skipped = sum(each.test is None and each.kind in (MARK, LOOK, BACKGROUND) for each in untested)
    count = "None of the" if len(untested) == len(suspects) else f"{len(suspects) - len(untested)} of the"
    sentence = f"{count} {len(suspects)} suspects had a test on pixels."
    if not skipped:
        return f"{sentence} The budget left out none that could be a shortcut."
    enough = skipped * MOST_PASSES + sum(each.test.passes for each in suspects if each.test)
    return f"{sentence} The budget left out {skipped} that could be shortcuts: --budget {enough} would test them."


def _gravity(suspect: Suspect, verdict: str, harm: float, lead: float) -> float:
    """A mark or look that is proved, one that is not, a background, and last what is ignored."""
    if verdict == RELIED_ON:
        return (2 if suspect.kind == BACKGROUND else 4) + harm
    return {NOT_TESTED: 3, INCONCLUSIVE: 3, NOT_RELIED_ON: 0}[verdict] + lead * 0.99


def _harm(test: PixelTest) -> float:
    changes = [(sign, change) for sign, change in ((-1, test.hide), (1, test.paste)) if change]
    return max((sign * _changed(change) for sign, change in changes), default=0.0)


def _changed(change: Change) -> float:
    return change.effect().mean if change.flips is None else float(change.flips.mean())


def _lead(readings: Scan, suspect: Suspect) -> float:
    carried, own = suspect.carried(readings), readings.labels == suspect.label
    return float(carried[own].mean() - carried[~own].mean())


def _what(readings: Scan, suspect: Suspect) -> str:
    carried, own, name = suspect.carried(readings), readings.labels == suspect.label, readings.class_name(suspect.label)
    share, elsewhere = (
        f"{carried[own].mean():.0%} of the images of “{name}”",
        f"{carried[~own].mean():.0%} of the others",
    )
    if suspect.about == OWN_EDIT:
        return f"Your edit “{suspect.name}” seems to be in {share}, and {elsewhere}."
    if suspect.kind == BACKGROUND:
        return f"“{name}” has a background of its own, in {carried[own].mean():.0%} of its images and {elsewhere}."
    if suspect.kind == MARK:
        called = f" (“{suspect.name}”)" * bool(suspect.name)
        return f"A mark{called} is on {share} and {elsewhere}{', ' * bool(suspect.about)}{suspect.about}."
    if suspect.edit is None:
        return f"Another style sets apart {share}, and {elsewhere}. It shows most in {suspect.about}."
    return f"{share} have {suspect.about}, and {elsewhere}."


def _evidence(readings: Scan, suspect: Suspect, test: PixelTest, least_effect: float) -> str:
    verdict = test.verdict(least_effect)
    if verdict == NOT_TESTED and suspect.kind == LOOK and suspect.edit is None:
        return (
            f"No plain edit reproduces it, so that the model relies on it is unproved. {_exceptions(readings, suspect)}"
        )
    if verdict == NOT_TESTED:
        return f"Whether the model relies on it was not tested. {test.note}"
    if verdict == INCONCLUSIVE:
        return f"Whether the model relies on it is not settled. {test._why_unsettled(least_effect)}"
    if verdict == NOT_RELIED_ON:
        return f"This model ignores it, but the next one may not: {_effect(readings, suspect, test.paste, 1)}."
    proving = [(change, sign) for change, sign in ((test.paste, 1), (test.hide, -1)) if change]
    change, sign = max(proving, key=lambda each: (each[0]._proves(each[1], least_effect), each[1] * _changed(each[0])))
    return f"The model relies on it: {_effect(readings, suspect, change, sign)}."


def _effect(readings: Scan, suspect: Suspect, change: Change | None, sign: int) -> str:
    """Both figures are against the control."""
    assert change is not None
    name, count, effect = readings.class_name(suspect.label), len(change.images), change.effect()
    if suspect.kind == BACKGROUND:
        done = (
            f"put behind {count} subjects of other classes" if sign > 0 else f"swapped for another in {count} of them"
        )
    else:
        done = f"added to {count} images of other classes" if sign > 0 else f"hidden in {count} of them"
    moved = f"the probability of “{name}” by {effect.mean:+z.2f} ({effect.low:+z.2f} to {effect.high:+z.2f})"
    flipped = round(sign * _changed(change) * count)
    answers = f"turned {flipped} more answers {'into' if sign > 0 else 'away from'} “{name}” than a control did, and "
    return f"{done}, it {answers * (flipped > 0)}moved {moved}{' beyond a control' * (flipped <= 0)}"


def _exceptions(readings: Scan, suspect: Suspect) -> str:
    """The images that break the pattern are the only evidence there is."""
    breaks = suspect.carried(readings) != (readings.labels == suspect.label)
    right = readings.predicted == readings.labels
    odd, usual = right[readings.held & breaks], right[readings.held & ~breaks]
    if min(len(odd), len(usual)) < LEAST_EXCEPTIONS:
        return "Too few held-out images break the pattern to tell."
    return (
        f"It is right on {odd.sum()} of the {len(odd)} held-out images that break the pattern, and on "
        f"{usual.mean():.0%} of the rest."
    )


def _about_a_source(readings: Scan, source: Source) -> str:
    rivals = [f"“{readings.class_name(label)}”" for label in source.rivals[:3]]
    rivals += [f"{len(source.rivals) - 3} more"] * (len(source.rivals) > 3)
    return (
        f"The images of “{readings.class_name(source.label)}” seem to come from another source than those of "
        f"{listed(rivals)}: plain measurements of the pixels, above all {source.measurements}, tell them apart "
        f"{np.floor(100 * source.accuracy):.0f}% of the time. The model need not look at what they show, so its "
        "accuracy here says little. No repair mends this: collect all the classes from one source."
    )
