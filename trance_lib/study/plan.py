"""A profile's `study` section, checked before anything runs."""

import inspect
from dataclasses import dataclass
from typing import Any

from .._utils.messages import unknown
from .._utils.settings import check_like, checked_mapping
from ..experiments import EXPERIMENTS
from ..models.classes import Classes


@dataclass(frozen=True)
class Job:
    """One cell for each of these models and classes."""

    experiment: str
    settings: dict[str, Any]
    models: list[str]
    classes: list[str]

    @property
    def rival(self) -> str | None:
        """The second class, of an experiment that takes two."""
        return None if "rival" not in self.settings else str(self.settings["rival"])


@dataclass(frozen=True)
class Plan:
    """What a study is to measure."""

    jobs: list[Job]
    split: dict[str, int]  # the arguments of ClassImages.split
    download: list[str]  # data sets to fetch when no --data is given
    validation_models: list[str]  # those of Table I
    trained_heads: dict[str, Any]  # FACE's COCO and CelebA rows

    @property
    def models(self) -> list[str]:
        """Those of any job, each once."""
        return list(dict.fromkeys(model for job in self.jobs for model in job.models))

    @property
    def classes(self) -> list[str]:
        """Those of any job, each once."""
        return list(dict.fromkeys(name for job in self.jobs for name in [*job.classes, job.rival] if name))


def read_plan(section: Any) -> Plan:
    """Check a profile's `study`, and spell out its jobs."""
    keys = ["models", "classes", "split", "download", "experiments", "validation_models", "trained_heads"]
    study = checked_mapping(section, "study", keys)
    split = {"most_fit": 100, "least_held": 20, "most_held": 50, "seed": 0}
    for key, value in checked_mapping(study.get("split"), "study's split", list(split)).items():
        check_like(key, value, split[key])
        split[key] = value
    jobs = [job for entry in _listed(study.get("experiments"), "experiments") for job in _jobs(entry, study)]
    heads = checked_mapping(study.get("trained_heads"), "study's trained_heads", ["models", "coco", "celeba", "seeds"])
    heads["models"] = _listed(heads.get("models"), "models")
    download, validation = (_listed(study.get(key), key) for key in ("download", "validation_models"))
    return Plan(jobs, split, download, validation, heads)


def _jobs(entry: Any, study: dict[str, Any]) -> list[Job]:
    name = checked_mapping(entry, "study's experiment").get("name")
    if name not in EXPERIMENTS:
        raise ValueError(unknown("experiment", name, EXPERIMENTS))
    experiment = EXPERIMENTS[name]
    _trial, *arguments = inspect.signature(experiment.run).parameters.values()
    defaults = {argument.name: argument.default for argument in arguments if argument.kind != argument.VAR_KEYWORD}
    settings = checked_mapping(entry, f"experiment {name}", ["name", "models", "classes", *defaults, *experiment.extra])
    del settings["name"]
    for key, value in settings.items():
        check_like(key, value, 1 if key in experiment.extra else defaults.get(key))
    models, classes = (
        [str(v) for v in _listed(settings.pop(key, study.get(key)), key)] for key in ("models", "classes")
    )
    if "rival" in defaults:
        if "rival" not in settings:
            raise ValueError(f"Experiment {name} sets one class against another: name that as its `rival`.")
        settings["rival"] = str(settings["rival"])
    if classes == ["all"]:
        classes = list(Classes.imagenet().wordnet_ids)
    if not (models and classes):
        raise ValueError(f"Experiment {name} has no models or no classes: list them in it or in the study.")
    if experiment.varied is None:
        return [Job(name, settings, models, classes)]
    values = _listed(settings.pop(experiment.varied, list(experiment.values)), experiment.varied)
    for value in values if experiment.varied == "method" else ():
        if value not in experiment.values:
            raise ValueError(unknown(f"method for {name}", value, experiment.values))
    return [Job(name, settings | {experiment.varied: value}, models, classes) for value in values]


def _listed(value: Any, key: str) -> list[Any]:
    if isinstance(value, dict):
        raise ValueError(f"In the study, `{key}` must be a list: start each entry with a dash.")
    return value if isinstance(value, list) else [] if value is None else [value]
