"""Concepts with their prototypes: for one image (Fig. 2) and for a class."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec

from ..concepts.prototypes import N_CRITICISMS, N_PROTOTYPES, Example, Gallery
from .curves import lines
from .pictures import bessel_overlay, grid
from .style import BLUE, GREY, LIGHT, RED, WIDTH, blank, styled

if TYPE_CHECKING:
    from ..explainer import Explainer
    from ..explanation import Explanation


def example_pictures(examples: list[Example], gallery: Gallery, count: int = N_PROTOTYPES) -> list[np.ndarray | None]:
    """Exactly `count` heat maps, with None where there are too few examples."""
    pictures = [bessel_overlay(example.picture, example.map, gallery.ceiling) for example in examples]
    return [*pictures, *[None] * count][:count]


def galleries(rows: Mapping[str, Gallery], title: str = "") -> Figure:
    """The prototypes of concepts that may come from different explainers."""
    return grid(
        {f"{label}\n{g.name}".strip(): example_pictures(g.prototypes, g) for label, g in rows.items()}, title=title
    )


def top_concepts(results: Mapping[str, Explanation]) -> Figure:
    """Figs. 9 to 11: for each explanation, the concept that speaks most for the class."""
    rows = {}
    for label, result in results.items():
        concept = int(result.contributions.argmax())
        gallery = result.galleries[concept]
        numbers = f"similarity {result.similarity[concept]:.2f}\nweight {result.weights[concept]:.2f}"
        here = bessel_overlay(result.picture, result.maps[concept], gallery.ceiling)
        rows[f"{label}\n{gallery.label}\n{numbers}"] = [
            np.asarray(result.picture),
            here,
            *example_pictures(gallery.prototypes, gallery),
        ]
    return grid(rows, ["image", "top concept", *(f"prototype {i + 1}" for i in range(N_PROTOTYPES))])


def concept_gallery(explainer: Explainer, concepts: Sequence[int] | int = 4, criticisms: bool = False) -> Figure:
    """The given concepts, or that many of the most important."""
    chosen = explainer.concepts().index[:concepts] if isinstance(concepts, int) else concepts
    rows, extra = {}, N_CRITICISMS * criticisms
    for concept in chosen:
        gallery = explainer.galleries[concept]
        pictures = example_pictures(gallery.prototypes, gallery) + example_pictures(gallery.criticisms, gallery, extra)
        rows[f"{gallery.label}\nimportance {explainer.importance[concept]:.2f}"] = pictures
    titles = [f"prototype {i + 1}" for i in range(N_PROTOTYPES)] + [f"criticism {i + 1}" for i in range(extra)]
    return grid(rows, titles)


def count_curve(curve: Mapping[str, np.ndarray], chosen: int) -> Figure:
    """What each number of concepts gains, and the number that was chosen."""
    gains = {name: values for name, values in curve.items() if name != "n_concepts"}
    counts = [str(count) for count in curve["n_concepts"]]
    figure = lines(counts, {f"{chosen} concepts chosen": gains}, "concepts", "share of the error removed")
    figure.axes[0].axvline(str(chosen), color=LIGHT, zorder=0, linewidth=6, alpha=0.4)  # type: ignore[arg-type]
    return figure


@styled
def local_explanation(result: Explanation, top: int = 4) -> Figure:
    """Fig. 2: one image's leading concepts, and the account of its logit."""
    shown = result.ranking[:top]
    figure = Figure(figsize=(WIDTH + 1.2, max(0.82 * len(shown) + 0.4, 2.9)))
    margin = 0.36 / figure.get_figheight()
    layout = figure.add_gridspec(
        len(shown), N_PROTOTYPES + 5, width_ratios=[2.3, 0.7, 1, 0.08, *[1] * N_PROTOTYPES, 2.1],
        left=0.005, right=0.995, bottom=0.01, top=1 - margin, wspace=0.04, hspace=0.05,
    )  # fmt: skip
    _query(figure, layout[:, 0], result)
    reach = max(float(np.abs(result.contributions).max()), 1e-12)
    for row, concept in enumerate(shown):
        gallery = result.galleries[concept]
        here = bessel_overlay(result.picture, result.maps[concept], gallery.ceiling)
        for column, picture in zip(
            [2, *range(4, 4 + N_PROTOTYPES)], [here, *example_pictures(gallery.prototypes, gallery)]
        ):
            blank(axes := figure.add_subplot(layout[row, column]))
            if picture is not None:
                axes.imshow(picture)
            if column == 2:
                axes.set_ylabel(
                    textwrap.fill(gallery.label, 8, max_lines=5, placeholder="…"),
                    rotation=0,
                    ha="center",
                    va="center",
                    labelpad=19,
                    fontsize=7.5,
                )
            if row == 0:
                axes.set_title({2: "in this image", 6: "prototypes"}.get(column, ""), fontsize=8)
        blank(axes := figure.add_subplot(layout[row, -1]))
        value = result.contributions[concept]
        axes.barh(0.3, abs(value), height=0.2, color=RED if value > 0 else BLUE)
        axes.set(xlim=(-0.08 * reach, 1.05 * reach), ylim=(0, 1))
        axes.text(0, 0.55, f"{result.similarity[concept]:.2f} × {result.weights[concept]:.2f} = {value:+.2f}", size=8.5)
        if row == 0:
            axes.set_title("similarity × weight\n= contribution", fontsize=8, pad=0, y=0.97)
    return figure


def _query(figure: Figure, place: SubplotSpec, result: Explanation) -> None:
    halves = place.subgridspec(2, 1, height_ratios=[1.7, 1], hspace=0.02)
    blank(axes := figure.add_subplot(halves[0]))
    axes.imshow(result.picture)
    axes.set_anchor("N")
    axes.set_title(textwrap.fill(f"Why “{result.label}”?", 26, max_lines=2), fontweight="bold", pad=3)
    blank(axes := figure.add_subplot(halves[1]))
    terms = {
        "baseline": result.baseline,
        f"{len(result.contributions)} concepts": result.contributions.sum(),
        **({"given to none": result.gap} if result.gap else {}),
        "residual": result.residual,
    }
    for y, (name, value) in zip(np.linspace(0.88, 0.5, len(terms)), terms.items()):
        axes.text(0.05, y, name, color=GREY)
        axes.text(0.95, y, f"{value:+.2f}", ha="right", color=GREY)
    axes.plot([0.05, 0.95], [0.43, 0.43], color=LIGHT, linewidth=0.7)
    axes.text(0.05, 0.27, "network's logit", fontweight="bold")
    axes.text(0.95, 0.27, f"{result.logit:+.2f}", ha="right", fontweight="bold")
    axes.set(xlim=(0, 1), ylim=(0, 1))
