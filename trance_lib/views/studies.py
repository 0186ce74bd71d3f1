"""Plots of a study's tables, over several classes. None of them shows a photograph."""

from collections.abc import Mapping, Sequence
from itertools import islice

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from . import curves, scores
from .style import GREY, LIGHT, PALETTE, legend_below, panels, styled

MAX_PANELS = 12  # A plot with a panel for each class shows only the first classes.
FACE_SCORES = ("c_ins", "c_del", "c_gini")
DISTORTION_LABELS = {"noise": "noise, σ", "warp": "warp, α", "rotation": "rotation, degrees"}
HEAT_MAP = "a heat map"
LEGEND_NAMES = {"trance": "TraNCE", "ice-nmf": "NMF", "ice-pca": "PCA"}
LEGEND_ORDER = ["TraNCE", "NMF", "PCA", "CRAFT", "ACE", "FACE", HEAT_MAP]


def over_classes(table: pd.DataFrame, columns: Mapping[str, str], model: str) -> Figure:
    """Each method's mean and range over the classes. The controls come last."""
    groups = table.groupby("method", sort=False)[list(columns)]
    ranges = pd.concat([groups.mean(), groups.min().add_suffix("_low"), groups.max().add_suffix("_high")], axis=1)
    controls_last = ranges.sort_index(key=lambda methods: methods.isin(scores.CONTROLS), kind="stable")
    return scores.intervals(controls_last, columns, f"{model}: mean and range over the classes")


def faith_by_layer(table: pd.DataFrame) -> Figure:
    """Fig. 8: centred Faith against the number of concepts, with a panel for each class and a line for each layer."""
    counts = sorted(table["n_concepts"].unique())
    charts = {}
    for name, rows in islice(table.groupby("class", sort=False), MAX_PANELS):
        faith = rows.pivot(index="n_concepts", columns="layer", values="faith_centred")
        charts[name] = faith.reindex(counts).to_dict("list")
    return curves.lines(counts, charts, "concepts", "Faith, on centred logits", same_scale=True)


@styled
def distortions(table: pd.DataFrame, model: str) -> Figure:
    """Figs. 9 to 11, as means over the classes. Each kind's panel starts from the clean images, if they were scored."""
    kinds = [kind for kind in table["kind"].unique() if kind != "none"]
    figure, axes = panels(1, len(kinds), 2.9, 5.2, sharey=True)
    for panel, kind in zip(axes[0], kinds):
        rows = table[table["kind"].isin(["none", kind])]
        means = 100 * rows.groupby("level")[["faith_uncentred", "fidelity", "fidelity_constant"]].mean()
        panel.plot(means["faith_uncentred"], "o-", label="Faith, uncentred Coherence")
        panel.plot(means["fidelity"], "o-", label="Fidelity")
        panel.plot(means["fidelity_constant"], "--", color=GREY, linewidth=1, label="constant mean's Fidelity")
        panel.set_xticks(means.index, [f"{level:g}" for level in means.index])
        panel.set_xlabel(DISTORTION_LABELS[kind])
    axes[0, 0].set_ylabel("%")
    figure.suptitle(f"{model}: mean over the classes")
    legend_below(figure)
    return figure


@styled
def printed_against_ours(faith: pd.DataFrame, face: pd.DataFrame, attributions: Sequence[str]) -> Figure:
    """Our values against those printed in the papers. The tables come from `beside_printed`."""
    is_heat_map = faith["method"].isin(attributions)
    legend_names = faith["method"].map(lambda name: LEGEND_NAMES.get(name, name.upper()))
    concepts = faith.assign(method=legend_names)[~is_heat_map]
    heat_maps = faith[is_heat_map].assign(method=HEAT_MAP)
    face = pd.concat(
        [face.assign(printed_score=face[f"printed_{name}"], our_score=face[f"our_{name}"]) for name in FACE_SCORES],
        ignore_index=True,
    )
    charts = {
        "Concepts: Fidelity": (concepts, "printed_fidelity", "our_fidelity"),
        "Faith, uncentred Coherence": (concepts, "printed_faith", "our_faith_uncentred"),
        "Faith, our Coherence": (concepts, "printed_faith", "our_faith"),
        "Heat maps: Fidelity": (heat_maps, "printed_fidelity", "our_fidelity"),
        "Their Faith, uncentred": (heat_maps, "printed_faith", "our_faith_uncentred"),
        "FACE's three scores": (face.replace({"method": {"ICE": "NMF"}}), "printed_score", "our_score"),
    }
    figure, axes = panels(2, 3, 5.2)
    for panel, (title, (table, x, y)) in zip(axes.flat, charts.items()):
        _draw_against_diagonal(panel, table, x, y)
        panel.set(title=title, xlabel="printed", ylabel="ours", aspect="equal")
    legend_below(figure, len(LEGEND_ORDER))
    return figure


def _draw_against_diagonal(panel: Axes, table: pd.DataFrame, x: str, y: str) -> None:
    points = table.reindex(columns=[x, y]).apply(pd.to_numeric, errors="coerce").dropna()
    for method, rows in points.groupby(table["method"]):
        colour = PALETTE[LEGEND_ORDER.index(str(method))]
        panel.scatter(rows[x], rows[y], s=12, color=colour, alpha=0.8, label=method)
    if points.empty:
        panel.text(0.05, 0.9, "not measured", transform=panel.transAxes)
        diagonal = [0, 1]
    else:
        diagonal = [points.min(axis=None), points.max(axis=None)]
    panel.plot(diagonal, diagonal, color=LIGHT, linewidth=1, zorder=0)
