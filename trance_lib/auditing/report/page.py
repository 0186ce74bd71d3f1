"""An audit as one offline web page."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...concepts.prototypes import Gallery
from ...images.decoding import from_jpeg
from ...models.photos import THUMBNAIL_SIZE
from ...report.paths import PagePaths
from ...report.rendering import data_uri, render
from ...views.close_ups import CLOSE_UP, tiles
from ..comparison import Comparison
from ..detect.hints import in_words
from ..findings import SOURCE, Finding, FlaggedImage, four_groups
from ..intervene.pixel_tests import RELIED_ON
from ..quality.groups import group_table
from ..repair.repairer import why_not_repairable
from ..result import AuditResult
from ..scan import ScanResult
from ..storage.audit_file import without_file_names
from ..suspects import ATTRIBUTE, BACKGROUND, LOOK, MARK, Suspect, by_priority
from . import coverage, tables
from .figures import CAPTIONS
from .image_lists import image_lists
from .names import named_galleries, suspect_name
from .summary import MAX_FINDINGS_SHOWN, answer

# These limits keep a page of many classes small enough to send.
MAX_OVERVIEW_COLUMNS = 20
MAX_GROUP_ROWS = 300
MAX_COMPARED = 12
MAX_SUSPECTS_WITH_LARGE_TILES = 120
MAX_SUSPECTS_WITH_TILES = 1000
MIN_SAME_MISTAKES = 0.8  # a judgement: two patterns whose wrong images overlap this much are one


class Tiles(NamedTuple):
    """The number and size of the pictures in a row."""

    number: int
    side: int


# These were set by eye.
LARGE_TILES = Tiles(5, 160)
SMALL_TILES = Tiles(3, 88)
COMPARED_TILES = Tiles(3, 120)
NO_TILES = Tiles(0, 0)


class Card(NamedTuple):
    """One suspect on the page. Pictures are data URIs."""

    number: int
    name: str
    row: pd.Series
    suspect: Suspect
    pictures_with: list[str]
    pictures_without: list[str]  # only for a suspect that covers the whole picture
    hints: list[str]


def audit_page(
    result: AuditResult, audit_file: str | os.PathLike[str] | None, comparison: Comparison | None, pictures: bool = True
) -> str:
    """Without `pictures`, the page holds no pixel and no path."""
    scan = result.scan
    pictures = pictures and scan.data.has_pictures
    findings = result.findings()
    cards = _cards(result, findings, pictures)
    mistakes = _distinct_mistakes(result)

    lists = {f"finding-{number}": each.images for number, each in enumerate(findings) if each.images}
    lists |= {f"mistake-{number}": _flagged(images) for number, images in mistakes.items()}
    lists["mistakes"] = _flagged(np.flatnonzero(scan.predicted != scan.labels))
    paths = PagePaths(Path() if audit_file is None else Path(audit_file).parent, result.files)
    data = image_lists(scan, {number: card.suspect for number, card in cards.items()}, lists, paths, pictures)
    data["fingerprint"] = result.fingerprint
    data |= _commands(result, audit_file, paths, pictures)

    images = tables.image_table(scan)
    is_right = images.label == images.predicted
    groups = group_table(scan, result.suspects)
    mistake_tiles = LARGE_TILES if pictures else NO_TILES
    compared_tiles = COMPARED_TILES if pictures else NO_TILES
    compared = comparison.galleries[:MAX_COMPARED] if comparison else []
    return render(
        "audit.html",
        paths,
        Path(__file__).parent,
        model=result.model,
        settings=result.settings,
        has_pictures=pictures,
        answer=answer(result),
        incompleteness=coverage.incompleteness(result),
        what_was_done=coverage.what_was_done(result),
        split=scan.data.split,
        left_out=result.left_out if pictures else without_file_names(result.left_out),
        cannot_repair=why_not_repairable(result),
        findings=[(finding, _finding_pictures(scan, finding) if pictures else []) for finding in findings],
        max_findings_shown=MAX_FINDINGS_SHOWN,
        cards=cards,
        overview_columns=list(cards.values())[:MAX_OVERVIEW_COLUMNS],
        shares=tables.share_table(scan, result.suspects),
        images=images,
        accuracy=is_right[images.held_out].groupby(images.label).agg(["mean", "size"]).to_dict("index"),
        four_groups=[four_groups(scan, suspect) for suspect in result.suspects],
        groups=groups[groups.high.fillna(1).rank(method="first") <= MAX_GROUP_ROWS].reset_index(),
        mistakes=tables.mistake_table(scan, result.mistakes).loc[list(mistakes)],
        mistake_pictures={number: _close_ups(result.mistakes[number].gallery, mistake_tiles) for number in mistakes},
        comparison=comparison,
        compared=[[_close_ups(gallery, compared_tiles) if gallery else [] for gallery in pair] for pair in compared],
        captions=CAPTIONS if pictures else {},
        from_jpeg=from_jpeg,
        data=data,
    )


def _cards(result: AuditResult, findings: list[Finding], pictures: bool) -> dict[int, Card]:
    """By number. The findings' suspects come first, and then any others that the model relies on."""
    table = tables.suspect_table(result.scan, result.suspects, result.settings.least_effect)
    by_priority_and_verdict = sorted(by_priority(result.suspects), key=lambda each: table.verdict[each] != RELIED_ON)
    of_findings = [finding.suspect for finding in findings if finding.suspect is not None]
    order = list(dict.fromkeys(of_findings + by_priority_and_verdict))
    size = LARGE_TILES if len(order) <= MAX_SUSPECTS_WITH_LARGE_TILES else SMALL_TILES
    cards = {}
    for place, (number, gallery) in enumerate(zip(order, named_galleries(result, order))):
        is_pictured = pictures and place < MAX_SUSPECTS_WITH_TILES
        cards[number] = _card(result, number, table.loc[number], gallery, size if is_pictured else NO_TILES)
    return cards


def _card(result: AuditResult, number: int, row: pd.Series, gallery: Gallery, size: Tiles) -> Card:
    scan = result.scan
    suspect = result.suspects[number]
    pictures_with = _close_ups(gallery, size)
    pictures_without = []
    if not scan.detector(suspect.concept).are_local:
        carried = suspect.carried(scan)
        in_class = scan.labels == suspect.label
        if suspect.kind == ATTRIBUTE:
            pictures_with = _clearest_thumbnails(scan, suspect, 1, size)
            pictures_without = _clearest_thumbnails(scan, suspect, -1, size)
        else:  # The most extreme images may be outliers, so random ones are shown on both sides.
            lacking = ~carried & ~in_class if suspect.kind == BACKGROUND else ~carried
            pictures_with = _random_thumbnails(scan, carried & in_class, size) or pictures_with
            pictures_without = _random_thumbnails(scan, lacking, size)
    hints = [] if suspect.kind in (MARK, LOOK) else in_words(suspect.hints)
    if pd.notna(row.part_of):
        hints.append(f"may be a part of suspect {row.part_of}")
    return Card(number, suspect_name(number, gallery), row, suspect, pictures_with, pictures_without, hints)


def _distinct_mistakes(result: AuditResult) -> dict[int, np.ndarray]:
    """The wrong images of each pattern, by its number. Of patterns with the same images, only the surest is kept."""
    kept: dict[int, np.ndarray] = {}
    for number, mistake in sorted(enumerate(result.mistakes), key=lambda each: each[1].p_value):
        images = mistake.wrong_images(result.scan)
        overlaps = [len(np.intersect1d(images, other)) / len(np.union1d(images, other)) for other in kept.values()]
        if len(images) and max(overlaps, default=0) < MIN_SAME_MISTAKES:
            kept[number] = images
    return kept


def _finding_pictures(scan: ScanResult, finding: Finding) -> list[list[str]]:
    """For a finding without a suspect: a row of its images, and perhaps a row to compare them with."""
    if finding.kind == SOURCE:
        in_class = scan.labels == finding.label
        return [_random_thumbnails(scan, among, LARGE_TILES) for among in (in_class, ~in_class)]
    shown: Sequence[FlaggedImage] = finding.images[: LARGE_TILES.number]
    rows = [[each.image for each in shown]]
    if any(each.copy_path or each.copy is not None for each in shown):
        rows.append([each.image if each.copy is None else each.copy for each in shown])
    return [_thumbnails(scan, row, THUMBNAIL_SIZE) for row in rows]


def _commands(
    result: AuditResult, audit_file: str | os.PathLike[str] | None, paths: PagePaths, with_paths: bool
) -> dict[str, Any]:
    """The starts of the commands that the page copies. They run in its folder, which is also the saved audit's."""
    if audit_file is None:
        return {"command": None, "why": None, "file": None}
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    saved = paths.for_command(audit_file)
    repair = ["repair", saved, "--fingerprint", result.fingerprint]
    function = result.model.builder_function
    if not with_paths:
        needed = ["--image-folder", "FOLDER"]
        if result.model.made_from:
            needed += ["--weights", "WEIGHTS"]
        if function:
            needed += ["--model", "FUNCTION"]
        return {"command": join(["trance", *repair, *needed, "--suspects"]), "why": None, "file": saved}
    place, _, name = function.rpartition(":")
    if place.endswith(".py"):
        function = f"{paths.for_command(place)}:{name}"
    model = ["--model", function] if function else []
    program = _program(paths)
    return {
        "command": join([*program, *repair, *model, "--suspects"]),
        "why": join([*program, "why", "--examples", saved, *model]),
        "file": saved,
        "windows": os.name == "nt",
    }


def _program(paths: PagePaths) -> list[str]:
    """A project's own environment, in the page's folder or one above, is named, so it need not be activated."""
    project = paths.nearby(os.path.dirname(sys.prefix))
    is_the_projects = project is not None and set(Path(project).parts) <= {os.pardir}
    if is_the_projects and Path(sys.executable).is_relative_to(sys.prefix):
        return [paths.for_command(sys.executable), "-m", "trance_lib"]
    return ["trance"]


def _flagged(images: np.ndarray) -> tuple[FlaggedImage, ...]:
    return tuple(map(FlaggedImage, images.tolist()))


def _close_ups(gallery: Gallery, size: Tiles) -> list[str]:
    found = tiles(gallery.examples, gallery, CLOSE_UP, size.number)
    return [data_uri(tile, size.side) for tile in found if tile is not None]


def _random_thumbnails(scan: ScanResult, among: np.ndarray, size: Tiles) -> list[str]:
    images = np.random.default_rng(0).permutation(np.flatnonzero(among))[: size.number]
    return _thumbnails(scan, images, min(size.side, THUMBNAIL_SIZE))


def _clearest_thumbnails(scan: ScanResult, suspect: Suspect, sign: int, size: Tiles) -> list[str]:
    """The images that have most of it, or least. Its class and the others alternate, so the class is not what shows."""
    order = np.argsort(-sign * scan.strengths[:, suspect.concept], kind="stable")
    order = order[suspect.carried(scan)[order] == (sign > 0)]
    in_class = scan.labels[order] == suspect.label
    places = np.where(in_class, in_class.cumsum(), (~in_class).cumsum() + 0.5)
    return _thumbnails(scan, order[np.argsort(places)][: size.number], min(size.side, THUMBNAIL_SIZE))


def _thumbnails(scan: ScanResult, images: Iterable[int], side: int) -> list[str]:
    return [data_uri(scan.thumbnail(image), side) for image in images]
