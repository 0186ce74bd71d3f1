"""The papers' experiments. Each takes a `HeldOutTrial` and gives records; notebooks and studies run the same ones."""

import importlib
import pkgutil

from .registry import EXPERIMENTS, Experiment, ModelResults, experiment
from .summaries import paired_tests, summarise
from .trial import HeldOutTrial, Record

# A new file in this folder registers its experiment without being listed here.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = [
    "EXPERIMENTS",
    "Experiment",
    "HeldOutTrial",
    "ModelResults",
    "Record",
    "experiment",
    "paired_tests",
    "summarise",
]
