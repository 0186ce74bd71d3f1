"""Two models on the same images: which concepts they share, and what only one of them relies on."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from ..concepts.prototypes import Gallery
from ..utils.torch_state import plain_torch
from .data.labelled import Labelled
from .detect.galleries import gallery_of
from .detect.statistics import unit_columns, within_classes
from .intervene.pixel_tests import NOT_RELIED_ON, NOT_TESTED, RELIED_ON
from .intervene.proof import run_pixel_test
from .result import AuditResult, AuditSettings
from .scan import ScanResult
from .suspects import Suspect, ranks_in_class, suspect_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# These three are judgements.
MIN_CORRELATION = 0.6  # within classes, for two concepts to match
CORRELATION_TOLERANCE = 0.1  # A suspect this close to the best match is preferred to a concept that is no suspect.
N_LEADING = 3  # suspects of each class are compared, besides all that are relied on
NO_MATCH = "no such concept"
OTHER_IMAGES = "Two audits are compared image by image: fit both on the same images, with the same labels."
COLUMNS = ["class", "first", "second", "correlation", "verdict_first", "verdict_second", "only"]


class _Half(NamedTuple):
    """What one audit has of a concept that is compared."""

    number: int | None  # None if the concept is not among its suspects
    verdict: str
    gallery: Gallery | None


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Two audits of the same images.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each concept: its suspect number and verdict in both audits, and `only`, the one model that relies
        on it where the other was shown not to.

    Examples
    --------
    >>> comparison = audit.compare(audit)
    >>> comparison.table["first"].equals(comparison.table["second"])
    True
    """

    table: pd.DataFrame
    galleries: list[tuple[Gallery | None, Gallery | None]]  # for each row

    def plot(self, top: int = 6) -> "Figure":
        """Draw each model's close-ups side by side.

        Parameters
        ----------
        top : int
            Rows of `table`.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> audit.compare(audit).plot(top=1).savefig("both.png")
        """
        from .report.figures import side_by_side

        return side_by_side(self.table[:top], self.galleries[:top])

    def __repr__(self) -> str:
        n_first = (self.table["only"] == "first").sum()
        n_second = (self.table["only"] == "second").sum()
        relied_on = f"only the first relies on {n_first}, only the second on {n_second}"
        return f"Comparison({len(self.table)} concepts; {relied_on})"


@plain_torch()
def compare(first: AuditResult, second: AuditResult) -> Comparison:
    """Concepts are matched by their strengths within classes. If one is relied on, its match is tested too."""
    _require_same_images(first.scan, second.scan)
    settings = first.settings
    audits = first, second
    units = [unit_columns(within_classes(audit.scan.strengths, first.scan.labels)) for audit in audits]
    matched = set[tuple[int, int, int]]()  # the audit, class and concept of each match so far
    rows = []
    galleries = []
    for here, there in (0, 1), (1, 0):
        scan = audits[here].scan
        for suspect in _leading(audits[here].suspects, settings.least_effect):
            if (here, suspect.label, suspect.concept) in matched:
                continue
            correlations = units[here][:, suspect.concept] @ units[there]
            label_there = int(audits[there].scan.labels[np.argmax(scan.labels == suspect.label)])
            taken = {concept for audit, label, concept in matched if (audit, label) == (there, label_there)}
            match = _match(audits[there], label_there, correlations, taken)
            if match:
                matched.add((there, label_there, match.concept))
            halves = {here: _half(audits[here], suspect, settings, must_test=False)}
            halves[there] = _half(audits[there], match, settings, must_test=halves[here].verdict == RELIED_ON)
            correlation = correlations[match.concept] if match else correlations.max()
            rows.append(_row(scan.class_name(suspect.label), halves[0], halves[1], float(correlation)))
            galleries.append((halves[0].gallery, halves[1].gallery))

    table = pd.DataFrame(rows, columns=COLUMNS).astype({"first": "Int64", "second": "Int64"})
    n_relying = (table.verdict_first == RELIED_ON).astype(int) + (table.verdict_second == RELIED_ON)
    order = np.lexsort((n_relying != 2, n_relying != 1, table["only"] == ""))
    return Comparison(table.iloc[order].reset_index(drop=True), [galleries[i] for i in order])


def require_comparable(earlier: ScanResult, given: Labelled) -> None:
    """Refuse other images before a fit. Files that cannot be read are allowed, since the fit will leave them out."""
    names = [source.path.name if source.path else "" for source in given.images.sources]
    current = given.digests.tolist() if earlier.data.digests else names
    saved = earlier.data.digests or [earlier.data.name(image) for image in range(len(earlier.labels))]
    is_known = np.isin(current, saved)
    label_pairs = set(zip(earlier.labels.tolist(), given.labels[is_known].tolist()))
    if np.array(current)[is_known].tolist() != saved or len(label_pairs) != len(earlier.classes):
        raise ValueError(OTHER_IMAGES)
    for image in np.flatnonzero(~is_known).tolist():
        try:
            given.images[image]
        except (OSError, ValueError):
            continue
        raise ValueError(f"{names[image]} is not in the earlier audit. {OTHER_IMAGES}")


def _require_same_images(first: ScanResult, second: ScanResult) -> None:
    names = [first.data.name(image) for image in range(len(first.labels))]
    other_names = [second.data.name(image) for image in range(len(second.labels))]
    have_digests = bool(first.data.digests and second.data.digests)
    could_be_same = len(names) == len(other_names) if have_digests else names == other_names
    label_pairs = set(zip(first.labels.tolist(), second.labels.tolist()))
    if not could_be_same or not len(label_pairs) == len(first.classes) == len(second.classes):
        raise ValueError(OTHER_IMAGES)
    for name, digest, other_digest in zip(names, first.data.digests, second.data.digests):
        if digest != other_digest:
            raise ValueError(
                f"{name} is another picture in the one audit than in the other: fit both on the same images."
            )


def _leading(suspects: list[Suspect], least_effect: float) -> list[Suspect]:
    ranked = zip(suspects, ranks_in_class(suspects))
    return [each for each, rank in ranked if rank <= N_LEADING or (each.test and each.test.proof(least_effect))]


def _match(audit: AuditResult, label: int, correlations: np.ndarray, taken: set[int]) -> Suspect | None:
    """Among suspects that match equally well, one whose concept is not `taken` by an earlier match comes first."""
    if correlations.max() < MIN_CORRELATION:
        return None
    good_enough = max(correlations.max() - CORRELATION_TOLERANCE, MIN_CORRELATION)
    candidates = [each for each in audit.suspects if each.label == label and correlations[each.concept] >= good_enough]
    best = max(
        candidates, key=lambda each: (correlations[each.concept].round(4), each.concept not in taken), default=None
    )
    return best or suspect_of(audit.scan, label, int(correlations.argmax()))


def _half(audit: AuditResult, suspect: Suspect | None, settings: AuditSettings, must_test: bool) -> _Half:
    if suspect is None:
        return _Half(None, NO_MATCH, None)
    test = suspect.test
    if test is None and must_test:
        with suppress(OSError):  # Its weights or its images may have gone.
            test = run_pixel_test(audit.scan, audit.reader, suspect, settings.seed, settings.least_effect)
    number = audit.suspects.index(suspect) if suspect in audit.suspects else None
    verdict = test.verdict(settings.least_effect) if test else NOT_TESTED
    return _Half(number, verdict, gallery_of(audit.scan, audit.reader, suspect.concept))


def _row(class_name: str, first: _Half, second: _Half, correlation: float) -> list[object]:
    verdicts = first.verdict, second.verdict
    only = {(RELIED_ON, NOT_RELIED_ON): "first", (NOT_RELIED_ON, RELIED_ON): "second"}.get(verdicts, "")
    return [class_name, first.number, second.number, correlation, *verdicts, only]
