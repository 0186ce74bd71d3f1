"""Running an audit's long jobs, here or on a cluster, and keeping their results so that a scan can resume."""

import hashlib
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..utils.cluster import run_jobs
from ..utils.files import recorded_writes, write_atomically

Arrays = dict[str, np.ndarray]
RunJobs = Callable[[Any, list[Any]], Iterator[Arrays]]  # from what is shared and some jobs, to the result of each
RESULT_FILE = "scan-{}.npz"
CHECKSUM_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class Workers:
    """Jobs run on the Dask `client`, or in this process. `resume` keeps their results in the `folder`, if any."""

    client: Any = None
    folder: Path | None = None

    def run(self, function: Callable[[Any, Any], Any], shared: Any, jobs: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Each job's position with `function(shared, job)`, in any order."""
        return run_jobs(self.client, function, shared, jobs)

    def resume(self, function: RunJobs, shared: Any, jobs: Sequence[Any], keys: list[str]) -> Iterator[Arrays]:
        """The jobs' results, in any order. A job whose key has an undamaged file in the folder is not run again.

        In this process `function` is given all the jobs at once, so that one loader can serve them.
        """
        files = [self.folder / RESULT_FILE.format(key) if self.folder else None for key in keys]
        unfinished = []
        for position, file in enumerate(files):
            kept = _read(file) if file else None
            if kept is None:
                unfinished.append(position)
            else:
                yield kept
        waiting = [jobs[each] for each in unfinished]
        if self.client is None:
            results: Iterator[tuple[int, Arrays]] = enumerate(function(shared, waiting))
        else:
            results = self.run(lambda shared, job: next(function(shared, [job])), shared, waiting)
        for position, result in results:
            file = files[unfinished[position]]
            if file and len(jobs) > 2:  # A shorter scan is quick to repeat.
                _write(file, result)
            yield result


IN_PROCESS = Workers()


def _write(file: Path, result: Arrays) -> None:
    """Append a checksum of the whole file, because a zip file's own checksums do not cover its list of contents."""
    buffer = io.BytesIO()
    np.savez(buffer, **result)  # type: ignore[arg-type]
    content = buffer.getvalue()
    file.parent.mkdir(0o700, parents=True, exist_ok=True)  # Results hold thumbnails, so the folder is private.
    with recorded_writes():  # The command must not report this file as one of its outputs.
        write_atomically(file, content + hashlib.sha256(content).digest())


def _read(file: Path) -> Arrays | None:
    """None if the file is missing or damaged."""
    try:
        whole = file.read_bytes()
    except OSError:
        return None
    content = whole[:-CHECKSUM_BYTES]
    if hashlib.sha256(content).digest() != whole[-CHECKSUM_BYTES:]:
        return None
    with np.load(io.BytesIO(content)) as kept:
        return dict(kept)


def clear(folder: Path) -> None:
    """Remove what `resume` kept, and the folder if that was all."""
    for file in folder.glob(RESULT_FILE.format("*")):
        file.unlink()
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()
