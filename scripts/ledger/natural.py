"""The audit on Waterbirds, CelebA and dermoscopy."""

import json

import numpy as np

from .results import RESULTS
from .tables import markdown

SETS = {"waterbirds": "Waterbirds", "celeba": "CelebA", "isic": "Dermoscopy"}
TRUTHS = {"waterbirds": "water or land", "celeba": "sex", "isic": "dark corners"}
NETWORK = "resnet18.a1_in1k"
AS_TRAINED = "as trained"
OURS = "our default repair, without group labels"


def _result(name: str) -> dict:
    return json.loads((RESULTS / "audit-natural" / f"{name}-{NETWORK}.json").read_bytes())


def _over_seeds(values: list[float]) -> str:
    if f"{min(values):.2f}" == f"{max(values):.2f}":
        return f"{np.mean(values):.2f}"
    return f"{np.mean(values):.2f} [{min(values):.2f}, {max(values):.2f}]"


def _scored(name: str, remedy: str, measure: str) -> str:
    result = _result(name)
    if remedy != OURS:
        return f"{result['rivals'][remedy][measure]:.2f}"
    # Without a finding there is no repair, and the model stays as it is.
    return _over_seeds([run.get("scores", result["rivals"][AS_TRAINED])[measure] for run in result["seeds"].values()])


def _first_auroc(name: str) -> str:
    runs = _result(name)["seeds"].values()
    return _over_seeds([next((each["auroc"] for each in run["findings"] if "auroc" in each), 0.5) for run in runs])


def findings() -> str:
    rows = []
    for name, title in SETS.items():
        for seed, run in _result(name)["seeds"].items():
            found = [each["kind"] + (f" ({each['auroc']:.2f})" if "auroc" in each else "") for each in run["findings"]]
            repair = run.get("repair")
            verdict = f"`{repair['method']}`: {repair['verdict']}" if repair else "none"
            if repair and repair["objection"]:
                verdict += ", not written"
            rows.append((title, TRUTHS[name], seed, ", ".join(found) or "none", verdict))
    return markdown(["Set", "The truth", "Seed", "Findings in order (AUROC against the truth)", "Repair"], rows)


def remedies() -> str:
    rivals = list(_result("waterbirds")["rivals"])
    rows = [
        (remedy, *(f"{_scored(name, remedy, 'worst')} ({_scored(name, remedy, 'auc')})" for name in SETS))
        for remedy in [*rivals, OURS]
    ]
    return markdown(["Worst group (AUC)", *SETS.values()], rows)


def headline() -> str:
    rows = []
    for name, title in SETS.items():
        worst = [_scored(name, remedy, "worst") for remedy in (AS_TRAINED, OURS, "threshold moved")]
        auc = f"{_scored(name, AS_TRAINED, 'auc')} to {_scored(name, OURS, 'auc')}"
        rows.append((f"{title}: {TRUTHS[name]}", _first_auroc(name), *worst, auc))
    header = ["Set and shortcut", "First finding's AUROC", "Worst group", "Repaired", "Best threshold alone", "AUC"]
    return markdown(header, rows)
