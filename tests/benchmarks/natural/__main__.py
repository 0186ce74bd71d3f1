"""Audit and repair without group labels, and score that against the truth. Writes results/audit-natural.

    python -m tests.benchmarks.natural waterbirds celeba isic --data DIR --work DIR

The first DIR has a folder for each set. The second gets the checkpoints, audits and pages, which show the images.
A run resumes from what it finds there.
"""

import argparse
import copy
import json
import warnings
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import trance_lib as tl
from trance_lib.auditing.data.audited_images import AuditedImages
from trance_lib.auditing.data.contents import Contents
from trance_lib.auditing.intervene.evaluation import Classifier, Predictions
from trance_lib.models import SplitModel

from .rivals import rival_margins
from .sets import ATTRIBUTES, NaturalSet, fine_tuned, pretrained

RESULTS = Path(__file__).resolve().parents[3] / "results" / "audit-natural"
N_FINDINGS = 3


def predictions(model: SplitModel, natural: NaturalSet, split: str) -> Predictions:
    labels = natural.labels(split)
    data = AuditedImages(tl.load_images(natural.images(split)), [], labels, labels < 0, natural.class_names, [])
    return Classifier(model, "fc").predict_images(
        Contents(model.preprocess, data, model.loader), np.arange(len(labels))
    )


def margins_of(predicted: Predictions) -> np.ndarray:
    return predicted.logits[:, 1] - predicted.logits[:, 0]


def scores(natural: NaturalSet, split: str, margins: np.ndarray) -> dict[str, float]:
    labels = natural.labels(split)
    accuracies = natural.part(split).assign(right=(margins > 0) == labels).groupby("group").right.mean()
    return {"worst": accuracies.min(), "auc": roc_auc_score(labels, margins), **accuracies.to_dict()}


def rivals(natural: NaturalSet, split: str, model: SplitModel, start: SplitModel) -> dict[str, dict[str, float]]:
    """Each is scored at the setting that gives its best worst group on the very images that are reported."""
    labels = natural.labels("train")
    has_attribute = natural.part("train").has_attribute.to_numpy()
    as_trained = margins_of(predictions(model, natural, split))
    options = {"as trained": [as_trained], "threshold moved": [as_trained - each for each in np.sort(as_trained)[::5]]}
    for network in model, start:
        training = predictions(network, natural, "train").features
        test = predictions(network, natural, split).features
        for name, margins in rival_margins(training, labels, has_attribute, test, 0).items():
            options.setdefault(name, []).extend(margins)
    return {
        name: max((scores(natural, split, each) for each in margins), key=lambda own: own["worst"])
        for name, margins in options.items()
    }


def audited(natural: NaturalSet, model: SplitModel, seed: int, file: Path) -> tl.Audit:
    if not file.exists():
        audit = tl.Audit(model, seed=seed).fit(natural.images("train"), natural.images("val"))
        audit.save(file)
        file.with_suffix(".html").write_text(audit.page(), encoding="utf-8")
    return tl.Audit.load(file, model)


def two_sided_auroc(truth: np.ndarray, strengths: np.ndarray) -> float:
    """A detector of land is one of water too."""
    auroc = roc_auc_score(truth, strengths)
    return max(auroc, 1 - auroc)


def ours(natural: NaturalSet, split: str, audit: tl.Audit, start: SplitModel) -> dict[str, object]:
    """The default repair, for the first finding that has a suspect, and for the one that is nearest to the truth."""
    findings = json.loads(audit.findings.to_json(orient="records"))
    truth = natural.part(split)
    with_suspects = [finding for finding in findings if finding["suspect"] is not None]
    for finding in with_suspects[:N_FINDINGS]:
        strengths = audit.strength(finding["suspect"], natural.images(split))
        finding["auroc"] = two_sided_auroc(truth.has_attribute, strengths)
        if "site" in truth:
            finding["sites"] = {site: two_sided_auroc(truth.site == site, strengths) for site in truth.site.unique()}
    if not with_suspects:
        return {"findings": findings}

    def repaired(finding: dict) -> dict[str, object]:
        repair = audit.repair(finding["suspect"], start=copy.deepcopy(start.network))
        return {
            "repair": {name: getattr(repair, name) for name in ("method", "verdict", "objection", "summary", "steps")},
            "scores": scores(natural, split, margins_of(predictions(repair.model, natural, split))),
        }

    result = {"findings": findings} | repaired(with_suspects[0])
    nearest = max(with_suspects[:N_FINDINGS], key=lambda finding: finding["auroc"])
    if nearest is not with_suspects[0]:
        result["nearest"] = repaired(nearest)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", choices=list(ATTRIBUTES))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--size", type=int, default=112)
    parser.add_argument("--frozen", type=int, default=1, help="how many of the four stages are not fine-tuned")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="of the audit and the repair")
    parser.add_argument("--split", choices=["val", "test"], default="test", help="the images that are scored")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.sets:
        natural = NaturalSet(name, options.data)
        title = f"{name}-{options.model}"
        model = fine_tuned(natural, options.model, options.size, options.frozen, options.work / f"{title}.pt")
        start = pretrained(options.model, options.size)
        file = options.out / f"{title}.json"
        result = json.loads(file.read_text(encoding="utf-8")) if file.exists() else {"size": options.size, "seeds": {}}
        for seed in options.seeds:
            with warnings.catch_warnings(action="ignore"):
                audit = audited(natural, model, seed, options.work / f"{title}-{seed}.audit")
                result["seeds"][str(seed)] = ours(natural, options.split, audit, start)
                result["rivals"] = result.get("rivals") or rivals(natural, options.split, model, start)
            file.write_text(json.dumps(result, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
