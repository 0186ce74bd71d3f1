"""The audit on Waterbirds, CelebA and dermoscopy."""

import json

import numpy as np

from .results import RESULTS
from .tables import markdown

# By result file: the title, and the true shortcut.
RUNS = {
    "waterbirds-resnet18.a1_in1k": ("Waterbirds", "water or land"),
    "waterbirds-resnet50.tv_in1k": ("Waterbirds, ResNet-50", "water or land"),
    "celeba-resnet18.a1_in1k": ("CelebA", "sex"),
    "isic-resnet18.a1_in1k": ("Dermoscopy", "dark corners"),
}
AS_TRAINED = "as trained"
OURS = "our default repair, without group labels"
NEAREST = "the same, for the finding that is nearest to the truth"


def _result(name: str) -> dict:
    return json.loads((RESULTS / "audit-natural" / f"{name}.json").read_bytes())


def _over_seeds(values: list[float]) -> str:
    if f"{min(values):.2f}" == f"{max(values):.2f}":
        return f"{np.mean(values):.2f}"
    return f"{np.mean(values):.2f} [{min(values):.2f}, {max(values):.2f}]"


def _scored(name: str, remedy: str, measure: str) -> str:
    result = _result(name)
    if remedy in result["rivals"]:
        return f"{result['rivals'][remedy][measure]:.2f}"
    runs = [run.get("nearest", run) if remedy == NEAREST else run for run in result["seeds"].values()]
    # Without a finding there is no repair, and the model stays as it is.
    return _over_seeds([run.get("scores", result["rivals"][AS_TRAINED])[measure] for run in runs])


def _first_auroc(name: str) -> str:
    runs = _result(name)["seeds"].values()
    return _over_seeds([next((each["auroc"] for each in run["findings"] if "auroc" in each), 0.5) for run in runs])


def _finding(finding: dict) -> str:
    if "auroc" not in finding:
        return finding["kind"]
    site = f"; a site, {max(finding['sites'].values()):.2f}" if "sites" in finding else ""
    return f"{finding['kind']} ({finding['auroc']:.2f}{site})"


def findings() -> str:
    rows = []
    for name, (title, truth) in RUNS.items():
        for seed, run in _result(name)["seeds"].items():
            found = list(map(_finding, run["findings"]))
            repair = run.get("repair")
            verdict = f"`{repair['method']}`: {repair['verdict']}" if repair else "none"
            if repair and repair["objection"]:
                verdict += ", not written"
            rows.append((title, truth, seed, ", ".join(found) or "none", verdict))
    return markdown(["Set", "The truth", "Seed", "Findings in order (AUROC against the truth)", "Repair"], rows)


def remedies() -> str:
    rivals = list(_result(next(iter(RUNS)))["rivals"])
    rows = [
        (remedy, *(f"{_scored(name, remedy, 'worst')} ({_scored(name, remedy, 'auc')})" for name in RUNS))
        for remedy in [*rivals, OURS, NEAREST]
    ]
    return markdown(["Worst group (AUC)", *(title for title, _ in RUNS.values())], rows)


def headline() -> str:
    rows = []
    for name, (title, truth) in RUNS.items():
        worst = [_scored(name, remedy, "worst") for remedy in (AS_TRAINED, OURS, "threshold moved")]
        auc = f"{_scored(name, AS_TRAINED, 'auc')} to {_scored(name, OURS, 'auc')}"
        rows.append((f"{title}: {truth}", _first_auroc(name), *worst, auc))
    header = ["Set and shortcut", "First finding's AUROC", "Worst group", "Repaired", "Best threshold alone", "AUC"]
    return markdown(header, rows)
