"""An explainer's scores on held-out images, next to those of null controls: reducers that learned nothing."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import torch

from ..concepts.bottleneck import Bottleneck
from ..concepts.origin import neutral_row
from ..concepts.sample import fingerprints
from ..models import SplitModel
from ..models.activations import Activations, Images, as_set, stream
from ..reducers import ConstantMean, RandomVectors
from ..utils.torch_state import plain_torch
from . import faith
from .image_scores import SCORES, Comparison

if TYPE_CHECKING:
    from ..explainer import Explainer

CONSTANT = "constant mean"
RANDOM = "random vectors"


class Measurement(NamedTuple):
    """The results of one reducer on a set of images."""

    reference: np.ndarray  # the explained logit of each image
    predicted: np.ndarray  # the same logit, from activations that the concepts rebuild
    scores: dict[str, float]  # those of `image_scores`


class _Accumulator:
    """Builds a `Measurement` batch by batch, and keeps only a few numbers for each image."""

    def __init__(self, bottleneck: Bottleneck) -> None:
        self._bottleneck = bottleneck
        self._batches: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, batch: Activations) -> None:
        rebuilt_logits, squared_error = self._bottleneck.rebuild(batch)
        comparison = Comparison(batch.maps, batch.logits, rebuilt_logits, squared_error)
        values = {name: score.by_image(comparison) for name, score in SCORES.items()}
        values["reference"] = self._bottleneck.score(batch.logits)
        values["predicted"] = self._bottleneck.score(rebuilt_logits)
        for name, tensor in values.items():
            self._batches[name].append(tensor.cpu().double().numpy())

    def result(self) -> Measurement:
        values = {name: np.concatenate(batches) for name, batches in self._batches.items()}
        scores = {name: score.finish(values[name].mean(0)) for name, score in SCORES.items()}
        return Measurement(values["reference"], values["predicted"], scores)


def measure(bottleneck: Bottleneck, activations: Activations) -> Measurement:
    """Compare the network's logits with those that the concepts rebuild.

    Parameters
    ----------
    bottleneck : Bottleneck
        An explainer's, or one of its `null_controls`.
    activations : Activations
        From the model that the reducer was fitted to.

    Returns
    -------
    Measurement
    """
    measurements, _ = _measure_all({"only": bottleneck}, activations.model, activations)
    return measurements["only"]


def null_controls(explainer: Explainer) -> dict[str, Bottleneck]:
    """Two reducers that learned nothing, for the same target as an explainer.

    Parameters
    ----------
    explainer : Explainer

    Returns
    -------
    dict of str to Bottleneck
        "constant mean" rebuilds every position as the mean activation. "random vectors" has random concepts.
    """
    mean_row = torch.from_numpy(explainer.fitted.mean_row).to(explainer.model.device)
    constant = ConstantMean().fit(mean_row[None])
    random = RandomVectors(explainer.n_concepts).draw(mean_row, explainer.seed)
    origin = neutral_row(explainer.model)
    if origin is not None:
        random.offset = origin
    target = explainer.bottleneck.target
    versus = explainer.bottleneck.versus
    return {CONSTANT: Bottleneck(constant, target, versus), RANDOM: Bottleneck(random, target, versus)}


def scorecard(explainers: dict[str, Explainer], images: Images) -> pd.DataFrame:
    """Score several explainers and their null controls on the same images.

    Parameters
    ----------
    explainers : dict of str to Explainer
        They may have different models and targets.
    images
        Whatever `load_images` takes: at least 20 held-out images.

    Returns
    -------
    pandas.DataFrame
        A row for each explainer, followed by the controls of each model and target.
    """
    if not explainers:
        raise ValueError("There is nothing to score: pass a dictionary of fitted explainers.")
    bottlenecks_by_model: dict[SplitModel, dict[str, Bottleneck]] = defaultdict(dict)
    tasks_with_controls: set[tuple[SplitModel, int, int | None]] = set()
    control_names = []
    for name, explainer in explainers.items():
        bottlenecks = bottlenecks_by_model[explainer.model]
        bottlenecks[name] = explainer.bottleneck
        task = (explainer.model, explainer.bottleneck.target, explainer.bottleneck.versus)
        if task in tasks_with_controls:
            continue
        for kind, control in null_controls(explainer).items():
            control_name = f"{kind} ({name})" if tasks_with_controls else kind
            bottlenecks[control_name] = control
            control_names.append(control_name)
        tasks_with_controls.add(task)

    rows = {}
    for model, bottlenecks in bottlenecks_by_model.items():
        images = as_set(model, images)
        measurements, _ = _measure_all(bottlenecks, model, images)
        for name, measured in measurements.items():
            rows[name] = faith.with_intervals(measured.reference, measured.predicted) | measured.scores
    order = list(dict.fromkeys([*explainers, *control_names]))
    return pd.DataFrame(rows).T.loc[order].rename_axis("method")


def evaluate(explainer: Explainer, images: Images) -> pd.Series:
    """The scores that `Explainer.evaluate` describes."""
    bottlenecks = {"explainer": explainer.bottleneck} | null_controls(explainer)
    measurements, image_fingerprints = _measure_all(bottlenecks, explainer.model, images)
    reference, predicted, image_scores = measurements["explainer"]
    scores = faith.with_intervals(reference, predicted) | image_scores
    scores["coherence_chance"] = faith.chance_coherence(len(reference))
    for control, suffix in (CONSTANT, "constant"), (RANDOM, "random"):
        for score in faith.fidelity, faith.coherence, faith.faith:
            scores[f"{score.__name__}_{suffix}"] = float(score(reference, measurements[control].predicted))
    scores["dead_concepts"] = float(explainer.fitted.dead.sum())
    scores["images"] = len(reference)
    scores["images_fitted_on"] = float(np.isin(image_fingerprints, explainer.fitted.fingerprints).sum())
    return pd.Series(scores, name=explainer.method.name)


@plain_torch()
def _measure_all(
    bottlenecks: dict[str, Bottleneck], model: SplitModel, images: Images
) -> tuple[dict[str, Measurement], np.ndarray]:
    """Measure several reducers in one pass over the images. Also returns the images' fingerprints."""
    accumulators = {name: _Accumulator(bottleneck) for name, bottleneck in bottlenecks.items()}
    image_fingerprints = []
    for batch in stream(model, images, with_pictures=True):
        image_fingerprints.append(fingerprints(batch))
        for accumulator in accumulators.values():
            accumulator.add(batch)
    measurements = {name: accumulator.result() for name, accumulator in accumulators.items()}
    return measurements, np.concatenate(image_fingerprints)
