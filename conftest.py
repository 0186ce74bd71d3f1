"""nbval injects no parameters: its kernels learn from the environment to keep out of figures/, and `--smoke`
appends a profile's values to the parameters cell. The exercises' solutions run after a notebook's last cell."""

import json
import os
import re
import tempfile

import pytest


def pytest_addoption(parser):
    parser.addoption("--smoke", action="store_true", help="run the slowest notebooks with the smoke profile")
    parser.addoption("--store-expected", action="store_true", help="store the notebooks' numbers as the expected ones")


def pytest_configure(config):
    scratch = tempfile.TemporaryDirectory()
    config.add_cleanup(scratch.cleanup)
    os.environ.update(TRANCE_OUT=scratch.name, TRANCE_STRICT="1", TRANCE_QUIET="1", HF_HUB_DISABLE_PROGRESS_BARS="1")
    os.environ["TRANCE_STORE_EXPECTED"] = "1" if config.option.store_expected else ""


def pytest_runtest_setup(item):
    if item.get_closest_marker("full") and not os.environ.get("FULL"):
        pytest.skip("slow, or a large download: `make test FULL=1` runs it")


def pytest_collection_modifyitems(config, items):
    last_cells = {item.path: item for item in items if item.path.suffix == ".ipynb"}
    for path, item in last_cells.items():
        for code in solutions(path):
            item.cell.source += f"\nwith __import__('IPython').utils.capture.capture_output():\n    exec({code!r})"
    if config.option.smoke:
        shrink(items)


def solutions(path):
    text = "\n".join("".join(cell["source"]) for cell in json.loads(path.read_bytes())["cells"])
    return re.findall(r"<summary>Solution</summary>\s*```python\n(.*?)```", text, re.DOTALL)


def shrink(items):
    from trance_lib.batch.profiles import load_profile

    smaller = load_profile("smoke").notebooks
    for item in items:
        if item.path.stem in smaller and "parameters" in item.cell.metadata.get("tags", []):
            lines = [f"{name} = {value!r}" for name, value in smaller[item.path.stem].items()]
            item.cell.source = "\n".join([item.cell.source, *lines, "%env TRANCE_STORED_RUN=smoke"])
            item.options["check"] = False  # %env echoes
