"""The one list of experiments, from which a study takes their settings, tables and plots."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from .summaries import summarise
from .trial import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WHERE = ["dataset", "model", "wordnet_id", "class"]  # the columns that a study adds to every record

Figures = dict[str, "Figure"]  # by the name of the file, to which the network's is added
Run = TypeVar("Run", bound=Callable[..., list[Record]])


@dataclass(frozen=True)
class ModelResults:
    """What a study has measured on one model, by experiment."""

    model: str
    tables: Mapping[str, pd.DataFrame]
    records: Mapping[str, list[Record]]


@dataclass(frozen=True)
class Experiment:
    """A function from a trial to records, and what a study needs to know of it."""

    run: Callable[..., list[Record]]
    varied: str | None = None  # the argument that differs from cell to cell; a profile may list its values
    values: tuple[Any, ...] = ()
    extra: tuple[str, ...] = ()  # settings that `run` takes as **keywords
    faith_by: tuple[str, ...] = ()  # for records with logits: the columns that tell one row of Faith from another
    plot: Callable[[ModelResults], Figures] | None = None

    def table(self, records: list[Record]) -> pd.DataFrame:
        """Faith with its intervals, or else the records as they are."""
        return summarise(records, [*WHERE, *self.faith_by]).reset_index() if self.faith_by else pd.DataFrame(records)


EXPERIMENTS: dict[str, Experiment] = {}


def experiment(name: str, **about: Any) -> Callable[[Run], Run]:
    """Let profiles name a function as an experiment. A study writes its table to NAME.csv. See `Experiment`."""

    def registered(run: Run) -> Run:
        EXPERIMENTS[name] = Experiment(run, **about)
        return run

    return registered
