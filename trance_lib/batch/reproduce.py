"""`trance reproduce`: run the notebooks, and then the profile's study."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from .. import bundled
from ..images import load_images
from ..models import Classes, load_model
from ..models.hugging_face import WeightsUnavailable
from ..study.cells import file_digest
from ..study.datasets import class_folders
from ..study.plan import read_plan
from ..study.provenance import read_run_record, write_run_record
from ..study.runner import prepare_study, run_study
from ..utils.cluster import connect
from ..utils.files import checked_destination
from ..utils.memory import release_memory
from .execution import NotebookJob, execute_all
from .profiles import load_profile
from .series import all_notebooks, chosen_parameters, defaults, find_notebook


@dataclass(frozen=True)
class _NotebookRun:
    parameters: dict[str, Any]  # what papermill injects
    details: dict[str, Any]  # what run.json records


def reproduce(
    names: Sequence[str],
    profile_name: str,
    data: Path | None,
    out: Path,
    scheduler: str | None = None,
    device: str | None = None,
    jobs: int = 1,
) -> None:
    """If `names` lists notebooks, only those run, and the profile's study does not.

    A notebook that fails does not stop the others. The OSError that names it is raised at the end.
    """
    if jobs < 1:
        raise ValueError(f"--jobs is the number of notebooks that run at once. Give 1 or more, not {jobs}.")
    profile = load_profile(profile_name)
    if device is not None:
        profile = replace(profile, parameters=profile.parameters | {"device": device})
    device = profile.parameters.get("device")
    out = out.expanduser().resolve()
    checked_destination(out / "run.json")
    if scheduler is not None and (names or profile.study is None):
        raise ValueError("--scheduler runs a profile's study. Choose a profile that has one, and name no notebooks.")
    notebooks = _find_notebooks(names or profile.run, out)
    parameters = chosen_parameters(profile, notebooks)
    if data is not None:
        data = data.expanduser().absolute()
        if not data.is_dir():
            raise FileNotFoundError(f"There is no folder at {data}. Check --data.")

    study = None
    if profile.study is not None:
        plan = read_plan(profile.study)
        if scheduler is not None:
            connect(scheduler).close()  # report a wrong address before the downloads and the notebooks
        study = prepare_study(plan, data, device, _say)
        data = study.root
    runs = _prepare_runs(parameters, profile.name, data, out, skip_unavailable=study is not None)
    release_memory()  # free the networks that were just checked, since each kernel loads its own

    failures = _run_notebooks(runs, out, jobs, resume=study is not None)
    if study is not None and not names:
        run_study(study, out, device, scheduler)
    if failures:
        raise OSError(f"{'; '.join(failures)}. The finished results and the executed notebooks are in {out}.")
    _say(f"Figures and tables are in {out}")


def _say(message: str) -> None:
    """Print at once, even into a pipe."""
    print(message, flush=True)


def _find_notebooks(names: Sequence[str] | None, out: Path) -> list[Path]:
    notebooks = all_notebooks() if names is None else list(dict.fromkeys(map(find_notebook, names)))
    if any(path.parent == out / "executed" for path in notebooks):
        raise ValueError(
            f"A source notebook is in {out / 'executed'}, where its executed copy would replace it. "
            "Choose another --out."
        )
    return notebooks


def _prepare_runs(
    parameters: dict[Path, dict[str, Any]], profile_name: str, data: Path | None, out: Path, skip_unavailable: bool
) -> dict[Path, _NotebookRun]:
    """Check that each notebook's model, target and images exist, and hash them for run.json."""

    @cache
    def describe_model(name: str, layer: str | None, device: str | None) -> tuple[Classes, str]:
        model = load_model(name, layer, device=device)
        return model.classes, model.weights_hash

    runs = {}
    for notebook, chosen in parameters.items():
        values = defaults(notebook) | chosen
        injected = dict(chosen)
        if "out" in values:
            injected["out"] = str(out)
        details = {
            "profile": profile_name,
            "seed": values.get("seed"),
            "notebook_sha256": file_digest(notebook),
            "parameters": {name: value for name, value in values.items() if name not in ("out", "data")},
        }
        if {"model", "target", "data"} <= set(values):
            try:
                classes, weights_hash = describe_model(values["model"], values.get("layer"), values.get("device"))
            except WeightsUnavailable:
                if not skip_unavailable:
                    raise
                _say(f"Not run: {notebook.stem}: the weights of {values['model']} are missing")
                continue
            target = classes.index(values["target"])
            if data is not None:  # if it holds class folders, the notebook gets the target's
                folder = class_folders(data, classes, {target}).get(target)
                if folder is None and skip_unavailable:
                    _say(f"Not run: {notebook.stem}: there is no folder of {classes.label(target)}")
                    continue
                injected["data"] = str(folder or data)
            paths = load_images(injected.get("data") or bundled.DAISIES).paths
            for figure in out.glob("*.png"):  # a notebook may replace any of these, so none may be an input
                checked_destination(figure, paths)
            details["weights_sha256"] = weights_hash
            details["images_sha256"] = hashlib.sha256("".join(map(file_digest, paths)).encode()).hexdigest()
        runs[notebook] = _NotebookRun(injected, details)
    return runs


def _run_notebooks(runs: dict[Path, _NotebookRun], out: Path, jobs: int, resume: bool) -> list[str]:
    """Record each notebook in run.json when it starts and when it ends. Returns a description of each failure."""

    def record(notebook: Path, **outcome: Any) -> None:
        run = runs[notebook]
        write_run_record(out, notebook.stem, run.details | outcome, run.parameters.get("device"))

    def start_jobs() -> Iterator[NotebookJob]:
        for number, (notebook, run) in enumerate(runs.items(), 1):
            heading = f"[{number}/{len(runs)}] {notebook.stem}"
            if resume and _has_finished(notebook, run, out):
                _say(f"{heading}: finished earlier")
                continue
            _say(heading)
            record(notebook, finished=False)
            yield NotebookJob(notebook, run.parameters, out / "executed" / notebook.name)

    failures = []
    for result in execute_all(start_jobs(), min(jobs, len(runs))):
        if result.failure:
            failures.append(f"{result.notebook.stem} failed {result.failure}")
            _say(f"  {failures[-1]}")
        record(result.notebook, finished=not result.failure, seconds=round(result.seconds))
    return failures


def _has_finished(notebook: Path, run: _NotebookRun, out: Path) -> bool:
    """Whether run.json records a finished run with the same notebook, parameters, weights and images."""
    earlier = read_run_record(out).get(notebook.stem, {})
    return (run.details | {"finished": True}).items() <= earlier.items()
