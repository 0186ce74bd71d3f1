"""The audit against known answers: does it find a planted shortcut, repair it, and clear an innocent model?"""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from ..audit import LEAST_EFFECT, Audit
from ..auditing.pixel_tests import interval
from ..auditing.planting import GLOBAL, LOCAL
from ..auditing.refitting import Effects, Head, group_weights, refit
from ..auditing.repair import head_of, repair
from ..explainer import ConceptDictionary
from ..images import load_images
from ..models import Activations, SplitModel
from .biased_task import NAMES, ON_LAYER3, BiasedTask, Trained
from .registry import Figures, ModelResults, experiment
from .trial import HeldOutTrial, Record

MARKS = ("stamp", "text", "square", "border", "tint", "compression", "blur", "background")
Labelled = tuple[torch.Tensor, np.ndarray]  # inputs, and their labels

FIRST = 5  # suspects of the class, among which the truth picks
TOOK = 0.1  # of worst-group accuracy is lost by a model that took the shortcut
REMEDIES = {
    "as_trained": "as trained",
    "random_suspects": "repaired for other suspects",
    "subtracted": "concept subtracted",
    "projected": "concept projected out",
    "refit_alone": "last layer refitted",
    "group_labels": "refitted on true groups",
    "repaired": "repaired",
    "without_marks": "trained without marks",
}


def _plot(results: ModelResults) -> Figures:
    from ..views.audits import remedies

    took = results.tables["planted"].query("took and rate == 0.8")
    columns = {f"worst_{name}": words for name, words in REMEDIES.items()}
    return {"planted": remedies(took.rename(columns=columns), list(columns.values()))} if len(took) else {}


@experiment("planted", varied="mark", values=MARKS, plot=_plot)
def planted(
    trial: HeldOutTrial, mark: str, rival: str = "", head: str = ON_LAYER3, rate: float = 0.8, seed: int = 0
) -> list[Record]:
    """Train with the mark on `rate` of the trial's class, audit, and score each remedy on four held-out groups."""
    task = BiasedTask.of(trial, rival, head, seed)
    biased, has_mark = task.trained(mark, rate), task.has_mark(rate)
    record: Record = {
        "mark": mark,
        "kind": "global" if mark in GLOBAL else "local",
        "head": head,
        "rate": rate,
        "seed": seed,
    }
    record |= _scores("as_trained", task, _predicted(biased.held))
    record |= _scores("without_marks", task, _predicted(task.trained(mark, 0).held))
    record["took"] = bool(record["worst_without_marks"] - record["worst_as_trained"] >= TOOK - 1e-9)

    if not (record["took"] or (head, rate) == (ON_LAYER3, 0.8)):  # those show how small a mark can be found
        return [record]

    held = biased.held.inputs(), np.tile(task.held_labels, 2)
    audit = _audit(task, biased.model, (biased.training.inputs(), task.labels), held)
    readings, first = audit.readings, _first_suspects(audit)
    picked = max(first, key=lambda number: _auroc(has_mark, _strengths(audit, number)[~readings.held]), default=None)
    is_marked = np.arange(len(biased.held)) >= len(task.held)
    if picked is not None:
        row = (audit.test(picked) if record["took"] else audit.suspects).loc[picked]
        record |= {name: _plain(row[name]) for name in ("rank", "layer", "verdict", "same_place", "same_pixels")}
        record["auroc"] = _auroc(is_marked, _strengths(audit, picked)[readings.held])
    if not record["took"]:
        return [record]

    features = readings.features[readings.held]
    record |= _scores("repaired", task, _repaired(audit, picked).predict(features))
    others = [_scores("random_suspects", task, _repaired(audit, n).predict(features)) for n in first if n != picked]
    record |= {name: float(np.mean([each[name] for each in others])) for name in (others[0] if others else ())}
    head_now, training = _repaired(audit, None), readings.features[~readings.held]
    for name, weights in (
        ("refit_alone", np.ones(len(training))),
        ("group_labels", group_weights(task.labels, has_mark)),
    ):
        record |= _scores(
            name,
            task,
            refit(head_now, training, task.labels, weights, Effects.none(training.shape[1])).predict(features),
        )
    for name, changed in _without_the_concept(biased, has_mark, features, seed).items():
        record |= _scores(name, task, head_now.predict(changed))
    return [record]


@experiment("unmoved", varied="mark", values=MARKS[:4])
def unmoved(
    trial: HeldOutTrial, mark: str, rival: str = "", head: str = ON_LAYER3, rate: float = 0.8, seed: int = 0
) -> list[Record]:
    """Audit marked images with a model that was trained without marks, if the mark measurably leaves it unmoved:
    in both classes, the interval of the change in its probability lies within the least effect."""
    if mark not in LOCAL:
        raise ValueError(f"{mark!r} has no place to cut out, so it is never called relied on.")
    task = BiasedTask.of(trial, rival, head, seed)
    innocent, has_mark, n_held = task.trained(mark, 0), task.has_mark(rate), len(task.held)
    plain, marked = innocent.held.logits.softmax(1)[:, 0].cpu().numpy().reshape(2, -1)
    changes = [interval((marked - plain)[task.held_labels == label]) for label in (0, 1)]
    record: Record = {"mark": mark, "head": head, "seed": seed, "moved": max(abs(each.mean) for each in changes)}
    record["unmoved"] = all(each.low > -LEAST_EFFECT and each.high < LEAST_EFFECT for each in changes)
    if not record["unmoved"]:
        return [record]
    half = np.arange(len(has_mark)) % 2 == 0  # enough to find the mark in
    training = torch.cat([task.marked(task.training[half & has_mark], mark), task.training[half & ~has_mark]])
    held_marks = np.arange(n_held) < rate * (task.held_labels == 0).sum()
    held = innocent.held[np.arange(n_held) + n_held * held_marks].inputs()
    audit = _audit(task, innocent.model, (training, task.labels[half]), (held, task.held_labels))
    readings, truth = audit.readings, has_mark[half]
    picked = max(_first_suspects(audit), key=lambda number: _auroc(truth, _strengths(audit, number)[~readings.held]))
    row = audit.test(picked).loc[picked]
    record["auroc"] = _auroc(held_marks, _strengths(audit, picked)[readings.held])
    return [record | {name: _plain(row[name]) for name in ("verdict", "hide", "paste")}]


def _audit(task: BiasedTask, model: SplitModel, training: Labelled, held: Labelled) -> Audit:
    audit = Audit(model, seed=task.seed, budget=0).fit(load_images([training]), load_images([held]))
    if len(audit.readings.labels) < len(training[1]) + len(held[1]):
        raise ValueError("Some of the images are copies of others, once cropped.")
    return audit


def _first_suspects(audit: Audit) -> list[int]:
    table = audit.suspects
    return table.index[(table["class"] == NAMES[0]) & (table["rank"] <= FIRST)].tolist()


def _strengths(audit: Audit, number: int) -> np.ndarray:
    return audit.readings.strengths[:, audit.records.suspects[number].concept]


def _auroc(truth: np.ndarray, strengths: np.ndarray) -> float:
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(truth, strengths))


def _repaired(audit: Audit, number: int | None) -> Head:
    """The last layer as it is, where there is no suspect or the repair is refused."""
    module = audit.model.network
    with suppress(ValueError), warnings.catch_warnings(action="ignore"):
        module = module if number is None else repair(audit.readings, {number: audit.records.suspects[number]}).module
    return head_of(module.fc)


def _without_the_concept(
    biased: Trained, has_mark: np.ndarray, features: np.ndarray, seed: int
) -> dict[str, np.ndarray]:
    """The usual remedies, with a sparse dictionary of the last layer. The truth picks among all its concepts."""
    dictionary = ConceptDictionary(biased.model, "sparse", 48, seed).fit(biased.training)
    concept = np.argmax([_auroc(has_mark, own) for own in dictionary.maps(biased.training).mean((2, 3)).T])
    vector, amounts = dictionary.concept_vectors[concept], dictionary.maps(biased.held)[:, concept].mean((1, 2))
    # Projection keeps the unmarked images' mean amount, or it would shift every logit.
    usual = biased.training.maps.mean((2, 3)).cpu().numpy()[~has_mark].mean(0)
    along = (features - usual) @ vector
    return {"subtracted": features - np.outer(amounts, vector), "projected": features - np.outer(along, vector)}


def _predicted(activations: Activations) -> np.ndarray:
    return activations.logits.argmax(1).cpu().numpy()


def _scores(name: str, task: BiasedTask, predicted: np.ndarray) -> dict[str, float]:
    """From the predictions for the held-out images, plain and then marked."""
    right = predicted.reshape(2, -1) == task.held_labels
    groups = [own[task.held_labels == label].mean() for own in right for label in (0, 1)]
    return {f"worst_{name}": float(min(groups)), f"unmarked_{name}": float(right[0].mean())}


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
