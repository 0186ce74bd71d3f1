"""A model before and after its repair, on a test set of the user's."""

import warnings
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from ...images import load_images
from ...images.labels import header_key
from ...images.splits import parts_of
from ...models import SplitModel
from ...models.activations import Images
from ..data.audited_images import AuditedImages
from ..data.contents import Contents
from ..data.labelled import required_outcomes
from ..intervene.evaluation import Classifier
from ..quality.groups import groups_in
from .verdict import MIN_GROUP_SIZE, WITH, Group, worst_group_change

SPECIFICITY = 0.9  # a usual operating point in screening
N_THRESHOLD_ROUNDS = 20  # Two classes need one. More classes settle within a few.
MODELS = ["before", "after", "threshold_moved"]


def labelled_test_set(
    model: SplitModel,
    given: Images,
    groups: str | Sequence[str] | None,
    default_groups: Collection[str],
    fitted_digests: Collection[str],
) -> AuditedImages:
    """`Repair.evaluate` says which images count. Unknown labels and columns are refused."""
    images = load_images(given)
    is_test = np.array(parts_of(images)) == "test"
    images = (images[np.flatnonzero(is_test)] if is_test.any() else images).distinct()
    is_new = np.array([source.content_hash() not in fitted_digests for source in images.sources])
    if not is_new.any():
        raise ValueError("The repair was fitted on all of these images. Give a test set that it has not seen.")
    if not is_new.all():
        warnings.warn(f"Left out: {(~is_new).sum()} test images, on which the repair was fitted.", stacklevel=1)
    images = images[np.flatnonzero(is_new)]
    if groups is None:
        groups = [name for name in default_groups if header_key(name) in map(header_key, images.columns)]
    columns = [groups] if isinstance(groups, str) else groups
    labels = required_outcomes(model.classes, images)
    if len(np.unique(labels)) < 2:
        raise ValueError("A test set needs labelled images of two classes or more.")
    held = np.ones(len(labels), bool)
    return AuditedImages(images, [], labels, held, model.classes.outcomes, [], groups=groups_in(images, columns))


def evaluate(original: SplitModel, repaired: SplitModel, data: AuditedImages) -> pd.DataFrame:
    """`Repair.evaluate` describes the table."""
    contents = Contents(original.preprocess, data, original.loader)
    everything = np.arange(len(data.labels))
    before = Classifier(original).predict_images(contents, everything).logits
    after = Classifier(repaired).predict_images(contents, everything).logits
    return scores(data, before, after)


def scores(data: AuditedImages, before: np.ndarray, after: np.ndarray) -> pd.DataFrame:
    """From each model's logits, as images x outcomes."""
    all_logits = [before, after, with_moved_threshold(before, after.argmax(1))]
    hits = [logits.argmax(1) == data.labels for logits in all_logits]

    def lowest_accuracy(groups: dict[str, np.ndarray]) -> dict[str, float]:
        paired = {title: Group(0, "", WITH, own, *(each[own] for each in hits)) for title, own in groups.items()}
        change = worst_group_change(paired)
        row = {name: min(each[own].mean() for own in groups.values()) for name, each in zip(MODELS, hits)}
        n_images = len(groups[change.title_after])
        return {"images": n_images, **row, "change_low": change.low, "change_high": change.high}

    classes = _members(data, None)
    cells = {title: own for column in data.groups for title, own in _members(data, column).items()}
    rows = {"accuracy": lowest_accuracy({"": np.arange(len(data.labels))})}
    if measured := {title: own for title, own in (classes | cells).items() if len(own) >= MIN_GROUP_SIZE}:
        rows["worst group"] = lowest_accuracy(measured)
    rows |= _ranking_scores(data, all_logits)
    rows |= {f"accuracy: {title}": lowest_accuracy({title: own}) for title, own in (classes | cells).items()}
    return pd.DataFrame.from_dict(rows, "index").astype({"images": int}).rename_axis("measure")


def as_text(table: pd.DataFrame) -> str:
    """What `evaluate` gives, with a sentence if moving the threshold does as well."""
    shown = table.rename(columns=lambda name: name.replace("_", " ")).rename_axis(None)
    lines = ["Your test set:", shown.to_string(float_format="{:z.2f}".format, na_rep="")]
    lines.append(
        "“Threshold moved” is the control: the audited model, made to predict each class as often as the new one."
    )
    if "worst group" in table.index:
        worst = table.loc["worst group"]
        if worst.before < worst.after <= worst.threshold_moved:
            lines.append("The repair does no more for the worst group than moving the threshold does.")
    return "\n".join(lines)


def with_moved_threshold(logits: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The logits with a constant added to each class's, so that it is predicted about as often as it is in `like`."""
    moved = logits.astype(float)
    classes, counts = np.unique(like, return_counts=True)
    for _ in range(N_THRESHOLD_ROUNDS if logits.shape[1] > 2 else 1):
        top_two = np.partition(moved, -2, axis=1)[:, -2:]
        own = moved[:, classes]
        leads = own - np.where(own == top_two[:, 1:], top_two[:, :1], top_two[:, 1:])
        offsets = [-np.quantile(lead, 1 - count / len(like)) for lead, count in zip(leads.T, counts)]
        moved[:, classes] += np.array(offsets) / 2  # Each class's rivals move too.
    return moved


def _members(data: AuditedImages, column: str | None) -> dict[str, np.ndarray]:
    """The images of each class, or of each class and value of the column."""
    cells = data.groups[column] if column else [""] * len(data.labels)
    members = pd.DataFrame({"label": data.labels, "cell": cells}).groupby(["label", "cell"]).indices
    return {
        data.class_name(label) + (f", {column} = {cell}" if column else ""): own
        for (label, cell), own in members.items()
    }


def mean_auc(labels: np.ndarray, logits: np.ndarray) -> float:
    """Of each class against the rest."""
    from sklearn.metrics import auc

    return float(np.mean([auc(*curve) for curve in _roc_curves(labels, logits).values()]))


def _roc_curves(labels: np.ndarray, logits: np.ndarray) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """By class: the rates of false alarms, and of hits."""
    from scipy.special import log_softmax
    from sklearn.metrics import roc_curve

    log_probabilities = log_softmax(logits.astype(float), 1)
    return {
        label: roc_curve(labels == label, log_probabilities[:, label], drop_intermediate=False)[:2]
        for label in np.unique(labels).tolist()
    }


def _ranking_scores(data: AuditedImages, all_logits: list[np.ndarray]) -> dict[str, dict[str, float]]:
    """No threshold changes these, so they are not given for a moved one."""
    rows: dict[str, dict[str, float]] = {"AUC": {"images": len(data.labels)}}
    for name, logits in zip(MODELS[:2], all_logits):
        rows["AUC"][name] = mean_auc(data.labels, logits)
        for label, (alarms, hits) in _roc_curves(data.labels, logits).items():
            title = f"sensitivity at {SPECIFICITY:.0%} specificity: {data.class_name(label)}"
            is_specific = alarms.round(9) <= round(1 - SPECIFICITY, 9)
            rows.setdefault(title, {"images": (data.labels == label).sum()})[name] = hits[is_specific].max()
    return rows
