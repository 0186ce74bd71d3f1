"""The tables of measurements, as Markdown."""

from dataclasses import astuple

import numpy as np
import pandas as pd

from trance_lib.experiments.concepts import NAMES

from .claims import Claim
from .results import CONCEPT_METHODS, NETWORKS, R18, R50, estimate, table


def markdown(header: list[str], rows: list[tuple[str, ...]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def ledger(claims: list[Claim]) -> str:
    return markdown(["Claim", "Printed", "Ours", "Control", "Verdict"], list(map(astuple, claims)))


def headline() -> str:
    methods = {"trance": "TraNCE", "ice-nmf": "NMF", "ice-pca": "PCA", "constant mean": "constant mean"}
    rows = [
        (label, *(f"{estimate('concepts', m, name).value:.1f}" for name in methods)) for m, label in NETWORKS.items()
    ]
    return markdown(["Faith, %", *methods.values()], rows)


def fidelities() -> str:
    scores = 100 * table("concepts").pivot(index=["model", "class"], columns="method", values="fidelity")
    methods = [*CONCEPT_METHODS, "face", "aligned-nmf", "aligned-vae", "constant mean", "random vectors"]
    rows = [(NETWORKS[model], name, *(f"{row[m]:.1f}" for m in methods)) for (model, name), row in scores.iterrows()]
    return markdown(["Network", "Class", *map(title, methods)], rows)


def title(method: str) -> str:
    return (CONCEPT_METHODS | {"face": "FACE"}).get(method, method)


def cell(values: pd.Series, method: str, form: str = ".2f") -> str:
    return "not measured" if pd.isna(values.get(method)) else f"{values[method]:{form}}"


def other_tests() -> str:
    deletion = table("deletion").groupby("method", sort=False)
    errors = deletion.deletion_error.apply(lambda e: np.sqrt(np.square(e).sum()) / len(e))
    deletion = deletion.mean(numeric_only=True)
    peaks = table("shortcut").query("size == 48").pivot(index="method", columns="head", values="peak_on_mark")
    stable = table("concepts").query(f"model == {R18!r}").groupby("method").mean(numeric_only=True)
    rows = [
        (
            title(method),
            f"{100 * row.fidelity:.1f}",
            f"{row.deletion:.2f} ± {errors[method]:.2f}",
            f"{row.in_region:.2f}",
            f"{row.exact_map:.2f}",
            *(cell(peaks[head], method) for head in ("reliant", "innocent")),
            *(cell(stable[kind], method) for kind in ("stability_seeds", "stability_halves")),
        )
        for method, row in deletion.iterrows()
    ]
    header = ["Method", "Fidelity", "Deletion", "In region", "Exact map", "Shortcut: reliant", "innocent"]
    return markdown([*header, "Stable: seeds", "halves"], rows)


def mark_sizes() -> str:
    found = table("shortcut").query("head == 'reliant'")
    peaks = found.pivot(index="size", columns="method", values="peak_on_mark").dropna(axis=1)
    about = found.groupby("size").first(numeric_only=True)
    rows = [
        (f"{size} px", *(f"{v:.2f}" for v in [about.dependence[size], *row, about.chance[size]]))
        for size, row in peaks.iterrows()
    ]
    return markdown(["Mark", "Head's dependence", *map(title, peaks), "Chance"], rows)


def costs() -> str:
    means = table("concepts").query(f"model == {R50!r}").groupby("method", sort=False).mean(numeric_only=True)
    columns = {"logit_error": ".2f", "probability_error": ".3f", "activation_error": ".3f", "fit_seconds": ".0f"}
    rows = [(title(method), *(cell(means[c], method, form) for c, form in columns.items())) for method in NAMES]
    return markdown(["Method", "Error of all logits", "½‖p − p̂‖₁", "Error of the activations", "Seconds to fit"], rows)
