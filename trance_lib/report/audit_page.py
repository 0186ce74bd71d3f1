"""An audit as one page."""

from __future__ import annotations

import base64
import os
import shlex
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ..auditing._findings import Finding
from ..auditing._scan import Scan as Scan
from ..auditing.hints import in_words
from ..auditing.mistakes import doubt_about_names
from ..auditing.pixel_tests import RELIED_ON
from ..auditing.repair import why_not_repairable
from ..auditing.suspects import BACKGROUND, LOOK, MARK, Suspect
from ..auditing.tables import image_table
from ..concepts.prototypes import Gallery
from ..images.decoding import unpacked
from ..views.audits import EDITS, suspect_name
from ..views.close_ups import CLOSE_UP, tiles
from .rendering import data_uri, render

if TYPE_CHECKING:
    from ..audit import Audit
    from ..auditing.comparison import Comparison

MOST_ATTENTION, MOST_COLUMNS = 6, 20
MOST_THUMBNAILS = 2000
ROOMY = 120  # up to so many suspects, each has five large close-ups
SELDOM_RIGHT = 0.7


class Card(NamedTuple):
    """One suspect on the page."""

    number: int
    name: str
    row: pd.Series
    suspect: Suspect
    tiles: list[str]
    lacking: list[str]  # for a look of the whole picture: images of its class that have least of it
    hints: list[str]
    attention: str  # its finding; empty if it is none


def audit_page(
    audit: Audit, leading: list[Suspect], audit_file: str | os.PathLike[str] | None, comparison: Comparison | None
) -> str:
    """`leading` is the suspects in the order in which they deserve a look."""
    readings, table, suspects = audit.readings, audit.suspects, audit.records.suspects
    count, side = (5, 160) if len(suspects) <= ROOMY else (3, 88)
    findings = audit.findings
    texts = dict(zip(findings.suspect, findings.text))
    cards = {
        each: _card(readings, number, table.loc[number], each, gallery, texts.get(number, ""), count, side)
        for number, (each, gallery) in enumerate(zip(suspects, audit._galleries))
    }
    places = {number: place for place, number in enumerate(texts)}
    in_order = sorted(
        (cards[each] for each in leading),
        key=lambda card: (places.get(card.number, len(places)), card.row.verdict != RELIED_ON),
    )
    images = image_table(readings)
    accuracy = (images.label == images.predicted)[images.held_out].groupby(images.label).agg(["mean", "size"])
    mistakes = audit.mistakes.assign(tiles=[_tiles(each.gallery, 5, 160) for each in audit.records.mistakes])
    command = audit_file and f"trance repair {shlex.quote(str(Path(audit_file).expanduser().absolute()))} --suspects"
    return render(
        "audit.html",
        audit=audit,
        model=audit.model,
        left_out=audit.left_out,
        cards=in_order,
        findings=[
            (row, None if pd.isna(row.suspect) else cards[suspects[row.suspect]], _typical(readings, finding))
            for (_, row), finding in zip(findings.iterrows(), audit._findings)
        ],
        checked=audit._checked,
        most_attention=MOST_ATTENTION,
        columns=sorted(in_order[:MOST_COLUMNS], key=lambda card: card.number),
        shares=audit.shares,
        images=images,
        accuracy=accuracy.to_dict("index"),
        seldom_right=accuracy[accuracy["mean"] < SELDOM_RIGHT].sort_values("mean").to_dict("index"),
        mistakes=mistakes,
        comparison=comparison,
        compared=[[_tiles(own, 3, 120) if own else [] for own in pair] for pair in comparison.galleries[:12]]
        if comparison
        else [],
        doubt_about_names=doubt_about_names(readings),
        cannot_repair=why_not_repairable(readings),
        edits=EDITS,
        unpacked=unpacked,
        data=_for_the_script(readings, images, in_order) | {"command": command},
    )


def _card(
    readings: Scan, number: int, row: pd.Series, suspect: Suspect, gallery: Gallery, finding: str, count: int, side: int
) -> Card:
    lacking, tiles = [], _tiles(gallery, count, side)
    if not readings.detector(suspect.concept).are_local:
        # The most extreme images may be freaks, so typical ones stand on both sides.
        carried, own = suspect.carried(readings), readings.labels == suspect.label
        tiles = _thumbnails(readings, carried & own, count, side) or tiles
        lacking = _thumbnails(readings, ~carried & ~own if suspect.kind == BACKGROUND else ~carried, count, side)
    hints = in_words(suspect.hints) if suspect.kind not in (MARK, LOOK) else []
    if pd.notna(row.part_of):
        hints.append(f"may be a part of suspect {row.part_of}")
    return Card(number, suspect_name(number, gallery), row, suspect, tiles, lacking, hints, finding)


def _typical(readings: Scan, finding: Finding) -> list[list[str]]:
    """For a source: some images of its class, and some of the others."""
    own = readings.labels == finding.label
    return [_thumbnails(readings, side, 5, 160) for side in (own, ~own)] if finding.suspect is None else []


def _thumbnails(readings: Scan, among: np.ndarray, count: int, side: int) -> list[str]:
    images = np.random.default_rng(0).permutation(np.flatnonzero(among))[:count]
    return [data_uri(readings.thumbnail(image), min(side, 112)) for image in images]


def _opening(audit: Audit) -> str:
    """The findings, for a terminal."""
    findings = audit.findings
    lines = [
        f"{number}. {row.text}{'' if pd.isna(row.suspect) else f' (Suspect {row.suspect}.)'}"
        for number, (_, row) in enumerate(findings[:MOST_ATTENTION].iterrows(), 1)
    ]
    lines += [f"{len(findings) - MOST_ATTENTION} more are on the page."] * (len(findings) > MOST_ATTENTION)
    return "\n".join([*lines, audit._checked])


def _tiles(gallery: Gallery, count: int, side: int) -> list[str]:
    return [data_uri(tile, side) for tile in tiles(gallery.examples, gallery, CLOSE_UP, count) if tile is not None]


def _for_the_script(readings: Scan, images: pd.DataFrame, cards: list[Card]) -> dict[str, Any]:
    """A bit for each image and suspect says who carries what. Only so many images bring a picture."""
    carriers, strongest, pictured = {}, {}, dict[int, str]()
    for card in cards:
        carried = card.suspect.carried(readings)
        carriers[card.number] = base64.b64encode(np.packbits(carried, bitorder="little").tobytes()).decode()
        order = np.argsort(-readings.strengths[:, card.suspect.concept], kind="stable")
        strongest[card.number] = order[carried[order]][:48].tolist()
    by_turns = [image for turn in zip_longest(*strongest.values()) for image in turn if image is not None]
    for image in list(dict.fromkeys([*by_turns, *range(len(images))]))[:MOST_THUMBNAILS]:
        pictured[image] = data_uri(unpacked(readings.data.thumbnails[image]), 96)
    paths = [path or readings.data.name(image) for image, path in enumerate(readings.data.paths)]
    columns = {"label": images.label.tolist(), "predicted": images.predicted.tolist(), "held": images.held_out.tolist()}
    return {"paths": paths, **columns, "carriers": carriers, "strongest": strongest, "pictures": pictured}
