"""The ledger's plots. Each is narrow, so that it can be read on a phone."""

from itertools import product

import numpy as np
from matplotlib.figure import Figure

from trance_lib.experiments.face_table import ROWS
from trance_lib.experiments.scale import DEFAULT_VAE, FULL_VAE
from trance_lib.views.style import BLUE, GREY, LIGHT, PALETTE, RED, legend_below, panels, save_figure, styled

from . import face, scale
from .results import FULL, RESULTS, full_scale, select
from .tables import method_name

WIDTH = 4.4  # inches
# CRAFT and random vectors score so low that the other lines would merge. The tables have them.
LINES = {
    FULL_VAE: {"color": BLUE},
    DEFAULT_VAE: {"color": BLUE, "linestyle": ":", "markerfacecolor": "white"},
    "ice-pca": {"color": RED},
    "ice-nmf": {"color": PALETTE[2]},
    "ice-kmeans": {"color": PALETTE[3]},
    "constant mean": {"color": LIGHT, "linestyle": "--"},
}


@styled
def fidelity_by_images() -> Figure:
    figure, axes = panels(2, 2, 5.8, WIDTH, sharey="row")
    for name, row_of_panels in zip(scale.CLASSES, axes):
        rows = full_scale("scale", **{"class": name}).sort_values("fitted_on")
        counts = rows.fitted_on.unique()
        for side, panel in zip(scale.SIDES, row_of_panels):
            for method, style in LINES.items():
                line = select(rows, method=method, scored_on=side)
                panel.plot(line.fitted_on, 100 * line.fidelity, marker="o", label=method_name(method), **style)
            panel.set(title=f"{name}, {side}", xscale="log", xlabel="images fitted on")
            panel.set_xticks(counts, counts)
            panel.minorticks_off()
        row_of_panels[0].set_ylabel("Fidelity, %")
    legend_below(figure, 3)
    return figure


@styled
def losses() -> Figure:
    figure, axes = panels(1, 1, 3.2, WIDTH)
    panel = axes[0, 0]
    for color, (n_images, history) in zip(PALETTE, scale.loss_histories().items()):
        epochs = np.arange(1, len(history) + 1)
        panel.plot(epochs, history[:, 0], color=color, linestyle="--")
        panel.plot(epochs, history[:, 1], color=color, label=f"{n_images} churches")
    panel.set(
        xlabel="epoch", ylabel="loss", ylim=(0, None), title="The full VAE: validation (solid) and training (dashed)"
    )
    legend_below(figure, 2)
    return figure


@styled
def recovered_accuracy() -> Figure:
    measures = {"their measure": "authors_recovered_accuracy", "our measure": "recovered_accuracy"}
    colors = [BLUE if method.startswith("FACE") else GREY if method in face.RIVALS else LIGHT for method in ROWS]
    figure, axes = panels(2, 2, 4.4, WIDTH, sharey=True)
    for panel, (name, (measure, column)) in zip(axes.flat, product(scale.CLASSES, measures.items())):
        means = 100 * face.of_class(name)[column].groupby("method").mean()[list(ROWS)]
        panel.bar_label(panel.barh(ROWS, means, color=colors), fmt="%.0f", padding=2)
        panel.set(title=f"{name},\n{measure}", xlabel="accuracy, %", xlim=(0, 122), xticks=[0, 50, 100])
    axes[0, 0].invert_yaxis()
    return figure


def draw_all() -> None:
    for plot in (recovered_accuracy, fidelity_by_images, losses):
        save_figure(RESULTS / FULL / f"{plot.__name__}.png", plot())
