"""The records of the release in which an explainer's concepts and its target were one."""

import os
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from .. import storage
from ..concepts import Bottleneck, Concepts, Gallery
from ..concepts.fitting import warn_of_a_far_baseline
from ..concepts.record import dead_concepts
from ..concepts.sample import ImageSample, Summary, summarise
from ..explainer import Explainer
from ..importance import Importance, ImportanceInputs
from ..importance.ranking import statistics
from ..models.activations import Activations, Images
from ..models.split import SplitModel
from ..reducers import Reducer
from ..storage.recipes import build_method


@dataclass(frozen=True, eq=False)
class Findings:
    vectors: np.ndarray
    statistics: dict[str, np.ndarray]
    galleries: list[Gallery]
    mean_row: np.ndarray
    fingerprints: np.ndarray
    count_curve: dict[str, np.ndarray]


def _findings(concepts: Concepts, columns: dict[str, np.ndarray]) -> Findings:
    return Findings(
        concepts.vectors, columns, concepts.galleries, concepts.mean_row, concepts.fingerprints, concepts.count_curve
    )


def findings_of(explainer: Explainer) -> Findings:
    return _findings(explainer.fitted, explainer.statistics)


class Evidence(ImportanceInputs):
    def __init__(
        self,
        bottleneck: Bottleneck,
        survey: Summary,
        activations: Activations,
        rows: Tensor,
        background: Images,
        seed: int,
    ) -> None:
        super().__init__(bottleneck, survey, activations, rows, background, seed)


def survey_of(inputs: ImportanceInputs) -> Summary:
    return inputs.summary


def survey(bottleneck: Bottleneck, images: ImageSample, n_concepts: int) -> Summary:
    return summarise(bottleneck.reducer, images, n_concepts, bottleneck)


def gather(evidence: ImportanceInputs, importance: Importance, count_curve: dict[str, np.ndarray]) -> Findings:
    summary, rows = evidence.summary, evidence.activations.rows
    vectors = evidence.bottleneck.concept_vectors(rows)
    columns = statistics(evidence, importance, dead_concepts(summary.peaks, vectors).cpu().numpy())
    warn_of_a_far_baseline(evidence.bottleneck.reducer, len(vectors), rows)
    mean_row = summary.mean_row.cpu().numpy()
    return Findings(vectors.cpu().numpy(), columns, summary.galleries, mean_row, summary.fingerprints, count_curve)


@dataclass(frozen=True)
class Stored:
    model: SplitModel
    method: str
    seed: int
    bottleneck: Bottleneck
    findings: Findings


def save(path: str | os.PathLike[str], stored: Stored, pictures: bool) -> None:
    found, reducer = stored.findings, stored.bottleneck.reducer
    dead = found.statistics["dead"]
    concepts = Concepts(
        reducer, found.vectors, dead, found.galleries, found.mean_row, found.fingerprints, found.count_curve, None
    )
    ranking = storage.Ranking(stored.bottleneck.target, stored.bottleneck.versus, found.statistics)
    method = replace(build_method(stored.method, None, reducer), name=stored.method)
    storage.write(path, storage.Saved(stored.model, method, stored.seed, concepts, ranking), pictures)


def load(path: str | os.PathLike[str], model: SplitModel | None, reducer: Reducer | None) -> Stored:
    explainer = Explainer.load(path, model, reducer)
    return Stored(explainer.model, explainer.method.name, explainer.seed, explainer.bottleneck, findings_of(explainer))
