"""Plots of a study's tables, over several classes. None shows a photograph."""

from collections.abc import Mapping
from itertools import islice

import pandas as pd
from matplotlib.figure import Figure

from . import curves, scores

MOST_PANELS = 12  # a plot with a panel for each class shows the first so many


def over_classes(table: pd.DataFrame, columns: Mapping[str, str], model: str) -> Figure:
    """Each method's mean and range over the classes, with the controls last."""
    groups = table.groupby("method", sort=False)[list(columns)]
    ranges = pd.concat([groups.mean(), groups.min().add_suffix("_low"), groups.max().add_suffix("_high")], axis=1)
    controls_last = ranges.sort_index(key=lambda methods: methods.isin(scores.CONTROLS), kind="stable")
    return scores.intervals(controls_last, columns, f"{model}: mean and range over the classes")


def faith_by_class(table: pd.DataFrame, line: str, x: str, xlabel: str) -> Figure:
    """A panel for each class, and in it a line of centred Faith against column `x` for each value of `line`."""
    steps, charts = sorted(table[x].unique()), {}
    for name, own in islice(table.groupby("class", sort=False), MOST_PANELS):
        charts[name] = own.pivot(index=x, columns=line, values="faith_centred").reindex(steps).to_dict("list")
    return curves.lines(steps, charts, xlabel, "Faith, on centred logits", same_scale=True)
