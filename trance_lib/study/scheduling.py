"""Where a study's tasks run: on Dask's scheduler in this process, or on a cluster's."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from .._utils import cluster
from ..models import SplitModel
from .tasks import Outcome, Task

if TYPE_CHECKING:
    from distributed import Client

Say = Callable[[str], None]
SECONDS_TO_CONNECT = cluster.SECONDS_TO_CONNECT


def in_process(tasks: Sequence[Task], model: SplitModel, say: Say) -> list[Outcome]:
    """One task after another, on this model."""
    import dask

    def run(task: Task) -> Outcome:
        say(f"{task.title}: {len(task.jobs)} cells")
        return task.run(model)

    return list(dask.compute(*(dask.delayed(partial(run, task))() for task in tasks), scheduler="synchronous"))


def connect(address: str) -> "Client":
    """A client of the Dask scheduler at this address."""
    return cluster.connect(address, SECONDS_TO_CONNECT)


def on_cluster(tasks: Sequence[Task], address: str, say: Say) -> list[Outcome]:
    """The scheduler hands a lost worker's task to another, which finds the finished cells on disk."""
    from concurrent.futures import CancelledError

    from distributed import KilledWorker

    outcomes: dict[int, Outcome] = {}
    with connect(address) as client:
        say(f"Tasks: {len(tasks)}; workers so far: {len(client.nthreads())}")
        futures = {client.submit(task.run, pure=False, priority=-i): i for i, task in enumerate(tasks)}
        for future in cluster.as_they_finish(client, futures):
            task = tasks[index := futures[future]]
            try:
                outcomes[index] = future.result()
            except KilledWorker:
                outcomes[index] = ["it stopped one worker after another, perhaps for lack of memory"] * len(task.jobs)
            except CancelledError as error:
                raise OSError("The scheduler has gone. Finished cells are kept: start it and run again.") from error
            say(f"[{len(outcomes)}/{len(tasks)}] {task.title}")
    return [outcomes[index] for index in range(len(tasks))]
