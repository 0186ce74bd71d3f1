"""The one loader that feeds a network. A pass begins in this process, and moves to workers if it proves long."""

import multiprocessing
import pickle
import shutil
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, Self, TypeVar

import torch
from torch import Tensor
from torch.utils import data

# Roughly what it takes to start workers. One that is not forked has to import PyTorch.
FORK_SECONDS = 0.1
SPAWN_SECONDS = 2.0
MIN_REMAINING_STARTS = 10  # Workers start if the rest of a pass would take this many times as long to read.
MAX_FORKED_WORKERS = 16
MAX_SPAWNED_WORKERS = 4  # Each holds its own copy of PyTorch.
SHARED_MEMORY = Path("/dev/shm")
BATCHES_PER_WORKER = 4  # in shared memory at once: two are prefetched, and the others may still be in use
DIFFERENT_SIZES = "These images have different sizes: make the transform resize."

Keys = TypeVar("Keys", bound=Any)  # a list or an array
# From a key to a tensor, or to None for an image that is left out; and to a note on it, which holds no tensor.
# It may run in a worker, so it changes nothing, draws no unseeded numbers and refers to no network.
Read = Callable[[Any], tuple[Tensor | None, Any]]


@dataclass
class Batch:
    """What was read for some keys."""

    inputs: Tensor  # stacked, without those that were left out
    notes: list[Any]  # one for each key

    def pin_memory(self) -> Self:
        """The DataLoader calls this. A GPU copies pinned memory faster."""
        return replace(self, inputs=self.inputs.pin_memory())


@dataclass
class Loader:
    """How one model is fed. Its results do not depend on `workers`, which is the most that are started."""

    device: torch.device
    batch_size: int
    workers: int | None = None  # None: one for each of PyTorch's threads, or none if it has only one

    def for_images(self, sources: Iterable[Any]) -> Self:
        """With no more workers than the `max_workers` of any of these images."""
        limits = {source.max_workers for source in sources} - {None}
        if not limits:
            return self
        return replace(self, workers=min(limit for limit in [*limits, self.workers] if limit is not None))

    def split(self, keys: Keys) -> list[Keys]:
        """In batches."""
        return [keys[start : start + self.batch_size] for start in range(0, len(keys), self.batch_size)]

    def load(self, read: Read, batches: Sequence[Any]) -> Iterator[Batch]:
        """Read each batch of keys, in order."""
        start_seconds = FORK_SECONDS if _start_method() == "fork" else SPAWN_SECONDS
        dataset = _Batches(read, batches)
        seconds_spent = 0.0
        for position, keys in enumerate(batches):
            batch, seconds = dataset.read(position)
            yield batch
            seconds_spent += sum(seconds)
            remaining = range(position + 1, len(batches))
            seconds_left = statistics.median_low(seconds) * len(keys) * len(remaining)
            is_long = seconds_spent > start_seconds and seconds_left > MIN_REMAINING_STARTS * start_seconds
            if is_long and (n_workers := min(self._n_workers(batch.inputs.nbytes), len(remaining))):
                yield from self._from_workers(dataset, remaining, n_workers)
                return

    def _n_workers(self, batch_bytes: int) -> int:
        # A cluster's job runs in a daemon or a thread. It has its share of the cores, and cannot safely fork.
        if multiprocessing.current_process().daemon or threading.current_thread() is not threading.main_thread():
            return 0
        count = _default_workers() if self.workers is None else self.workers
        if count and SHARED_MEMORY.is_dir():
            count = min(count, shutil.disk_usage(SHARED_MEMORY).free // max(BATCHES_PER_WORKER * batch_bytes, 1))
        return count

    def _from_workers(self, dataset: "_Batches", positions: range, n_workers: int) -> Iterator[Batch]:
        """The workers stop when this generator is finished or dropped."""
        loader = data.DataLoader(
            dataset,
            batch_size=None,
            sampler=positions,
            num_workers=n_workers,
            pin_memory=self.device.type == "cuda",
            multiprocessing_context=_start_method(),
            generator=torch.Generator(),  # It would otherwise draw from the caller's.
        )
        for batch, position in zip(_started(loader), positions):
            yield batch or dataset.read(position)[0]


@dataclass
class _Batches(data.Dataset[Batch | None]):
    """The data set, whose items are whole batches."""

    read_key: Read
    batches: Sequence[Any]

    def read(self, position: int) -> tuple[Batch, list[float]]:
        """A batch, and the seconds that each of its keys took."""
        inputs = []
        notes = []
        seconds = []
        for key in self.batches[position]:
            started = time.perf_counter()
            tensor, note = self.read_key(key)
            seconds.append(time.perf_counter() - started)
            notes.append(note)
            if tensor is not None:
                inputs.append(tensor)
        if len({tensor.shape for tensor in inputs}) > 1:
            raise ValueError(DIFFERENT_SIZES)
        return Batch(data.default_collate(inputs) if inputs else torch.empty(0), notes), seconds

    def __getitem__(self, position: int) -> Batch | None:
        """None on any failure. The main process then reads the batch, and so raises a real error in its own words."""
        with suppress(Exception), torch.no_grad():
            return self.read(position)[0]
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        """For workers that are not forked. Plain pickling refuses a lambda, and whatever a notebook defines."""
        import cloudpickle

        with suppress(Exception):
            return _unpickled, (cloudpickle.dumps((self.read_key, self.batches)),)
        return _unpickled, (b"",)


def _unpickled(pickled: bytes) -> _Batches:
    """If that fails, so does every batch, and the main process reads them."""
    with suppress(Exception):
        return _Batches(*pickle.loads(pickled))
    return _Batches(lambda _: (None, None), [])


def _started(loader: data.DataLoader[Batch | None]) -> Iterator[Batch | None]:
    """The user's script is hidden meanwhile. A spawned worker would run it again, unless it had a guard."""
    script = sys.modules["__main__"]
    if _start_method() != "fork":
        sys.modules["__main__"] = ModuleType("__main__")
    try:
        return iter(loader)
    finally:
        sys.modules["__main__"] = script


def _start_method() -> str:
    return multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]


def _default_workers() -> int:
    if torch.get_num_threads() == 1:
        return 0
    from dask.system import cpu_count  # It knows a container's quota.

    n_cores = min(torch.get_num_threads(), cpu_count())
    limit = MAX_FORKED_WORKERS if _start_method() == "fork" else MAX_SPAWNED_WORKERS
    return 0 if n_cores == 1 else min(n_cores, limit)
