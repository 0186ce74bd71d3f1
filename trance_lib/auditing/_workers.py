"""Where an audit's long jobs run, and where their results wait for a run that is resumed."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .._utils.cluster import spread
from .._utils.files import write_atomically

Arrays = dict[str, np.ndarray]
KEPT = "scan-{}.npz"


@dataclass(frozen=True)
class Workers:
    """By default this process, with nothing kept."""

    client: Any = None
    folder: Path | None = None

    def run(self, function: Callable[[Any, Any], Any], shared: Any, jobs: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Each job's position with `function(shared, job)`, in any order."""
        if self.client is None:
            return ((i, function(shared, job)) for i, job in enumerate(jobs))
        return spread(self.client, function, shared, jobs)

    def resume(
        self, function: Callable[[Any, Any], Arrays], shared: Any, jobs: Sequence[Any], keys: list[str]
    ) -> Iterator[Arrays]:
        """The results of `run`. A job whose key has a file in the folder is not run again."""
        files = [self.folder and self.folder / KEPT.format(key) for key in keys]
        to_do = [i for i, file in enumerate(files) if not (file and file.exists())]
        for file in filter(None, files):
            if file.exists():
                with np.load(file) as kept:
                    yield dict(kept)
        for position, result in self.run(function, shared, [jobs[i] for i in to_do]):
            if (destination := files[to_do[position]]) and len(jobs) > 2:
                np.savez(content := io.BytesIO(), **result)
                write_atomically(destination, content.getvalue())
            yield result


def clear(folder: Path) -> None:
    """Remove what `resume` kept, and the folder if that was all."""
    for file in folder.glob(KEPT.format("*")):
        file.unlink()
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()
