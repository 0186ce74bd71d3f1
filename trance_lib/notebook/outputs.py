"""Showing a notebook's figures and tables, and writing them to files."""

import io
import os
from pathlib import Path

import pandas as pd
from IPython.display import Image, display
from matplotlib.figure import Figure

from ..utils.files import save_table
from ..views.style import save_figure

SCREEN_DPI = 115  # figures are shown at this resolution, and saved at a higher one
JPEG_QUALITY = 88


def show(figure: Figure, alt: str | None = None) -> None:
    """Display a figure. `alt` describes it to a reader who cannot see it.

    A figure with photographs becomes a JPEG, so that the notebook stays small enough for GitHub.
    """
    content = io.BytesIO()
    if any(axes.images for axes in figure.axes):
        figure.savefig(content, format="jpeg", dpi=SCREEN_DPI, pil_kwargs={"quality": JPEG_QUALITY})
        display(Image(content.getvalue(), format="jpeg", alt=alt))
    else:
        figure.savefig(content, format="png", dpi=SCREEN_DPI)
        display(Image(content.getvalue(), format="png", alt=alt))


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """A table for display: rounded, with a dash for each missing value, and without `name` if all names are empty."""
    if "name" in table and not table["name"].astype(bool).any():
        table = table.drop(columns="name")
    return table.round(3).apply(_fill_with_dashes)


def _fill_with_dashes(column: pd.Series) -> pd.Series:
    return column.astype(object).fillna("–") if column.isna().any() else column


class Outputs:
    """Writes a notebook's figures and tables: to `out`, or else to $TRANCE_OUT, or else to ../figures."""

    def __init__(self, out: str | None) -> None:
        self.out = Path(out or os.environ.get("TRANCE_OUT", "../figures"))

    def figure(self, name: str, figure: Figure, alt: str | None = None) -> None:
        """Write the figure as NAME.png, and show it with `alt` as its description."""
        save_figure(self.out / f"{name}.png", figure)
        show(figure, alt)

    def save(self, name: str, table: pd.DataFrame) -> None:
        """Write the table as NAME.csv."""
        save_table(self.out / f"{name}.csv", table)

    def table(self, name: str, table: pd.DataFrame, columns: list[str] | None = None) -> None:
        """Write the whole table as NAME.csv, and show its `columns`, by default all."""
        self.save(name, table)
        with pd.option_context("display.max_rows", None, "display.max_columns", None, "display.precision", 3):
            display(readable(table[columns or table.columns]))
