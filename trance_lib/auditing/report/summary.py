"""An audit's answer in a few sentences, for the top of its page and for the terminal."""

from ...utils.messages import counted
from ..findings import UNTESTED
from ..intervene.pixel_tests import NOT_RELIED_ON, RELIED_ON
from ..quality.groups import group_table, weakest_as_text
from ..result import AuditResult
from ..suspects import LOOK, MARK
from . import coverage

MAX_FINDINGS_SHOWN = 6  # The page folds the rest away, and the terminal only counts them.


def answer(result: AuditResult) -> list[str]:
    """What the model does, and how sure that is. The first sentence is the most important."""
    findings = result.findings()
    verdicts = []
    n_associated = 0
    for number in dict.fromkeys(finding.suspect for finding in findings if finding.suspect is not None):
        suspect = result.suspects[number]
        verdict = (suspect.test or UNTESTED).verdict(result.settings.least_effect)
        if verdict == RELIED_ON or suspect.kind in (MARK, LOOK):
            verdicts.append(verdict)
        elif suspect.is_confirmed:
            n_associated += 1
    n_proved = verdicts.count(RELIED_ON)
    n_ignored = verdicts.count(NOT_RELIED_ON)
    n_open = len(verdicts) - n_proved - n_ignored
    n_sources = sum(source.is_clear for source in result.sources)
    n_other = len(findings) - len(verdicts) - n_associated - n_sources

    sentences = []
    if n_sources:
        sentences.append("The classes seem to come from different sources, so the model's accuracy says little.")
    if n_proved:
        sentences.append(f"The model relies on {counted(n_proved, 'shortcut')}, as edits of held-out images proved.")
    if n_associated:
        things = counted(n_associated, "attribute")
        sentences.append(f"The model's mistakes follow {things} of the images. That is an association, and no proof.")
    if n_open:
        sentences.append(f"The images have {counted(n_open, 'shortcut')} on which the model may or may not rely.")
    if n_ignored:
        sentences.append(f"The images have {counted(n_ignored, 'shortcut')} that this model was shown to ignore.")
    if not sentences:
        sentences.append(coverage.no_shortcut_found(result))
    if n_other:
        sentences.append(f"The audit also has {counted(n_other, 'finding')} about the data or the model's mistakes.")
    scan = result.scan
    is_right = (scan.predicted == scan.labels)[scan.held]
    return [*sentences, f"The model is right on {is_right.sum()} of {counted(len(is_right), 'held-out image')}."]


def terminal_report(result: AuditResult) -> str:
    findings = result.findings()
    lines = [coverage.incompleteness(result), result.scan.data.split]
    for number, finding in enumerate(findings[:MAX_FINDINGS_SHOWN], 1):
        suspect = "" if finding.suspect is None else f" (Suspect {finding.suspect}.)"
        lines.append(f"{number}. {finding.text}{suspect}")
    if len(findings) > MAX_FINDINGS_SHOWN:
        lines.append(f"The page has {len(findings) - MAX_FINDINGS_SHOWN} more.")
    lines.append(weakest_as_text(group_table(result.scan, result.suspects), ["accuracy"]))
    if not result.shortcut_findings() and all(finding.suspect is None for finding in findings):
        lines.append(coverage.no_shortcut_found(result))
    lines.append(coverage.what_was_done(result))
    return "\n".join(filter(None, lines))
