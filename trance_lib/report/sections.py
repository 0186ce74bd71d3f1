"""The measurements behind one section of the report, which covers the images of one label."""

import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..concepts.sample import fingerprints, images_that_fit
from ..explainer import Explainer
from ..explanation import Explanation
from ..images import ImageSet
from ..metrics import faith
from ..metrics.evaluation import measure, null_controls, scorecard
from ..models import Activations, Classes, SplitModel, stream
from ..models.activations import joined
from ..models.probabilities import top_class
from ..reducers import FitWarning
from ..utils.messages import telling_names

NO_LABEL = "no label"  # the title of the images that have none

# These were chosen to keep a section quick to compute and to read.
MAX_IMAGES_PER_LABEL = 400
MIN_IMAGES_TO_FIT = 9  # If fewer would be left, none is held out.
N_EXAMPLES = 3
N_SPARSE_CONCEPTS = 12


class LabelGroup(NamedTuple):
    """The images that have one label."""

    title: str
    images: ImageSet
    label_index: int | None = None  # the model's class that the label names, if there is one
    is_held: np.ndarray | None = None  # the user's split, if there is one


class ExplainedImage(NamedTuple):
    name: str
    explanation: Explanation


@dataclass(frozen=True)
class Section:
    group: LabelGroup
    explainer: Explainer
    target_reason: str
    predictions: Counter[int]  # how often each of the model's outcomes is predicted
    n_fit: int
    n_held: int
    n_copies: int
    scores: pd.DataFrame | None  # None if no image is held out
    logits: np.ndarray  # of the held-out images, or else of the fitted ones
    rebuilt_logits: np.ndarray  # the same, from the concepts alone
    highest_logit: list[ExplainedImage]
    largest_residual: list[ExplainedImage]
    fit_warnings: list[str]


class _Sample(NamedTuple):
    fit: Activations
    held: Activations
    n_copies: int


def label_groups(classes: Classes, images: ImageSet, is_held: np.ndarray | None) -> list[LabelGroup]:
    """The images of each label, with their part of the split `is_held`. Refuses a label that is out of range."""
    positions = defaultdict(list)
    for position, label in enumerate(images.labels):
        positions[label].append(position)

    groups = []
    for label in sorted(positions, key=lambda label: (label is None, label)):
        members = images[positions[label]]
        matches = {classes.match(each) for each in {source.label for source in members.sources}}
        group = LabelGroup(
            title=NO_LABEL if label is None else label,
            images=members,
            label_index=matches.pop() if len(matches) == 1 else None,
            is_held=None if is_held is None else is_held[positions[label]],
        )
        groups.append(group)
    return groups


def explain_group(
    model: SplitModel,
    group: LabelGroup,
    target: int | None,
    method: str,
    n_concepts: int | str | None,
    seed: int,
    unreadable: dict[str, str] | None = None,
) -> Section:
    """Fit concepts on some of the group's images, and score them on the others. `unreadable` is as for `stream`."""
    fit, held, n_copies = _read_sample(model, group, seed, unreadable)
    predictions = Counter(top_class(fit.logits).tolist() + top_class(held.logits).tolist())
    target, target_reason = _choose_target(model, target, group.label_index, predictions)

    explainer = Explainer(model, method, n_concepts, seed)
    if n_concepts is None:  # The default is lowered for a narrow layer or few images. A user's count never is.
        default = N_SPARSE_CONCEPTS if explainer.method.name == "sparse" else explainer.n_concepts
        explainer.n_concepts = min(default, model.map_shape[0], len(fit.rows))

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        explainer.fit(fit, target)
        candidates = held if len(held) else fit
        logits, rebuilt_logits, _ = measure(explainer.bottleneck, candidates)
        highest_logit = _explain_top_images(explainer, candidates, logits)
        largest_residual = _explain_top_images(explainer, candidates, np.abs(logits - rebuilt_logits))
    fit_warnings = [str(warning.message) for warning in caught if warning.category is FitWarning]

    return Section(
        group=group,
        explainer=explainer,
        target_reason=target_reason,
        predictions=predictions,
        n_fit=len(fit),
        n_held=len(held),
        n_copies=n_copies,
        scores=_scores(explainer, held) if len(held) else None,
        logits=logits,
        rebuilt_logits=rebuilt_logits,
        highest_logit=highest_logit,
        largest_residual=largest_residual,
        fit_warnings=list(dict.fromkeys(fit_warnings)),
    )


def _read_sample(model: SplitModel, group: LabelGroup, seed: int, unreadable: dict[str, str] | None) -> _Sample:
    """The activations of a seeded sample of the group, divided by the user's split if there is one."""
    order = np.random.default_rng(seed).permutation(len(group.images))
    max_images = min(MAX_IMAGES_PER_LABEL, images_that_fit(model.bytes_an_image))
    if group.is_held is None:
        sample, n_copies = _read_distinct(model, group.images[order[:max_images]], unreadable)
        n_held = _held_out_count(len(sample))
        return _Sample(sample[n_held:], sample[:n_held], n_copies)

    if group.is_held.all():
        raise ValueError(
            "Your split holds out all of its images, so there are none to find concepts in: "
            "add training images, or give the images without a split."
        )
    held_positions = order[group.is_held[order]][: max_images // 4]
    fit_positions = order[~group.is_held[order]][: max_images - len(held_positions)]
    # The training images come first, so a held-out copy of one is the one that is dropped.
    sample, n_copies = _read_distinct(model, group.images[np.concatenate([fit_positions, held_positions])], unreadable)
    held_sources = set(group.images[held_positions].sources)
    is_held = np.array([photo.origin is not None and photo.origin.source in held_sources for photo in sample.photos])
    fit = sample[np.flatnonzero(~is_held)]
    if len(fit) < 2:
        raise ValueError(f"Too few training images in your split: {len(fit)} different and readable. Concepts need 2.")
    return _Sample(fit, sample[np.flatnonzero(is_held)], n_copies)


def _read_distinct(model: SplitModel, images: ImageSet, unreadable: dict[str, str] | None) -> tuple[Activations, int]:
    """The activations of the first copy of each image, and the number of other copies."""
    batches = []
    seen: set[int] = set()
    n_read = 0
    for batch in stream(model, images, unreadable=unreadable, with_pictures=True):
        n_read += len(batch)
        kept = []
        for position, fingerprint in enumerate(fingerprints(batch).tolist()):
            if fingerprint not in seen:
                seen.add(fingerprint)
                kept.append(position)
        batches.append(batch[np.array(kept, int)])

    if len(seen) < 2:
        message = f"Too few images: {len(seen)} different and readable. Concepts need 2."
        if unreadable and n_read < len(images):
            message += f" {list(unreadable.values())[-1]}"
        raise ValueError(message)
    return joined(batches), n_read - len(seen)


def _held_out_count(n_images: int) -> int:
    """A quarter of the images, or as many as Coherence needs if that leaves plenty to fit on."""
    quarter = n_images // 4
    if n_images >= faith.MIN_IMAGES + 2 * MIN_IMAGES_TO_FIT:
        return max(faith.MIN_IMAGES, quarter)
    if n_images - quarter >= MIN_IMAGES_TO_FIT:
        return quarter
    return 0


def _choose_target(
    model: SplitModel, requested: int | None, label_index: int | None, predictions: Counter[int]
) -> tuple[int, str]:
    """The class to explain, and the reason for the choice."""
    if requested is not None:
        return requested, "the class that was asked for"
    if label_index is not None:
        return label_index, "the class that the images are labelled as"
    total = predictions.total()
    if len(model.classes) == 1:
        return 0, f"the model's only class, predicted for {predictions[1]} of {total} images"
    commonest = min(predictions, key=lambda outcome: (-predictions[outcome], outcome))
    return commonest, f"the class that the model predicts most often, for {predictions[commonest]} of {total} images"


def _explain_top_images(explainer: Explainer, images: Activations, values: np.ndarray) -> list[ExplainedImage]:
    names = telling_names([photo.path for photo in images.photos])
    return [ExplainedImage(names[i], explainer.explain(images[i])) for i in np.argsort(-values)[:N_EXAMPLES]]


def _scores(explainer: Explainer, held: Activations) -> pd.DataFrame:
    """A row for the explainer and one for each control. With few images, only the scores that need no more."""
    if len(held) >= faith.MIN_IMAGES:
        return scorecard({explainer.method.name: explainer}, held)
    bottlenecks = {explainer.method.name: explainer.bottleneck} | null_controls(explainer)
    rows = {}
    for name, bottleneck in bottlenecks.items():
        measured = measure(bottleneck, held)
        rows[name] = {"fidelity": float(faith.fidelity(measured.reference, measured.predicted)), **measured.scores}
    return pd.DataFrame(rows).T
