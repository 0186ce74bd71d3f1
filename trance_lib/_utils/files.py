"""Writing a file so that an interruption leaves the old one whole."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

Paths = Iterable[str | os.PathLike[str] | None]


def write_atomically(path: Path, content: bytes) -> None:
    """A link is written through, and a file that is replaced keeps its permissions."""
    path = checked_destination(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            if path.exists():
                shutil.copymode(path, partial)  # before the content, which may be private
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def checked_destination(path: str | os.PathLike[str], inputs: Paths = ()) -> Path:
    """The file that writing to `path` would make or replace, once it is known that this can be done.

    It may be none of the `inputs`, under any of its names.
    """
    real = Path(os.path.realpath(Path(path).expanduser()))
    if real.is_dir():
        raise IsADirectoryError(f"{path} is a folder: give the name of a file.")
    for read in filter(None, inputs) if real.exists() else ():
        with suppress(OSError):  # an input that has gone cannot be lost
            if real.samefile(Path(read).expanduser()):
                raise ValueError(f"Writing {path} would replace the input {read}: choose another name.")
    nearest = next(folder for folder in real.parents if folder.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"{path} cannot be written, since {nearest} is a file: choose another place.")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise PermissionError(
            f"Nothing can be written in {nearest} ({error.strerror}): choose another place."
        ) from error
    return real


def cache_folder() -> Path:
    """Where data sets and embedded phrases are kept."""
    import pooch

    return Path(os.environ.get("TRANCE_DATA") or pooch.os_cache("trance"))
