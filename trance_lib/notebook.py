"""What every notebook does besides its story: find the photographs, write figures, guard its numbers."""

import io
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from IPython.display import Image, display
from matplotlib.figure import Figure

from . import bundled
from ._utils.files import write_atomically
from ._utils.tables import save_table
from .images import ImageSet, load_images
from .views.export import save_figure

SCREEN_DPI = 115
TF32_ERROR = 0.02  # cuDNN rounds to ten bits; this much more is allowed on CUDA, relative and absolute


def photographs(data: str | None, n_fit: int, n_held: int, seed: int) -> tuple[ImageSet, ImageSet]:
    """A seeded split of a folder, by default the bundled one: up to `n_fit` to fit on, and `n_held` held out."""
    images = load_images(data or bundled.MONUMENTS)
    if len(images) < n_held + 10:
        raise ValueError(f"Too few images: {len(images)}, where {n_held} are held out and 10 more are needed to fit.")
    held, rest = images.split(n_held, seed)
    return rest[:n_fit], held


def show(figure: Figure) -> None:
    """Photographs as JPEG, which keeps a notebook small enough for GitHub to draw."""
    content, kind = io.BytesIO(), "jpeg" if any(axes.images for axes in figure.axes) else "png"
    figure.savefig(content, format=kind, dpi=SCREEN_DPI, pil_kwargs={"quality": 88} if kind == "jpeg" else None)
    display(Image(content.getvalue(), format=kind))


class Outputs:
    """Where a notebook's figures and tables go: to `out`, else to $TRANCE_OUT, else to figures/ beside notebooks/."""

    def __init__(self, out: str | None) -> None:
        self.out = Path(out or os.environ.get("TRANCE_OUT", "../figures"))

    def figure(self, name: str, figure: Figure) -> None:
        """Write it as NAME.png, and show it."""
        save_figure(self.out / f"{name}.png", figure)
        show(figure)

    def save(self, name: str, table: pd.DataFrame) -> None:
        """Write it as NAME.csv."""
        save_table(self.out / f"{name}.csv", table)

    def table(self, name: str, table: pd.DataFrame, columns: list[str] | None = None) -> None:
        """Write the whole table as CSV, and show `columns` of it."""
        self.save(name, table)
        with pd.option_context("display.max_rows", None, "display.max_columns", None, "display.precision", 3):
            display(table[columns or table.columns].round(3))


class StoredRun:
    """The numbers that a notebook gave with its default parameters."""

    def __init__(self, name: str) -> None:
        self._expected = bundled.DATA / "expected" / os.environ.get("TRANCE_STORED_RUN", "") / f"{name}.json"

    def expect(self, tolerance: float, **values: Any) -> None:
        """Compare numbers with those stored from a run with the default parameters.

        Training gives other digits on another processor, and nbval compares text exactly. The line printed here
        stays the same for as long as the numbers stay within the tolerance, and changes when one leaves it.
        """
        stored = json.loads(self._expected.read_bytes()) if self._expected.exists() else {}
        measured = {name: np.asarray(value, dtype=float) for name, value in values.items()}
        if os.environ.get("TRANCE_STORE_EXPECTED"):
            stored |= {name: value.round(5).tolist() for name, value in measured.items()}
            write_atomically(self._expected, json.dumps(stored, indent=1).encode() + b"\n")
        for name, value in measured.items():
            known = np.asarray(stored.get(name, np.nan))
            slack = TF32_ERROR * torch.cuda.is_available()
            if known.shape == value.shape and np.allclose(value, known, rtol=slack, atol=tolerance + slack):
                print(f"{name}: within {tolerance} of the stored run")
            else:
                print(f"{name}: {value.round(3)}; the stored run, with the default parameters, has {known.round(3)}")
