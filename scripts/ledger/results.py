"""The result files, and estimates with intervals from them."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from trance_lib.experiments.published import printed
from trance_lib.metrics import faith

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / "results"
R50, INCEPTION = "resnet50.tv_in1k", "inception_v3.tv_in1k"
NETWORKS = {R50: "ResNet-50", INCEPTION: "InceptionV3"}
PRINTED = {R50: "trance_table2", INCEPTION: "trance_table3"}
A1_R18, A1_R50, A1 = "resnet18.a1_in1k", "resnet50.a1_in1k", "five-classes"
UNCENTRED, OURS = "uncentred", "ours"  # the two readings of Coherence
CONCEPT_METHODS = {"trance": "TraNCE", "ice-nmf": "NMF", "ice-pca": "PCA", "craft": "CRAFT", "ace": "ACE on segments"}


@dataclass(frozen=True)
class Estimate:
    """A figure in points with its bootstrap samples, which pair up when estimates are subtracted."""

    value: float
    samples: np.ndarray

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.samples - other.samples)

    @property
    def low(self) -> float:
        return float(np.quantile(self.samples, 0.025))

    @property
    def high(self) -> float:
        return float(np.quantile(self.samples, 0.975))

    def __format__(self, sign: str) -> str:
        return f"{self.value:{sign}.1f} [{self.low:{sign}.1f}, {self.high:{sign}.1f}]"


@cache
def table(name: str, study: str = "paper-networks") -> pd.DataFrame:
    return pd.read_csv(RESULTS / study / f"{name}.csv")


def uncentred_faith(reference: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return (faith.fidelity(reference, predicted) + faith.uncentred_coherence(reference, predicted)) / 2


SCORES = {
    UNCENTRED: uncentred_faith,
    OURS: faith.faith,
    "fidelity": faith.fidelity,
    f"{UNCENTRED} coherence": faith.uncentred_coherence,
    f"{OURS} coherence": faith.coherence,
}


@cache
def estimate(experiment: str, model: str, variant: str, score: str, images: int | None = None) -> Estimate:
    """The mean over classes and seeds, resampling the held-out images within each class.

    `score` is one of `SCORES`: a reading of Coherence stands for Faith under it. The classes are those of Table II.
    """
    samples = [faith.resampled(SCORES[score], *each) for each in logits(experiment, model, variant, images)]
    return Estimate(points(experiment, model, variant, score, images), 100 * np.mean(samples, axis=0))


@cache
def points(experiment: str, model: str, variant: str, score: str, images: int | None = None) -> float:
    """The value of `estimate`, without the time that its interval takes."""
    return 100 * np.mean([SCORES[score](*each).mean() for each in logits(experiment, model, variant, images)])


@cache
def logits(experiment: str, model: str, variant: str, images: int | None) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each class: the true ones, and a row of rebuilt ones for each seed."""
    rows, pairs = (
        table("predictions").query("experiment == @experiment and model == @model and variant == @variant"),
        [],
    )
    for _, group in rows[rows.wordnet_id.isin(printed("trance_table2").wordnet_id)].groupby("class"):
        reference, predicted = (
            np.array(list(map(json.loads, group[c])))[:, :images] for c in ("reference", "predicted")
        )
        pairs.append((reference[0], predicted))
    return pairs


@dataclass(frozen=True)
class Interval:
    """A mean with Student's 95% interval."""

    value: float
    low: float
    high: float

    def __format__(self, form: str) -> str:
        return f"{self.value:{form}} [{self.low:{form}}, {self.high:{form}}]"


def interval(values: pd.Series) -> Interval:
    reach = stats.t.ppf(0.975, len(values) - 1) * values.sem()
    return Interval(values.mean(), values.mean() - reach, values.mean() + reach)


def over_classes(values: pd.Series) -> Interval:
    return interval(values.groupby("class").mean())
