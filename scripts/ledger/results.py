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
from trance_lib.study.provenance import read_run_record

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / "results"

# Studies
FULL = "full-scale"
CAPPED = "paper-networks"
FIVE_CLASSES = "five-classes"  # on the a1 weights

RESNET34 = "resnet34.tv_in1k"
RESNET50 = "resnet50.tv_in1k"
INCEPTION = "inception_v3.tv_in1k"
MOBILENET = "mobilenetv2_100.ra_in1k"
RESNET18_A1 = "resnet18.a1_in1k"
RESNET50_A1 = "resnet50.a1_in1k"
NETWORK_NAMES = {
    "resnet18.tv_in1k": "ResNet-18",
    RESNET34: "ResNet-34",
    RESNET50: "ResNet-50",
    "wide_resnet50_2.tv_in1k": "WideResNet-50",
    INCEPTION: "InceptionV3",
    MOBILENET: "MobileNetV2",
}
PRINTED_TABLES = {RESNET50: "trance_table2", INCEPTION: "trance_table3"}

Logits = tuple[np.ndarray, np.ndarray]  # of one class: the true ones, and a row of rebuilt ones for each seed


def uncentred_faith(reference: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return (faith.fidelity(reference, predicted) + faith.uncentred_coherence(reference, predicted)) / 2


# The first three are named as the printed tables' columns, and have the reading of Coherence that fits those.
SCORES = {
    "fidelity": faith.fidelity,
    "coherence": faith.uncentred_coherence,
    "faith": uncentred_faith,
    "our faith": faith.faith,
}


@cache
def table(name: str, study: str = CAPPED) -> pd.DataFrame:
    return pd.read_csv(RESULTS / study / f"{name}.csv")


def full_scale(name: str, **values: object) -> pd.DataFrame:
    """The rows with these values in a table of the full-scale study."""
    return select(table(name, FULL), **values)


def require_finished(study: Path) -> None:
    """A verdict from some of a study's cells would read like one from all of them."""
    if read_run_record(study)["study"]["not_measured"]:
        raise SystemExit(f"The study in {study} is unfinished: its run.json lists the missing cells. Resume it first.")


def select(rows: pd.DataFrame, **values: object) -> pd.DataFrame:
    for column, value in values.items():
        rows = rows[rows[column] == value]
    return rows


def printed_mean(model: str, method: str, score: str) -> float:
    """The mean over the classes of Table II or III. NaN if the method has no printed row."""
    printed_name = "ace" if method == "ice-kmeans" else method
    return select(printed(PRINTED_TABLES[model]), method=printed_name)[score].mean()


def logits_by_class(predictions: pd.DataFrame) -> dict[str, Logits]:
    """From rows of a study's predictions.csv, which has one for each seed."""
    by_class = {}
    for name, rows in predictions.groupby("class"):
        reference = np.array(json.loads(rows.reference.iloc[0]))
        predicted = np.array([json.loads(text) for text in rows.predicted])
        by_class[name] = reference, predicted
    return by_class


@cache
def held_out_logits(experiment: str, model: str, variant: str, study: str = CAPPED) -> dict[str, Logits]:
    """Those of Table II's classes."""
    rows = select(table("predictions", study), experiment=experiment, model=model, variant=variant)
    return logits_by_class(rows[rows.wordnet_id.isin(printed("trance_table2").wordnet_id)])


def first_images(by_class: dict[str, Logits], count: int) -> dict[str, Logits]:
    return {name: (reference[:count], predicted[:, :count]) for name, (reference, predicted) in by_class.items()}


@dataclass(frozen=True)
class Estimate:
    """A score in points with its bootstrap samples. The samples pair up when estimates are subtracted."""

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
        return f"{self.value:{sign}z.1f} [{self.low:{sign}z.1f}, {self.high:{sign}z.1f}]"


def points(by_class: dict[str, Logits], score: str) -> float:
    """The mean of one of `SCORES` over classes and seeds, from 0 to 100."""
    return 100 * np.mean([SCORES[score](*logits).mean() for logits in by_class.values()])


def estimate(by_class: dict[str, Logits], score: str) -> Estimate:
    """The same with its bootstrap samples. Images are resampled within each class."""
    samples = [faith.resampled(SCORES[score], *logits) for logits in by_class.values()]
    return Estimate(points(by_class, score), 100 * np.mean(samples, axis=0))


@dataclass(frozen=True)
class Interval:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float

    def __format__(self, form: str) -> str:
        return f"{self.value:{form}} [{self.low:{form}}, {self.high:{form}}]"


def normal(value: float, standard_error: float = 0) -> Interval:
    half_width = stats.norm.ppf(0.975) * standard_error
    return Interval(value, value - half_width, value + half_width)


def interval(values: pd.Series) -> Interval:
    """Student's interval of the mean."""
    half_width = stats.t.ppf(0.975, len(values) - 1) * values.sem()
    return Interval(values.mean(), values.mean() - half_width, values.mean() + half_width)


def over_classes(values: pd.Series) -> Interval:
    return interval(values.groupby("class").mean())
