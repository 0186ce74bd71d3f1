"""Runs a plan: says what is missing, measures the rest cell by cell, and writes the tables."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from .._utils.progress import progress
from ..experiments import Record, face_table
from ..images import ImageSet, load_images
from ..models import Classes, SplitModel, extract, load_model, train_head
from . import inventory, scheduling, tables
from .cells import ClassImages, cell_path, file_digest, stored_or_run
from .inventory import Inventory, Missing
from .plan import Job, Plan
from .provenance import write_run_record
from .tasks import Outcome, Task

HEAD_IMAGES = 200  # a class, to train a head on


def prepare_study(plan: Plan, data: Path | None, device: str | None = None, say: scheduling.Say = print) -> Inventory:
    """Fetch what is needed, and say what is missing. Nothing is measured."""
    missing = Missing(say)
    root = data or inventory.download(plan, missing)
    return Inventory(
        plan=plan,
        root=root,
        weights=inventory.reachable_models(plan, partial(load_model, device=device), missing),
        images=inventory.class_images(plan, root, missing),
        labelled=inventory.labelled_images(plan, root, missing),
        validation=inventory.validation_folders(plan, root, missing),
        missing=missing,
    )


@dataclass
class Results:
    """A study's records by experiment, and what it could not measure."""

    missing: Missing
    records: dict[str, list[Record]] = field(default_factory=lambda: defaultdict(list))

    def collect(self, tasks: list[Task], outcomes: list[Outcome]) -> None:
        """Add what these tasks gave."""
        for task, outcome in zip(tasks, outcomes):
            for job, records in zip(task.jobs, outcome):
                if isinstance(records, str):
                    self.missing.note(f"{task.title}, {job.experiment} {job.settings}", records)
                else:
                    self.records[job.experiment] += [task.identity | record for record in records]


def run_study(study: Inventory, out: Path, device: str | None = None, scheduler: str | None = None) -> Results:
    """The grid goes to the cluster if there is one. Table I and the trained heads always run here."""
    (out / "cells").mkdir(parents=True, exist_ok=True)
    results, say, for_cluster = Results(study.missing), study.missing.say, []
    for name in study.weights:
        model = load_model(name, device=device)
        tasks = _grid_tasks(study, name, model, out, device)
        if scheduler:
            for_cluster += tasks
        else:
            results.collect(tasks, scheduling.in_process(tasks, model, say))
        if name in study.plan.validation_models and study.validation:
            results.records["validation"] += _top1_accuracy(name, model, study.validation, out)
        for dataset in study.labelled if name in study.plan.trained_heads["models"] else ():
            trained, tasks = _trained_head_tasks(study, dataset, name, model, out, device)
            results.collect(tasks, scheduling.in_process(tasks, trained, say))
    if scheduler:
        results.collect(for_cluster, scheduling.on_cluster(for_cluster, scheduler, say))

    tables.write(results.records, out)
    tables.write_image_hashes(study.images, out)
    record = {"weights": study.weights, "split": study.plan.split, "not_measured": results.missing}
    write_run_record(out, "study", record, device)
    return results


def _grid_tasks(study: Inventory, name: str, model: SplitModel, out: Path, device: str | None) -> list[Task]:
    classes, tasks = Classes.imagenet(), []
    for class_name, images in study.images.items():
        target = classes.index(class_name)
        identity = {"dataset": "ImageNet", "model": name, "wordnet_id": classes.wordnet_ids[target]}
        identity["class"] = model.classes.label(target)
        jobs = [job for job in study.plan.jobs if name in job.models and class_name in job.classes]
        for together in _sharing_work(job for job in jobs if job.rival is None or job.rival in study.images):
            rivals = {job.rival: study.images[job.rival] for job in together if job.rival}
            where = identity, model.weights_hash, model.layer, target, images
            tasks.append(Task(*where, together, out, device, rivals=rivals))
    return tasks


def _sharing_work(jobs: Iterable[Job]) -> list[list[Job]]:
    """Jobs on one class share its activations. Those on two train networks, and share them only within a seed."""
    groups = defaultdict(list)
    for job in jobs:
        groups[job.rival and (job.rival, job.settings.get("head"), job.settings.get("seed"))].append(job)
    return list(groups.values())


def _top1_accuracy(name: str, model: SplitModel, folders: dict[int, Path], out: Path) -> list[Record]:
    images = {index: load_images(folder) for index, folder in folders.items()}

    def accuracy() -> list[Record]:
        hits = [extract(model, part).logits.argmax(1) == index for index, part in progress(images.items(), name)]
        return [{"model": name, "top1": float(sum(hit.sum() for hit in hits)) / sum(map(len, hits))}]

    digests = [file_digest(path) for part in images.values() for path in part.paths]
    cell = {"weights": model.weights_hash, "model": name, "images": digests}
    return stored_or_run(cell_path(out, "validation", cell), accuracy)


def _trained_head_tasks(
    study: Inventory, dataset: str, name: str, model: SplitModel, out: Path, device: str | None
) -> tuple[SplitModel, list[Task]]:
    """A third of each class trains the head; the explainers never see those images."""
    plan, classes = study.plan, study.labelled[dataset]
    train, labels, rests = ImageSet([]), [], []
    for label, paths in enumerate(classes.values()):
        own, rest = ImageSet(paths).split(min(len(paths) // 3, HEAD_IMAGES), plan.split["seed"])
        train += own
        labels += [label] * len(own)
        rests.append(rest[:1000])
    trained = train_head(model, train, labels, list(classes))

    seeds, tasks = plan.trained_heads.get("seeds", [0]), []
    jobs = [Job("face", {"method": row, "seeds": seeds}, [name], []) for row in face_table.ROWS]
    for target, (class_name, rest) in enumerate(zip(classes, rests)):
        identity = {"dataset": dataset, "model": name, "wordnet_id": "", "class": class_name}
        try:
            images = ClassImages.split(rest, **plan.split)
        except ValueError as error:
            study.missing.note(f"{dataset}, {class_name}", error)
        else:
            tasks.append(Task(identity, trained.weights_hash, trained.layer, target, images, jobs, out, device))
    return trained, tasks
