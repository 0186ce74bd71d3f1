"""An audit's figures. The page shows the same things."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ...concepts.prototypes import Gallery
from ...images.decoding import from_jpeg
from ...views.close_ups import CLOSE_UP, gallery_tiles, tiles
from ...views.lettering import wrapped
from ...views.pictures import grid
from ...views.style import AGAINST, FOR, GREY, LIGHT, WIDTH, blank, panels, styled
from ..intervene.pixel_tests import PixelTest
from .names import suspect_name

# The captions of an edit's three pictures.
CAPTIONS = {
    "hide": ("as it is", "without the suspect", "with the control edit"),
    "paste": ("as it is", "with the suspect", "with the control edit"),
}


def suspect_gallery(table: pd.DataFrame, galleries: Sequence[Gallery]) -> Figure:
    """A row for each row of an audit's `suspects`."""
    if not len(table):
        raise ValueError("There is no suspect to draw: no concept sets a class apart, or none was chosen.")
    rows = {}
    for (number, row), gallery in zip(table.iterrows(), galleries):
        shares = f"in {row.share:.0%} of “{row['class']}”\n{row.share_elsewhere:.0%} of others"
        rows[f"{suspect_name(number, gallery)}\n{shares}\n{row.kind}, {row.verdict}"] = gallery_tiles(gallery)
    return grid(rows)


@styled
def overview(shares: pd.DataFrame, galleries: Sequence[Gallery]) -> Figure:
    """Classes against suspects, under a close-up of each. `shares` is suspects x classes."""
    import seaborn as sns

    if not len(shares):
        raise ValueError("There is no suspect to draw: no concept sets a class apart.")
    side = min(0.7, (WIDTH - 1.3) / len(shares))
    height = 0.24 * shares.shape[1]
    figure, axes = panels(2, 1, side + height + 0.75, side * len(shares) + 1.3, height_ratios=[side, height])
    pictures, cells = axes[:, 0]
    for column, gallery in enumerate(galleries):
        pictures.imshow(gallery.examples[0].close_up(), extent=(column + 0.03, column + 0.97, 0, 1), aspect="auto")
    blank(pictures)
    pictures.set(xlim=(0, len(shares)), ylim=(0, 1), title="Share of each class's images that carry a suspect, %")
    sns.heatmap(
        100 * shares.T,
        vmin=0,
        vmax=100,
        cmap="Purples",
        annot=True,
        fmt=".0f",
        cbar=False,
        linewidths=1,
        xticklabels=True,
        yticklabels=True,
        ax=cells,
    )
    cells.set(ylabel="")
    cells.tick_params(length=0, labelrotation=0)
    return figure


@styled
def pixel_test(row: pd.Series, test: PixelTest | None, least_effect: float) -> Figure:
    """A row for each edit: one typical image, and the effect over all of them."""
    if test is None or not test.was_run:
        raise ValueError(f"Suspect {row.name} has no test to draw. {row.note}")
    results = {edit: result for edit, result in (("hide", test.hide), ("paste", test.paste)) if result}
    figure, axes = panels(len(results), 4, 1.75 * len(results) + 0.3, width_ratios=[1, 1, 1, 1.7])
    for own, (edit, result) in zip(axes, results.items()):
        for panel, picture, title in zip(own, result.pictures, CAPTIONS[edit]):
            blank(panel)
            panel.imshow(from_jpeg(picture))
            panel.set_title(title)
        contrast = test.deciding_contrast(result, least_effect)
        effect = contrast.effect()
        differences = contrast.differences
        chart = own[3]
        chart.axvspan(-least_effect, least_effect, color=LIGHT, alpha=0.35, linewidth=0)
        chart.plot(differences, np.linspace(0.05, 0.55, len(differences)), ".", color=GREY, alpha=0.5)
        chart.errorbar(
            effect.mean,
            0.8,
            xerr=effect.high - effect.mean,
            fmt="o",
            color=FOR if effect.mean > 0 else AGAINST,
            capsize=3,
        )
        chart.set(
            xlim=(-1.03, 1.03), ylim=(0, 1), yticks=[], title=f"{effect.mean:+.2f} over {len(differences)} images"
        )
        chart.spines["left"].set_visible(False)
    axes[-1, 3].set_xlabel("change in the class's probability")
    figure.suptitle(wrapped(f"Suspect {row.name} of “{row['class']}”: {row.verdict}", 80), fontweight="bold")
    return figure


def mistake_gallery(table: pd.DataFrame, galleries: Sequence[Gallery]) -> Figure:
    """A row for each row of an audit's `mistakes`."""
    if not len(table):
        raise ValueError("There is no common mistake to draw: no suspect sets five wrong held-out images apart.")
    rows = {}
    for (number, row), gallery in zip(table.iterrows(), galleries):
        what = f"{number}: “{row['class']}” taken for {row.taken_for}"
        rates = f"{row.accuracy:.0%} right {row.group} this,\n{row.other_accuracy:.0%} otherwise"
        rows[f"{what}\n{rates}\n{'confirmed' if row.confirmed else 'not confirmed'}"] = gallery_tiles(gallery)
    return grid(rows)


def side_by_side(table: pd.DataFrame, galleries: Sequence[tuple[Gallery | None, Gallery | None]]) -> Figure:
    """A row for each row of a comparison: three close-ups from each model."""
    if not len(table):
        raise ValueError("Neither audit has a suspect to draw.")
    rows = {}
    for (number, row), pair in zip(table.iterrows(), galleries):
        label = f"{number}: “{row['class']}”\nfirst: {row.verdict_first}\nsecond: {row.verdict_second}"
        rows[label] = [tile for own in pair for tile in (tiles(own.examples, own, CLOSE_UP, 3) if own else [None] * 3)]
    return grid(rows, ["first model"] * 3 + ["second model"] * 3)


@styled
def before_and_after(table: pd.DataFrame, summary: str) -> Figure:
    """A line for each row of a repair's table, under the verdict and the summary's next sentence."""
    sentences = re.split(r"(?<=\.) ", summary)
    title = wrapped(" ".join(sentences[:2]), 84, most_lines=4)
    figure, axes = panels(1, 1, 0.9 + 0.3 * len(table) + 0.2 * title.count("\n"))
    chart = axes[0, 0]
    rows = np.arange(len(table))
    colours = np.where(table.after >= table.before, FOR, AGAINST)
    chart.hlines(rows, table.before, table.after, colours, np.where(table.edited, "dotted", "solid").tolist())
    chart.scatter(table.before, rows, facecolors="white", edgecolors=GREY, zorder=3, label="before")
    chart.scatter(table.after, rows, c=colours, zorder=4, label="after")
    labels = [f"{name}, {group}; suspect {number}, n = {n}" for (number, name, group), n in table.images.items()]
    chart.set_yticks(rows, labels)
    chart.set(xlim=(-0.03, 1.03), ylim=(len(table) - 0.5, -0.5), xlabel="held-out accuracy; dotted where edited")
    chart.legend(loc="upper left", bbox_to_anchor=(1, 1))
    figure.suptitle(title, fontsize="medium")
    return figure
