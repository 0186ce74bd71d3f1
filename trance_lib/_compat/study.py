"""The object that prepared a study as it was made, and then ran it."""

from collections import defaultdict
from pathlib import Path

from ..experiments import EXPERIMENTS, Record
from ..models import Classes
from ..study import Plan, prepare_study, run_study, scheduling

GROUPS = {name: list(experiment.faith_by) for name, experiment in EXPERIMENTS.items() if experiment.faith_by}


def class_of_folder(name: str, classes: Classes) -> int | None:
    return classes.of_folder(name)


class Study:
    def __init__(
        self,
        plan: Plan,
        data: Path | None,
        out: Path,
        device: str | None = None,
        say: scheduling.Say = print,
        scheduler: str | None = None,
    ) -> None:
        if scheduler is not None:
            scheduling.connect(scheduler).close()
        self._inventory, self._device, self._scheduler = prepare_study(plan, data, device, say), device, scheduler
        self.plan, self.out, self.say = plan, out, say
        self.root, self.weights, self.missing = self._inventory.root, self._inventory.weights, self._inventory.missing
        self.images, self.labelled = self._inventory.images, self._inventory.labelled
        self.records: dict[str, list[Record]] = defaultdict(list)

    def run(self) -> None:
        self.records = run_study(self._inventory, self.out, self._device, self._scheduler).records
