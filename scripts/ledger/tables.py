"""The tables of measurements, as Markdown."""

import numpy as np
import pandas as pd

from trance_lib.experiments.concepts import NAMES

from .claims import Claim
from .results import A1, A1_R18, A1_R50, CONCEPT_METHODS, table


def markdown(header: list[str], rows: list[tuple[str, ...]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def ledger(claims: list[Claim]) -> str:
    rows = [
        (f"**{each.claim}.** {each.plainly}", each.verdict, each.printed, each.ours, each.control) for each in claims
    ]
    return markdown(["Claim", "Verdict", "Printed", "Ours", "Control"], rows)


CENTRED_AND_RAW = "Fidelity, % (raw)"


def fidelities() -> str:
    measured = table("concepts", A1).groupby(["method", "model"])[["fidelity_centred", "fidelity"]].mean() * 100
    networks = {A1_R50: "ResNet-50", A1_R18: "ResNet-18"}
    rows = [
        (title(method), *(cell(measured[column], (method, model), ".1f") for model in networks for column in measured))
        for method in NAMES
    ]
    header = [f"{name}, {kind}" for name in networks.values() for kind in ("centred", "raw")]
    return markdown(["Fidelity, %", *header], rows)


def title(method: str) -> str:
    return (CONCEPT_METHODS | {"face": "FACE", "ice-kmeans": "ACE on positions"}).get(method, method)


def cell(values: pd.Series, method: object, form: str = ".2f") -> str:
    return "not measured" if pd.isna(values.get(method)) else f"{values[method]:{form}}"


def centred_and_raw(scores: pd.Series) -> str:
    return f"{100 * scores.fidelity_centred:.0f} ({100 * scores.fidelity:.0f})"


def error_of_mean(errors: pd.Series) -> float:
    return np.sqrt(np.square(errors).sum()) / len(errors)


def tiles() -> str:
    def scored(classes: pd.DataFrame, column: str) -> str:
        return f"{classes[column].mean():.2f} ± {error_of_mean(classes[f'{column}_error']):.2f}"

    methods = table("tiles", A1).groupby("method", sort=False)
    rows = [(title(name), scored(own, "by_contribution"), scored(own, "by_evidence")) for name, own in methods]
    exact = scored(methods.get_group("trance"), "by_exact_map")  # the same under every method
    return markdown(["Method", "By contributions", "By evidence"], [*rows, ("the exact map", exact, exact)])


def other_tests() -> str:
    deletion = table("deletion", A1).groupby("method", sort=False)
    errors = deletion.deletion_error.apply(error_of_mean)
    deletion = deletion.mean(numeric_only=True)
    peaks = table("shortcut", A1).query("size == 48").pivot(index="method", columns="head", values="peak_on_mark")
    stable = table("concepts", A1).query(f"model == {A1_R18!r}").groupby("method").mean(numeric_only=True)
    rows = [
        (
            title(method),
            centred_and_raw(row),
            f"{row.deletion:.2f} ± {errors[method]:.2f}",
            f"{row.exact_map:.2f}",
            *(cell(peaks[head], method) for head in ("reliant", "innocent")),
            *(cell(stable[kind], method) for kind in ("stability_seeds", "stability_halves")),
        )
        for method, row in deletion.iterrows()
    ]
    header = ["Method", CENTRED_AND_RAW, "Deletion", "Exact map", "Shortcut: reliant", "innocent"]
    return markdown([*header, "Stable: seeds", "halves"], rows)


def mark_sizes() -> str:
    found = table("shortcut", A1).query("head == 'reliant'")
    peaks = found.pivot(index="size", columns="method", values="peak_on_mark").dropna(axis=1)
    about = found.groupby("size").first(numeric_only=True)
    rows = [
        (f"{size} px", *(f"{v:.2f}" for v in [about.dependence[size], *row, about.chance[size]]))
        for size, row in peaks.iterrows()
    ]
    return markdown(["Mark", "Head's dependence", *map(title, peaks), "Chance"], rows)


def costs() -> str:
    means = table("concepts", A1).query(f"model == {A1_R50!r}").groupby("method", sort=False).mean(numeric_only=True)
    columns = {"logit_error": ".2f", "probability_error": ".3f", "activation_error": ".3f", "fit_seconds": ".0f"}
    rows = [(title(method), *(cell(means[c], method, form) for c, form in columns.items())) for method in means.index]
    return markdown(["Method", "Error of all logits", "½‖p − p̂‖₁", "Error of the activations", "Seconds to fit"], rows)
