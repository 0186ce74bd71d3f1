"""Whether a model's predictions fit the labels well enough for a test of it to mean anything."""

import shlex
from collections import Counter

import numpy as np

from ...utils.messages import listed
from ..data.audited_images import AuditedImages
from ..detect.statistics import MAX_P_VALUE

# These are judgements.
MIN_INFORMEDNESS = 0.2  # of the way from guessing to no mistakes: 60% accuracy with two classes
MIN_REORDERING_GAIN = 0.5  # in the accuracy of one class, and summed over all
MAX_ORDER_SHOWN = 100  # classes


def doubt_about_accuracy(labels: np.ndarray, predicted: np.ndarray, n_outcomes: int) -> str:
    """Empty if the model is shown to do clearly better than guessing. A prediction of -1 is no class of the labels.

    A guess may favour some classes, as a model does that always gives one answer.
    """
    from scipy.stats import binom

    counts = _confusion(labels, np.where(predicted < 0, n_outcomes, predicted), n_outcomes + 1)
    classes = np.unique(labels)
    shares = counts / counts.sum(1, keepdims=True)
    accuracy = shares[np.arange(len(classes)), classes].mean()
    by_guessing = shares[:, classes].mean()
    hit_rate_by_guessing = (counts.sum(0)[classes] * counts.sum(1)).sum() / len(labels) ** 2
    p_value = binom.sf((predicted == labels).sum() - 1, len(labels), hit_rate_by_guessing)
    is_informed = accuracy > by_guessing + MIN_INFORMEDNESS * (1 - by_guessing)
    if is_informed and p_value < MAX_P_VALUE:
        return ""
    if is_informed:
        return f"With only {len(labels)} images, the model is not shown to do better than guessing. Give more."
    return (
        f"The model is right on only {accuracy:.0%} of a class's images on average, where guessing gets "
        f"{by_guessing:.0%}. Check its weights, its class names and its preprocessing."
    )


def better_order(labels: np.ndarray, predicted: np.ndarray, n_outcomes: int) -> dict[int, int]:
    """For each class that is misplaced, the outcome that stands for it. Empty unless that fits far better."""
    from scipy.optimize import linear_sum_assignment
    from scipy.stats import binom

    classes = np.unique(labels)
    counts = _confusion(labels, predicted, n_outcomes)
    shares = counts / counts.sum(1, keepdims=True)
    rows = np.arange(len(classes))
    staying = 1e-9 * (np.arange(n_outcomes) == classes[:, None])  # In a tie, a class keeps its place.
    outcomes = linear_sum_assignment(shares + staying, maximize=True)[1]
    moved = rows[outcomes != classes]
    gains = shares[rows, outcomes] - shares[rows, classes]
    # One class that is taken for another, which has no images, is a weak class.
    if len(moved) < 2 or min(gains.max(), gains.sum()) <= MIN_REORDERING_GAIN:
        return {}
    won = counts[moved, outcomes[moved]].sum()
    lost = counts[moved, classes[moved]].sum()
    # A sign test, with Bonferroni's correction for all the places that these classes could have gone to.
    if binom.logsf(won - 1, won + lost, 0.5) + len(moved) * np.log(n_outcomes) > np.log(MAX_P_VALUE):
        return {}
    return dict(zip(classes[moved].tolist(), outcomes[moved].tolist()))


def require_class_order(data: AuditedImages, labels: np.ndarray, predicted: np.ndarray, n_logits: int) -> None:
    """Refuse a model whose logits stand for other classes than its class names say."""
    moves = better_order(labels, predicted, len(data.class_names))
    if not moves:
        return
    names = _label_names(data)
    taken = [f"“{names[label]}” for “{names[outcome]}”" for label, outcome in list(moves.items())[:4]]
    order = dict(enumerate(names))
    displaced = iter(set(moves.values()) - set(moves))
    for vacated in set(moves) - set(moves.values()):
        order[vacated] = names[next(displaced)]
    for label, outcome in moves.items():
        order[outcome] = names[label]
    wanted = list(order.values())[-n_logits:]  # A single logit stands for the last outcome.
    if len(wanted) <= MAX_ORDER_SHOWN:
        remedy = f"give --classes {shlex.join(wanted)}, or class_names={wanted!r}"
    else:
        places = [f"“{names[label]}” is logit {outcome}" for label, outcome in list(moves.items())[:MAX_ORDER_SHOWN]]
        remedy = f"give them so that {listed(places)}"
    raise ValueError(
        f"The model takes most images of {listed(taken)}, so its class names are not in the order of its logits. "
        f"To correct the order, {remedy}."
    )


def _label_names(data: AuditedImages) -> list[str]:
    """For each outcome, what the images' labels call it. A model may know its classes only by number."""
    names = list(data.class_names)
    sources = data.sources.sources if data.sources else []
    pairs = Counter((label, source.label.name) for label, source in zip(data.labels.tolist(), sources) if source.label)
    for (label, name), _ in reversed(pairs.most_common()):
        if names[label].isdecimal() or names[label].startswith("not "):
            names[label] = name
    return names


def _confusion(labels: np.ndarray, predicted: np.ndarray, n_outcomes: int) -> np.ndarray:
    """classes with images x outcomes"""
    return np.stack([np.bincount(predicted[labels == label], minlength=n_outcomes) for label in np.unique(labels)])
