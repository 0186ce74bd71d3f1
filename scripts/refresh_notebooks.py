"""Run notebooks in place, as they are committed, and store their numbers as the expected ones.

python scripts/refresh_notebooks.py [NOTEBOOK ...]
"""

import os
import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).resolve().parents[1] / "notebooks"


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    resources = {"metadata": {"path": str(NOTEBOOKS)}}
    client = NotebookClient(notebook, resources=resources, record_timing=False, store_widget_state=False)
    client.widget_registry, client.coalesce_streams = {}, True  # see trance_lib/batch/execution.py
    client.execute()
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if output.output_type == "error" or output.get("name") == "stderr":
                sys.exit(f"{path.name}, cell [{cell.execution_count}]: {output.get('text') or output.evalue}")
        if cell.cell_type == "code" and (
            "@interact" in cell.source or ".explore(" in cell.source
        ):  # without its kernel it would show as an error
            cell.outputs = [nbformat.v4.new_output("display_data", {"text/plain": "Run this cell to use the widget."})]
    nbformat.write(notebook, path)


if __name__ == "__main__":
    os.environ.update(TRANCE_STORE_EXPECTED="1", TRANCE_STRICT="1", TRANCE_QUIET="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
    for prefix in sys.argv[1:] or ["[0-9]"]:
        for path in sorted(NOTEBOOKS.glob(f"{prefix}*.ipynb")):
            start = time.perf_counter()
            refresh(path)
            print(f"{path.stem}: {time.perf_counter() - start:.0f} s", flush=True)
