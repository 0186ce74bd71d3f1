"""The full-scale study's cells of Table II, and their scores against the number of images."""

import json
from functools import cache

import numpy as np
import pandas as pd

from trance_lib.experiments.scale import DEFAULT_VAE, FULL_VAE

from .results import FULL, RESULTS, Logits, full_scale, logits_by_class, points
from .tables import markdown, method_name

# As in data/profiles/full-scale.yaml
CLASSES = ("church", "English springer")
ALL = "all"
SIZES = ("25", "100", "300", ALL)

HELD = "held out"
FITTED = "fitted"
SIDES = (HELD, FITTED)
METHODS = (FULL_VAE, DEFAULT_VAE, "ice-nmf", "ice-pca", "ice-kmeans", "craft", "constant mean", "random vectors")


def n_images(name: str, size: str = ALL) -> int:
    """How many images of a class are fitted on."""
    if size == ALL:
        return int(full_scale("scale", **{"class": name}).fitted_on.max())
    return int(size)


def fits(size: str = ALL, **values: object) -> pd.DataFrame:
    """The rows of both classes at one size."""
    rows = full_scale("scale", **values)
    return rows[rows.fitted_on == [n_images(name, size) for name in rows["class"]]]


@cache
def logits(method: str, side: str, size: str = ALL) -> dict[str, Logits]:
    by_class = {}
    for name in CLASSES:
        rows = full_scale("predictions", experiment="scale", variant=f"{method} {n_images(name, size)} {side}")
        by_class[name] = logits_by_class(rows)[name]
    return by_class


def by_images() -> str:
    tables = []
    for side in SIDES:
        rows = [
            (method_name(method), *(f"{points(logits(method, side, size), 'fidelity'):.1f}" for size in SIZES))
            for method in METHODS
        ]
        tables.append(markdown([f"Fidelity, {side}", *SIZES], rows))
    return "\n\n".join(tables)


def under_our_coherence() -> str:
    rows = [
        (method_name(method), *(f"{points(logits(method, side), 'our faith'):.1f}" for side in SIDES))
        for method in METHODS
    ]
    return markdown(["Faith under our Coherence, full scale", "Held out", "Fitted"], rows)


def loss_histories() -> dict[int, np.ndarray]:
    """The losses by epoch of the full VAE's first seed on the first class, by the number of images."""
    reference, _ = logits(FULL_VAE, HELD)[CLASSES[0]]
    histories = {}
    for path in (RESULTS / FULL / "cells").glob("scale-*.json"):
        record = json.loads(path.read_bytes())[0]
        # Only the cells hold the histories. They do not name their class, but its held-out logits tell it.
        is_first_class = np.isclose(record["reference"][0], reference[0], atol=0.001)
        if record["method"] == FULL_VAE and record["seed"] == 0 and is_first_class:
            histories[record["fitted_on"]] = np.array(record["history"])
    return dict(sorted(histories.items()))
