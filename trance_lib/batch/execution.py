"""Running one notebook through papermill."""

import os
import sys
from pathlib import Path
from typing import Any

import papermill
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import Engine, papermill_engines

from .._utils.messages import first_line

# Waiting threads spin for milliseconds by default. On a busy machine that holds up the very thread they wait for.
SHARING_CORES = {"GOMP_SPINCOUNT": "2000", "KMP_BLOCKTIME": "0", "OPENBLAS_THREAD_TIMEOUT": "14"}


class _WithoutWidgetFrontEnd(Engine):
    """nbclient plays the browser for output widgets. Its answers to the kernel now and then hang a run for good,
    and it hides a callback's exception in the widget's state. Without it, that exception fails the cell."""

    @classmethod
    def execute_managed_notebook(cls, nb_man: Any, kernel_name: str, **_: Any) -> Any:
        client = PapermillNotebookClient(nb_man, kernel_name=kernel_name, startup_timeout=180)
        client.extra_arguments = ["--IPKernelApp.log_level=CRITICAL"]  # it logs even its own shutdown as an error
        client.widget_registry = {}
        return client.execute(env=SHARING_CORES | dict(os.environ))


papermill_engines.register("trance", _WithoutWidgetFrontEnd)


def execute(notebook: Path, parameters: dict[str, Any], copy: Path) -> str | None:
    """Run a notebook into `copy`. If it fails, say where and why."""
    copy.parent.mkdir(parents=True, exist_ok=True)
    options = {"kernel_name": "python3", "cwd": copy.parent, "progress_bar": sys.stderr.isatty()}
    try:
        papermill.execute_notebook(
            _literal(notebook), _literal(copy), parameters, "trance", request_save_on_cell_execute=False, **options
        )
    except papermill.PapermillExecutionError as error:
        return f"in cell [{error.exec_count}] ({first_line(error.source)}): {error.ename}: {first_line(error.evalue)}"
    except RuntimeError as error:
        return f"when its kernel stopped ({first_line(error)}), perhaps for lack of memory"
    return None


def _literal(path: Path) -> str:
    """papermill fills in braces in a path as it would a template's."""
    return str(path).replace("{", "{{").replace("}", "}}")
