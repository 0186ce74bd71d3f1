"""Audits and repairs of data in which nothing was planted. Writes results/audit-real, and a page for each set.

    python scripts/audit_sets.py xrays pacs bar --data DIR --pages DIR
    python scripts/audit_sets.py clean --data DIR --flowers DIR --pages DIR

For the first, DIR holds xrays/{train,val,external}/CLASS, pacs/STYLE/{dog,horse} and bar/{train,test}/CLASS. For the
second it holds a folder for each of five or more ImageNet classes, and --flowers has one for each flower. The pages
show the images, so they are kept apart.
"""

import argparse
import copy
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import trance_lib as tl
from tests.benchmarks.planted.biased_task import at_size, fine_tune
from trance_lib.models import Classes, SplitModel, extract, train_head

RESULTS = Path(__file__).resolve().parents[1] / "results" / "audit-real"
NETWORK = "resnet18.a1_in1k"
SIZE = 112
IMAGENET_SEEDS = range(600, 616)
FLOWER_SEEDS = range(616, 620)
SHORTCUT_KINDS = ["mark", "look", "source", "background", "attribute"]

Labelled = list[tuple[Path, str]]


def drawn(folder: Path, first: int, count: int | None, label: str | None = None) -> Labelled:
    paths = tl.load_images(folder).distinct().paths
    order = np.random.default_rng(1).permutation(len(paths))[first:][:count]
    return [(paths[i], label or folder.name) for i in order]


def by_class(folder: Path, first: int = 0, count: int | None = None) -> dict[str, Labelled]:
    return {each.name: drawn(each, first, count) for each in sorted(folder.iterdir())}


def joined(classes: dict[str, Labelled]) -> Labelled:
    return [image for own in classes.values() for image in own]


def xrays(data: Path) -> tuple[Labelled, Labelled, dict[str, Labelled]]:
    training, held = (joined(by_class(data / "xrays" / split, 0, 100)) for split in ("train", "val"))
    return training, held, by_class(data / "xrays" / "external")


def pacs(data: Path) -> tuple[Labelled, Labelled, dict[str, Labelled]]:
    """Dogs are cartoons and horses photographs, 95 times in 100."""
    training, held, test = [], [], {}
    for animal, usual in {"dog": "cartoon", "horse": "photo"}.items():
        for style in "cartoon", "photo":
            folder, (n_training, n_held) = data / "pacs" / style / animal, (95, 38) if style == usual else (5, 2)
            training, held = training + drawn(folder, 0, n_training), held + drawn(folder, 95, n_held)
            test[f"{style} {animal}"] = drawn(folder, 133, None)
    return training, held, test


def bar(data: Path) -> tuple[Labelled, Labelled, dict[str, Labelled]]:
    training, held = (joined(by_class(data / "bar" / "train", *part)) for part in ((0, 50), (50, 25)))
    return training, held, by_class(data / "bar" / "test")


def pretrained() -> SplitModel:
    model = tl.load_model(NETWORK)
    return tl.load_model(model.network, transform=at_size(model.preprocess, SIZE))


def fine_tuned(start: SplitModel, training: Labelled, kept: Path) -> SplitModel:
    names, labels = np.unique([name for _, name in training], return_inverse=True)
    network = copy.deepcopy(start.network)
    torch.manual_seed(0)
    network.fc = torch.nn.Linear(network.fc.in_features, len(names), device=start.device)
    if not kept.exists():
        fine_tune(network, torch.stack(list(map(start.preprocess, tl.load_images(training)))), labels, 0)
        torch.save(network.state_dict(), kept)
    return tl.load_model(network, weights=kept, transform=start.preprocess, class_names=names.tolist())


def accuracies(model: SplitModel, test: dict[str, Labelled]) -> dict[str, float]:
    answers = {name: extract(model, images).logits.argmax(1).cpu().numpy() for name, images in test.items()}
    return {name: float(np.mean(own == model.classes.index(test[name][0][1]))) for name, own in answers.items()}


def real_set(name: str, data: Path, pages: Path) -> None:
    """The repairs are for the suspects of all the findings of the gravest kind that has any."""
    (training, held, test), start = {"xrays": xrays, "pacs": pacs, "bar": bar}[name](data), pretrained()
    audit = tl.Audit(fine_tuned(start, training, pages / f"{name}.pt")).fit(training, held)
    (pages / f"{name}.html").write_text(audit.page(), encoding="utf-8")
    audit.save(pages / f"{name}.audit")
    result = {"findings": json.loads(audit.findings.to_json(orient="records")), "verdicts": {}, "repairs": {}}
    result["images"] = {"training": len(training), "held out": len(held)} | {k: len(v) for k, v in test.items()}
    result["accuracy"] = {"as trained": accuracies(audit.model, test)}
    named = audit.findings.dropna(subset="suspect")
    suspects = named.suspect[named.kind.isin(named.kind[:1])].tolist()
    for method in ("head", "auto") if suspects else ():
        try:
            with warnings.catch_warnings(action="ignore"):
                repair = audit.repair(suspects, method, start if method == "auto" else None)
            result["accuracy"][method], result["verdicts"][method] = accuracies(repair.model, test), repair.summary
            result["repairs"][method] = {name: getattr(repair, name) for name in ("method", "verdict", "objection")}
        except ValueError as refusal:
            result["verdicts"][method] = str(refusal)
    (RESULTS / f"{name}.json").write_text(json.dumps(result, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def clean_set(data: Path, seed: int, count: int | None) -> tuple[Labelled, Labelled, list[str]]:
    """Two to five of the classes, with `count` images of each. Three in ten are held out."""
    folders = sorted(each for each in data.iterdir() if each.is_dir())
    generator = np.random.default_rng(seed)
    chosen = [folders[i] for i in generator.choice(len(folders), 2 + seed % 4, replace=False)]
    training, held = [], []
    for folder in chosen:
        images = drawn(folder, 0, None)
        images = [images[i] for i in generator.permutation(len(images))[:count]]
        n_held = round(0.3 * len(images))
        training += images[n_held:]
        held += images[:n_held]
    return training, held, [folder.name for folder in chosen]


def clean(data: Path, flowers: Path, pages: Path) -> None:
    """ImageNet classes under the pretrained network, and flowers under a new head. No test on pixels is made."""
    start = pretrained()
    rows = []
    for seed in *FLOWER_SEEDS, *IMAGENET_SEEDS:
        if seed in FLOWER_SEEDS:
            training, held, names = clean_set(flowers, seed, None)
            model = train_head(start, training, [names.index(name) for _, name in training], names)
        else:
            training, held, names = clean_set(data, seed, 45)
            model = tl.load_model(start.network, transform=start.preprocess, class_names=Classes.imagenet().wordnet_ids)
        with warnings.catch_warnings(action="ignore"):
            audit = tl.Audit(model, n_concepts=24, seed=seed, budget=0).fit(training, held)
        alarms = audit.findings[audit.findings.kind.isin(SHORTCUT_KINDS)]
        if len(alarms):
            (pages / f"clean-{seed}.html").write_text(audit.page(), encoding="utf-8")
        rows.append({"seed": seed, "classes": " ".join(names), "alarms": len(alarms), "text": " ".join(alarms.text)})
        pd.DataFrame(rows).to_csv(RESULTS / "clean.csv", index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", choices=["xrays", "pacs", "bar", "clean"])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--flowers", type=Path)
    parser.add_argument("--pages", type=Path, required=True)
    options = parser.parse_args()
    for folder in RESULTS, options.pages:
        folder.mkdir(parents=True, exist_ok=True)
    for each in options.sets:
        if each == "clean":
            clean(options.data, options.flowers, options.pages)
        else:
            real_set(each, options.data, options.pages)
