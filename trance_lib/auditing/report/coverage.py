"""What an audit searched and tested, and what it did not."""

import math
from collections import Counter

import numpy as np

from ...utils.messages import listed
from ..data.labelled import MAX_NAMES_SHOWN, MIN_CLASS_SIZE, Labelled, first_few
from ..detect import looks, mark_search, sources
from ..detect.confirmation import may_belong_to_class
from ..detect.shortcuts import MIN_BACKGROUND_INPUT_SIDE, TOO_FEW_MISTAKES, is_too_small_for_backgrounds
from ..intervene.budget import budget_for_all
from ..quality.mislabelled import can_judge_labels
from ..quality.plausibility import doubt_about_accuracy
from ..result import AuditResult
from ..scan import ScanResult
from ..suspects import BACKGROUND, MIN_PREVALENCE_GAP, Suspect

EARLIER_RELEASE = "an earlier release made this audit."
MAX_LOST_SHARE = MIN_PREVALENCE_GAP  # of a class. The rarest shortcut that is sought could lie in so many lost images.


def gaps(result: AuditResult) -> list[str]:
    """A sentence for everything that could not be searched or tested."""
    sentences = gaps_for_checks(result) + _search_gaps(result.scan, result.suspects)
    if result.why_no_attributes not in ("", TOO_FEW_MISTAKES, EARLIER_RELEASE):
        sentences.append(_attribute_search(result))
    return sentences


def gaps_for_checks(result: AuditResult) -> list[str]:
    """The gaps in which a shortcut of any kind could hide. A background becomes a finding only through its test."""
    n_untested = sum(suspect.test is None and suspect.kind == BACKGROUND for suspect in result.suspects)
    if not n_untested:
        return list(result.class_gaps)
    return [*result.class_gaps, f"The budget left {n_untested} of the backgrounds untested: audit again without one."]


def incompleteness(result: AuditResult) -> str:
    """What every page and report says first. It is empty if there are no gaps."""
    sentences = gaps(result)
    return " ".join(["This audit is incomplete.", *sentences]) if sentences else ""


def no_shortcut_found(result: AuditResult) -> str:
    return "The searches that ran found no shortcut." if gaps(result) else "No shortcut was found."


def what_was_done(result: AuditResult) -> str:
    """What every page and report says last."""
    sentences = [
        _what_was_searched(result.scan, result.suspects, bool(result.class_gaps)),
        _attribute_search(result),
        *(_source_grade(result.scan, source) for source in result.sources if not source.is_clear),
        _how_much_was_tested(result.suspects),
        "A mark may have been missed if it is rare or faint, or lies on a backdrop that only its class has.",
        "Among classes that look alike, a wrong label may go unnoticed.",
    ]
    return " ".join(filter(None, sentences))


def class_gaps(given: Labelled, scan: ScanResult) -> list[str]:
    """A sentence for each way in which classes, or much of one, were left out."""
    sentences = [given.unmatched] if given.unmatched else []
    offered = Counter(given.offered_labels.tolist())
    lost = Counter(given.offered_labels[~np.isin(given.offered_digests, scan.data.digests)].tolist())
    audited = set(scan.classes)
    if dropped := sorted(set(offered) - audited):
        sentences.append(
            f"There are too few images of {_names(scan, dropped)}: a class needs {MIN_CLASS_SIZE} that differ "
            "and can be read, and half of those may not be held out."
        )
    damaged = [label for label in sorted(audited) if lost[label] >= MAX_LOST_SHARE * offered[label]]
    if damaged:
        counts = [f"{lost[each]} of the {offered[each]} images of “{scan.class_name(each)}”" for each in damaged]
        sentences.append(f"{first_few(counts, MAX_NAMES_SHOWN)} could not be read: mend or remove them.")
    return sentences


def _search_gaps(scan: ScanResult, suspects: list[Suspect]) -> list[str]:
    """A sentence for each search or test that the images or the model did not allow."""
    if not scan.measurements.size:
        return ["An earlier release made it, which sought no looks, sources or backgrounds: audit again."]
    n_outcomes = len(scan.data.class_names)
    sentences = [doubt_about_accuracy(scan.labels, scan.predicted, n_outcomes)]
    for search, skipped in _classes_too_small(scan).items():
        if skipped:
            sentences.append(f"{search.capitalize()} were not sought in {_names(scan, skipped)}, for lack of images.")
    if never_held := sorted(set(scan.classes) - set(scan.labels[scan.held].tolist())):
        sentences.append(f"No image of {_names(scan, never_held)} is held out, so tests lack them: hold some out.")
    if is_too_small_for_backgrounds(scan):
        sentences.append(
            f"Backgrounds were not sought, since the model's input is under {MIN_BACKGROUND_INPUT_SIDE} px."
        )
    failed_tests = {each.label: each.test for each in _untested_backgrounds(suspects) if each.test}
    if failed_tests:
        reason = next(iter(failed_tests.values())).note
        sentences.append(f"The background of {_names(scan, list(failed_tests))} could not be tested. {reason}")
    if not can_judge_labels(len(scan.labels), len(scan.classes)):
        sentences.append("Wrong labels were not sought among so many images and classes: audit a sample for those.")
    return list(filter(None, sentences))


def _what_was_searched(scan: ScanResult, suspects: list[Suspect], lacks_classes: bool) -> str:
    """The searches that ran in full. `lacks_classes` says that `class_gaps` has some."""
    if not scan.measurements.size:
        return ""
    searches = [search for search, skipped in _classes_too_small(scan).items() if not skipped]
    if not is_too_small_for_backgrounds(scan) and not _untested_backgrounds(suspects):
        searches.append("backgrounds")
    if not searches:
        return ""
    where = "every class"
    if lacks_classes:
        where = f"the {len(scan.labels)} images of {len(scan.classes)} classes that could be used"
    return f"{listed(searches).capitalize()} were sought in {where}."


def _attribute_search(result: AuditResult) -> str:
    if result.why_no_attributes:
        return f"Attributes of whole pictures were not sought: {result.why_no_attributes}"
    sentence = "Attributes of whole pictures were sought, but show only if some held-out images break their pattern."
    numbers = [str(number) for number, each in enumerate(result.suspects) if may_belong_to_class(result.scan, each)]
    if not numbers:
        return sentence
    return (
        f"{sentence} The model's mistakes also follow some that vary gradually, or that only one class has. "
        f"Those may be real parts of a class, or shortcuts. Look at these suspects: {', '.join(numbers)}."
    )


def _source_grade(scan: ScanResult, source: sources.SourceDifference) -> str:
    return (
        f"Plain measurements of the pixels tell {_names(scan, [source.label, *source.rivals])} apart "
        f"{source.accuracy:.0%} of the time, where guessing gets 50%: their subjects may differ, or their sources."
    )


def _how_much_was_tested(suspects: list[Suspect]) -> str:
    """And what would test the rest."""
    n_waiting = sum(each.test is None for each in suspects)
    n_tested = sum(bool(each.test and each.test.was_run) for each in suspects)
    n_untestable = len(suspects) - n_waiting - n_tested
    sentences = [f"{n_tested} of the {len(suspects)} suspects had a test on pixels."]
    if n_untestable:
        sentences.append(f"{n_untestable} cannot have one.")
    if n_waiting:
        sentences.append(f"For the other {n_waiting}, audit again with --budget {budget_for_all(suspects)}.")
    return " ".join(sentences)


def _classes_too_small(scan: ScanResult) -> dict[str, list[int]]:
    """For each search, the classes in which it could find nothing even if every image had it."""
    sizes = Counter(scan.labels.tolist())
    n_searched = Counter(scan.labels[scan.searched].tolist())
    n_for_sources = sum(size >= sources.MIN_FOR_SOURCE_TEST for size in sizes.values())
    skipped: dict[str, list[int]] = {"marks": [], "looks": [], "sources": []}
    for label in scan.classes:
        own = min(n_searched[label], looks.MAX_COMPARED)
        others = min(n_searched.total() - n_searched[label], looks.MAX_COMPARED)
        if min(own, others) < mark_search.MIN_CARRIERS:
            skipped["marks"].append(label)
        if min(own, others) < looks.MIN_CARRIERS or math.comb(own + others, own) < 1 / looks.MAX_P_VALUE:
            skipped["looks"].append(label)
        if sizes[label] < sources.MIN_FOR_SOURCE_TEST or n_for_sources < 2:
            skipped["sources"].append(label)
    return skipped


def _untested_backgrounds(suspects: list[Suspect]) -> list[Suspect]:
    backgrounds = [each for each in suspects if each.kind == BACKGROUND]
    return [each for each in backgrounds if not (each.test and each.test.was_run)]


def _names(scan: ScanResult, labels: list[int]) -> str:
    return first_few([f"“{scan.class_name(label)}”" for label in labels], MAX_NAMES_SHOWN)
