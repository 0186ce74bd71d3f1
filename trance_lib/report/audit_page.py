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

from ..auditing._scan import Scan as Readings
from ..auditing.hints import in_words, looks_stuck_on
from ..auditing.mistakes import doubt_about_names
from ..auditing.pixel_tests import NO_PLACE, NOT_RELIED_ON, RELIED_ON
from ..auditing.repair import why_not_repairable
from ..auditing.suspects import Suspect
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
LARGE_LEAD = 0.6  # a look of the whole picture that sets its held-out images apart so well needs attention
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
    attention: str  # why it needs some; empty if it does not


def audit_page(
    audit: Audit, leading: list[Suspect], audit_file: str | os.PathLike[str] | None, comparison: Comparison | None
) -> str:
    """`leading` is the suspects in the order in which they deserve a look."""
    readings, table, suspects = audit.readings, audit.suspects, audit.records.suspects
    count, side = (5, 160) if len(suspects) <= ROOMY else (3, 88)
    cards = {
        each: _card(readings, number, table.loc[number], each, count, side) for number, each in enumerate(suspects)
    }
    in_order = sorted(
        (cards[each] for each in leading), key=lambda card: (not card.attention, card.row.verdict != RELIED_ON)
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
        attention=[card for card in in_order if card.attention],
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


def _card(readings: Readings, number: int, row: pd.Series, suspect: Suspect, count: int, side: int) -> Card:
    gallery, lacking = readings.gallery(suspect.concept), []
    if not readings.detector(suspect.concept).are_local:
        own = np.flatnonzero(readings.labels == suspect.label)
        least = own[np.argsort(readings.strengths[own, suspect.concept])[:count]]
        lacking = [data_uri(unpacked(readings.thumbnails[image]), min(side, 112)) for image in least]
    name, hints = suspect_name(number, gallery), in_words(suspect.hints)
    if pd.notna(row.part_of):
        hints.append(f"may be a part of suspect {row.part_of}")
    return Card(number, name, row, suspect, _tiles(gallery, count, side), lacking, hints, needs_attention(row))


def needs_attention(row: pd.Series) -> str:
    """Why a row of an audit's `suspects` does, in a few words. Rank alone is never a reason."""
    stuck_on = looks_stuck_on(row.to_dict())
    if row.verdict == RELIED_ON:
        return "The model relies on it" + (
            ", and it looks stuck on." if stuck_on else ". Is it part of the thing itself?"
        )
    if stuck_on and pd.isna(row.part_of):
        unmoved = row.verdict == NOT_RELIED_ON
        return "It looks stuck on" + (
            ", though this model ignores it." if unmoved else ". Whether it matters is not settled."
        )
    if row.note == NO_PLACE and row.lead >= LARGE_LEAD:
        return (
            "The class's pictures share a look, which cannot be tested on pixels. Is it a tint, a blur or a backdrop?"
        )
    return ""


def summary(suspects: pd.DataFrame) -> str:
    """What needs attention, for a terminal."""
    rows = [row for _, row in suspects.iterrows() if needs_attention(row)]
    rows.sort(key=lambda row: (not looks_stuck_on(row.to_dict()), row.verdict != RELIED_ON))
    lines = [f"{len(suspects)} suspects, of which {len(rows)} need attention."]
    for row in rows[:MOST_ATTENTION]:
        shares = f"in {row.share:.0%} of {row['class']!a} and {row.share_elsewhere:.0%} of the others"
        lines.append(f"  Suspect {row.name}, {shares}. {needs_attention(row)}")
    return "\n".join(lines)


def _tiles(gallery: Gallery, count: int, side: int) -> list[str]:
    return [data_uri(tile, side) for tile in tiles(gallery.examples, gallery, CLOSE_UP, count) if tile is not None]


def _for_the_script(readings: Readings, images: pd.DataFrame, cards: list[Card]) -> dict[str, Any]:
    """A bit for each image and suspect says who carries what. Only so many images bring a picture."""
    carriers, strongest, pictured = {}, {}, dict[int, str]()
    for card in cards:
        carried = card.suspect.carried(readings)
        carriers[card.number] = base64.b64encode(np.packbits(carried, bitorder="little").tobytes()).decode()
        order = np.argsort(-readings.strengths[:, card.suspect.concept], kind="stable")
        strongest[card.number] = order[carried[order]][:48].tolist()
    by_turns = [image for turn in zip_longest(*strongest.values()) for image in turn if image is not None]
    for image in list(dict.fromkeys([*by_turns, *range(len(images))]))[:MOST_THUMBNAILS]:
        pictured[image] = data_uri(unpacked(readings.thumbnails[image]), 96)
    paths = [path or readings.name(image) for image, path in enumerate(readings.paths)]
    columns = {"label": images.label.tolist(), "predicted": images.predicted.tolist(), "held": images.held_out.tolist()}
    return {"paths": paths, **columns, "carriers": carriers, "strongest": strongest, "pictures": pictured}
