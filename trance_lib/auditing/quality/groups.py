"""Groups that the user knows, such as hospitals or cameras: what they give away, and where the model fails."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from ...images import ImageSet
from ...utils.messages import listed
from ..data.audited_images import AuditedImages
from ..data.labelled import first_few
from ..detect.columns import MISSING, ColumnDetector
from ..detect.scanning import add_measured_concepts
from ..detect.sources import MIN_FOR_SOURCE_TEST, discrimination_accuracy
from ..findings import ASSOCIATED_SEVERITY, Finding, FlaggedImage, association_evidence
from ..intervene.real_groups import MIN_GROUP_SIZE, wilson
from ..scan import ScanResult
from ..suspects import ATTRIBUTE, COLUMN, FALSE_DISCOVERY_RATE, MIN_ACCURACY_LOSS, PART, Suspect, suspect_of

# Memory and time set these limits.
MAX_COLUMNS = 20
MAX_GROUPS = 2000

# The rest are judgements.
# A column gives a class away if its Youden index, and the lower limit of that, reach these.
MIN_YOUDEN_INDEX = 0.5
MIN_YOUDEN_LOWER_LIMIT = 0.25

MIN_FURTHER_GAP = 0.1  # by which one class must be worse than its whole group, to be reported instead
MIN_CELL_SIZE = 3  # held-out images of one group and class
MAX_FAILURES = 5  # of one column

MIN_PREVALENCE_GAP = 0.4  # of a suspect, between a group and the other images
MIN_Z = 3.3  # p = 0.001


def groups_in(images: ImageSet, columns: Sequence[str]) -> dict[str, list[str]]:
    """Each image's group, by column."""
    if len(columns) > MAX_COLUMNS:
        raise ValueError(f"There are {len(columns)} columns of groups, past the limit of {MAX_COLUMNS}: choose some.")
    groups = {str(name): [cell or MISSING for cell in images.column(str(name))] for name in columns}
    for name, cells in groups.items():
        if (count := len(set(cells))) > MAX_GROUPS:
            raise ValueError(f"The column {name!r} has {count:,} groups, past the limit of {MAX_GROUPS:,}: join some.")
    return groups


def accuracy_by_group(data: AuditedImages, judged: np.ndarray, **predictions: np.ndarray) -> pd.DataFrame:
    """A row for each column, group and class, and an accuracy on the `judged` images for each of `predictions`."""
    class_names = np.array([data.class_name(label) for label in range(len(data.class_names))], object)
    rows = pd.DataFrame({"class": class_names[data.labels], "images": 1, "held_out": judged})
    for name, predicted in predictions.items():
        rows[name] = judged & (predicted == data.labels)
    stacked = [rows.assign(column=name, group=cells) for name, cells in data.groups.items()]
    table = pd.concat(stacked or [rows.assign(column="", group="")[:0]]).groupby(["column", "group", "class"]).sum()
    n_judged = table.held_out.where(table.held_out > 0)
    for name in predictions:
        if len(predictions) == 1:
            table["low"], table["high"] = wilson(table[name].to_numpy(), n_judged.to_numpy())
        table[name] = table[name] / n_judged
    return table


def weakest_as_text(table: pd.DataFrame, accuracies: list[str], max_rows: int = 12) -> str:
    """The weakest rows of `accuracy_by_group`. Empty if there are no groups."""
    if not len(table):
        return ""
    measured = table[table.held_out > 0]
    ranks = measured[accuracies].min(axis=1).rank(method="first")
    shown = measured.loc[ranks <= max_rows, ["held_out", *accuracies]].rename(columns={"held_out": "held out"})
    title = "Your groups"
    if len(shown) < len(measured):
        title += f", the {len(shown)} weakest of {len(measured)}"
    return f"{title}:\n{shown.to_string(float_format='{:.0%}'.format)}"


class _Column(NamedTuple):
    name: str
    groups: np.ndarray  # their names
    group: np.ndarray  # for each image, a position among `groups`
    label: np.ndarray  # for each image, a position among the audit's classes

    def counts(self, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """groups x classes. They are floats, since a product of several counts can overflow an integer."""
        n_classes = self.label.max() + 1
        cells = (self.group * n_classes + self.label)[among]
        return np.bincount(cells, minlength=len(self.groups) * n_classes).reshape(-1, n_classes).astype(float)

    def flagged(self, chosen: np.ndarray) -> tuple[FlaggedImage, ...]:
        notes = [f"{self.name}: {group}" for group in self.groups]
        return tuple(FlaggedImage(image, notes[self.group[image]]) for image in np.flatnonzero(chosen).tolist())


def _columns(scan: ScanResult) -> Iterator[_Column]:
    label = np.searchsorted(scan.classes, scan.labels)
    for name, cells in scan.data.groups.items():
        yield _Column(name, *np.unique(cells, return_inverse=True), label)


def group_table(scan: ScanResult, suspects: list[Suspect]) -> pd.DataFrame:
    """`accuracy_by_group`, with how strongly each column predicts each class, and the suspects of each group."""
    table = accuracy_by_group(scan.data, scan.held, accuracy=scan.predicted)
    indices = {}
    group_suspects = {}
    for column in _columns(scan):
        indices[column.name] = dict(zip(map(scan.class_name, scan.classes), _youden_indices(column)[0]))
        group_suspects[column.name] = dict(zip(column.groups, _suspects_by_group(scan, column, suspects)))
    table["predicts"] = [indices[name][class_name] for name, _, class_name in table.index]
    table["suspects"] = [group_suspects[name][group] for name, group, _ in table.index]
    return table


def column_suspects(scan: ScanResult) -> list[Suspect]:
    """Add to the scan, for each column: the groups that go with a class, and each group that the model fails on."""
    suspects: list[Suspect] = []
    for column in _columns(scan):
        best, groups = _leading_groups(scan, column)
        wanted = [(column.name, best, groups)] if groups else []
        for group, _, classes in _failures(scan, column):
            commonest = classes[column.counts()[group, classes].argmax()]
            wanted.append((f"{column.name}: {column.groups[group]}", commonest, [group]))
        for name, position, groups in wanted:
            if _suspect_about(scan, suspects, column, groups) is None:
                detector = ColumnDetector.of(column.name, column.groups[groups].tolist())
                values = np.isin(column.group, groups)[:, None]
                (concept,) = add_measured_concepts(scan, detector, [(np.arange(len(values)), values)])
                suspect = suspect_of(scan, scan.classes[position], concept)
                about = first_few([f"“{group}”" for group in detector.groups], 3)
                suspects.append(replace(suspect, kind=COLUMN, threshold=0.5, name=name, about=about))
    return suspects


def group_findings(scan: ScanResult, suspects: list[Suspect]) -> Iterator[Finding]:
    """A column that goes with a class, and the groups that the model fails on. The same groups are told once."""
    for column in _columns(scan):
        giveaway = _giveaway(scan, column, suspects)
        if giveaway:
            yield giveaway
        for group, gap, classes in _failures(scan, column):
            number = _suspect_about(scan, suspects, column, [group])
            if number is None or not giveaway or number != giveaway.suspect:
                yield _failure(scan, column, group, gap, classes)._replace(suspect=number)


def _suspect_about(scan: ScanResult, suspects: list[Suspect], column: _Column, groups: list[int]) -> int | None:
    """The number of the suspect that sets these groups apart from the column's others."""
    names = set(column.groups[groups])
    for number, suspect in enumerate(suspects):
        detector = scan.detector(suspect.concept)
        is_of_column = isinstance(detector, ColumnDetector) and detector.column == column.name
        if is_of_column and set(cast(ColumnDetector, detector).groups) in (names, set(column.groups) - names):
            return number
    return None


def _leading_groups(scan: ScanResult, column: _Column) -> tuple[int, list[int]]:
    """The position of the class that the column predicts best, and the groups in which that class is more common."""
    best = int(_youden_indices(column)[0].round(2).argmax())
    counts = column.counts(scan.searched)
    others = counts.sum(1) - counts[:, best]
    leads = counts[:, best] / counts[:, best].sum() - others / others.sum()
    return best, [group for group in np.argsort(-leads, kind="stable").tolist() if leads[group] > 0]


def _youden_indices(column: _Column) -> tuple[np.ndarray, np.ndarray]:
    """For each class: Youden's index of guessing it from the group, with each image left out; and a lower limit."""
    own = column.counts()
    rest = own.sum(1, keepdims=True) - own
    n_own = own.sum(0)
    n_rest = rest.sum(0)
    hits = (own * ((own - 1) / (n_own - 1) > rest / n_rest)).sum(0)
    alarms = (rest * (own / n_own > (rest - 1) / (n_rest - 1))).sum(0)
    return (hits / n_own - alarms / n_rest).clip(min=0), wilson(hits, n_own)[0] - wilson(alarms, n_rest)[1]


def _suspects_by_group(scan: ScanResult, column: _Column, suspects: list[Suspect]) -> list[list[int]]:
    """For each group, the suspects that its images carry far more often than the other images of their class.

    A group that is a whole class has no such images. Its shortcuts count if they are rare in the other groups.
    """
    counts = column.counts()
    sizes = counts.sum(1)
    n_comparable = (counts * (1 - counts / counts.sum(0))).sum(1)
    found: list[list[int]] = [[] for _ in column.groups]
    for number, suspect in enumerate(suspects):
        if suspect.kind == COLUMN:
            continue
        carried = suspect.carried(scan)
        residuals = carried - (np.bincount(column.label, carried) / counts.sum(0))[column.label]
        gaps = np.bincount(column.group, residuals) / np.maximum(n_comparable, MIN_GROUP_SIZE)
        within_classes = (gaps >= MIN_PREVALENCE_GAP) & (gaps * np.sqrt(n_comparable) > MIN_Z * residuals.std())

        n_carriers = np.bincount(column.group, carried)
        share_elsewhere = (carried.sum() - n_carriers) / np.maximum(len(carried) - sizes, 1)
        is_shortcut = suspect.kind not in (PART, ATTRIBUTE)
        across_classes = (wilson(n_carriers, sizes)[0] - share_elsewhere >= MIN_PREVALENCE_GAP) & is_shortcut
        for group in np.flatnonzero(np.where(n_comparable >= MIN_GROUP_SIZE, within_classes, across_classes)):
            found[group].append(number)
    return found


def _giveaway(scan: ScanResult, column: _Column, suspects: list[Suspect]) -> Finding | None:
    """If the column predicts a class well, or less well but the model depends on it."""
    best, groups = _leading_groups(scan, column)
    number = _suspect_about(scan, suspects, column, groups)
    suspect = None if number is None else suspects[number]
    indices, lower_limits = _youden_indices(column)
    gives_away = indices[best] >= MIN_YOUDEN_INDEX and lower_limits[best] >= MIN_YOUDEN_LOWER_LIMIT
    if not gives_away and not (suspect and suspect.is_confirmed):
        return None
    label = scan.classes[best]
    in_class = column.label == best
    in_groups = np.isin(column.group, groups)
    names = first_few([f"“{column.groups[group]}”" for group in groups], 3)
    description = (
        f"The column “{column.name}” {'gives the label away' if gives_away else 'goes with the label'}. "
        f"{in_groups[in_class].mean():.0%} of the images of “{scan.class_name(label)}” are of {names}, and "
        f"{in_groups[~in_class].mean():.0%} of the others."
    )
    evidence = [association_evidence(scan, suspect) if suspect else "", _how_visible(scan, in_groups)]
    group_suspects = _suspects_by_group(scan, column, suspects)
    if numbers := sorted({each for group in groups for each in group_suspects[group]})[:4]:
        noun = "Suspects" if len(numbers) > 1 else "Suspect"
        evidence.append(f"{noun} {listed(list(map(str, numbers)))} may show how a model can recognise it.")
    severity = ASSOCIATED_SEVERITY + (suspect.importance(scan) if suspect else 0)
    advice = "Collect every class in every group. Until then, a repair can balance the groups that you have."
    images = column.flagged(in_groups & in_class)
    return Finding(COLUMN, label, number, description, severity, images, " ".join(filter(None, evidence)), advice)


def _how_visible(scan: ScanResult, in_groups: np.ndarray) -> str:
    """Whether the groups are a source of their own. That is measured within one class, so the class cannot show."""
    sides = [(in_groups & (scan.labels == label), ~in_groups & (scan.labels == label)) for label in scan.classes]
    inside, outside = max(sides, key=lambda pair: min(map(np.sum, pair)))
    if min(inside.sum(), outside.sum()) < MIN_FOR_SOURCE_TEST or not scan.measurements.size:
        return ""
    accuracy = discrimination_accuracy(scan.measurements[inside], scan.measurements[outside])
    return f"Within one class, the pixels' statistics tell these groups from the rest {accuracy:.0%} of the time."


def _failures(scan: ScanResult, column: _Column) -> list[tuple[int, float, np.ndarray]]:
    """The groups whose held-out accuracy is lower than elsewhere: by how much, and in which classes."""
    is_right = scan.predicted == scan.labels
    total = column.counts(scan.held)
    right = column.counts(scan.held & is_right)
    accuracy_elsewhere = (right.sum(0) - right) / np.maximum(total.sum(0) - total, 1)
    shortfall = total * accuracy_elsewhere - right

    worst: dict[int, tuple[float, np.ndarray]] = {}
    for group, classes in _significant_shortfalls(right, total):
        gap = shortfall[group, classes].sum() / total[group, classes].sum()
        if gap >= (worst[group][0] + MIN_FURTHER_GAP if group in worst else MIN_ACCURACY_LOSS):
            worst[group] = gap, classes
    return [(group, *worst[group]) for group in sorted(worst, key=lambda group: -worst[group][0])[:MAX_FAILURES]]


def _failure(scan: ScanResult, column: _Column, group: int, gap: float, classes: np.ndarray) -> Finding:
    members = (column.group == group) & np.isin(column.label, classes)
    is_right = scan.predicted == scan.labels
    n_right = (members & scan.held & is_right).sum()
    n_images = (members & scan.held).sum()
    low, high = wilson(n_right, n_images)
    label = scan.classes[classes[0]] if len(classes) == 1 else None
    of_class = "" if label is None else f" of “{scan.class_name(label)}”"
    description = f"The model fails on images{of_class} whose “{column.name}” is “{column.groups[group]}”."
    evidence = (
        f"It is right on {n_right} of the {n_images} that are held out ({low:.0%} to {high:.0%}), and on "
        f"{n_right / n_images + gap:.0%} of such images in the other groups."
    )
    advice = "Look at its wrong images, and add more images of this group to the training set."
    images = column.flagged(members & ~is_right)
    return Finding(COLUMN, label, None, description, ASSOCIATED_SEVERITY + gap, images, evidence, advice)


def _significant_shortfalls(right: np.ndarray, total: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Groups with their classes: first all together, by Mantel and Haenszel's test, then each by Fisher's."""
    from scipy.stats import false_discovery_control, hypergeom, norm

    n = total.sum(0)
    n_right = right.sum(0)
    is_comparable = (total > 0) & (total < n)
    variances = (total * (n - total) * n_right * (n - n_right) / np.maximum(n**2 * (n - 1), 1)).sum(1)
    excesses = (right - total * n_right / np.maximum(n, 1)).sum(1)
    whole_groups = np.flatnonzero(variances)
    of_groups = norm.cdf((excesses[whole_groups] + 0.5) / np.sqrt(variances[whole_groups]))

    groups, classes = np.nonzero(is_comparable & (total >= MIN_CELL_SIZE))
    of_cells = hypergeom.cdf(right[groups, classes], n[classes], n_right[classes], total[groups, classes])

    adjusted = false_discovery_control(np.concatenate([of_groups, of_cells]).clip(0, 1))
    group_is_low, cell_is_low = np.split(adjusted < FALSE_DISCOVERY_RATE, [len(whole_groups)])
    for group in whole_groups[group_is_low]:
        yield group, np.flatnonzero(is_comparable[group])
    yield from zip(groups[cell_is_low], classes[cell_is_low, None])
