"""From a notebook's parameters to its output folder and its stored run."""

import hashlib
import json
import re
from typing import Any

from .. import bundled
from .outputs import Outputs
from .stored import StoredRun


def begin(name: str, variables: dict[str, Any]) -> tuple[Outputs, StoredRun]:
    """Set up a notebook's output folder, and the stored run that its numbers are compared with.

    A run with other parameters than the defaults, and without `out`, writes to a folder of its own. So the figures of
    the default run are kept.

    Parameters
    ----------
    name : str
        The notebook's file name, without its suffix.
    variables : dict
        The notebook's `globals()`, which hold its parameters.

    Returns
    -------
    outputs : Outputs
    stored : StoredRun
    """
    parameters = {key: variables[key] for key in _parameter_names(name) if key in variables}
    stored = StoredRun(name, parameters)
    outputs = Outputs(variables["out"])
    if stored.changed and variables["out"] is None:
        digest = hashlib.sha256(repr(parameters).encode()).hexdigest()[:6]
        outputs = Outputs(str(outputs.out / "other" / f"{name[:2]}-{digest}"))
        print(f"These are not the default parameters, so figures and tables go to {outputs.out}")
    return outputs, stored


def _parameter_names(name: str) -> list[str]:
    """The names in the notebook's parameters cell that affect its results."""
    cells = json.loads((bundled.NOTEBOOKS / f"{name}.ipynb").read_bytes())["cells"]
    cell = next(cell for cell in cells if "parameters" in cell["metadata"].get("tags", []))
    assigned = re.findall(r"^(\w+) =", "".join(cell["source"]), re.MULTILINE)
    return [key for key in assigned if key not in ("out", "device")]


def require_count(n_concepts: object) -> None:
    """Refuse "auto" in a notebook whose own code needs the number of concepts."""
    if isinstance(n_concepts, str):
        raise ValueError(
            f"In this notebook, n_concepts must be a number, not {n_concepts!r}. "
            'Notebook 10 shows how "auto" chooses one.'
        )
