"""run.json, which records the settings and versions that produced the files beside it."""

import json
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

from .. import __version__
from ..models.devices import choose_device
from ..utils.files import write_atomically

RECORDED_PACKAGES = ("torch", "torchvision", "timm", "numpy", "scipy", "scikit-learn", "pillow", "grad-cam", "captum")


def read_run_record(out: Path) -> dict[str, Any]:
    """The entries by name. There are none if nothing has run yet."""
    path = out / "run.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def write_run_record(out: Path, name: str, details: dict[str, Any], device: str | None) -> None:
    """Add or replace one entry. Each notebook and the study have their own, since they may run at different times."""
    versions = {"trance-lib": __version__, "python": platform.python_version()}
    versions |= {package: metadata.version(package) for package in RECORDED_PACKAGES}
    entries = read_run_record(out)
    entries[name] = details | {"device": str(choose_device(device)), "versions": versions}
    write_atomically(out / "run.json", json.dumps(entries, indent=1).encode() + b"\n")
