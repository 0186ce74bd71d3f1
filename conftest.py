"""nbval injects no parameters: its kernels learn from the environment to keep out of figures/, and `--smoke`
appends a profile's values to the parameters cell."""

import os
import tempfile


def pytest_addoption(parser):
    parser.addoption("--smoke", action="store_true", help="run the slowest notebooks with the smoke profile")
    parser.addoption("--store-expected", action="store_true", help="store the notebooks' numbers as the expected ones")


def pytest_configure(config):
    scratch = tempfile.TemporaryDirectory()
    config.add_cleanup(scratch.cleanup)
    os.environ.update(TRANCE_OUT=scratch.name, TRANCE_QUIET="1")
    os.environ["TRANCE_STORE_EXPECTED"] = "1" if config.option.store_expected else ""


def pytest_collection_modifyitems(config, items):
    if not config.option.smoke:
        return
    from trance_lib.batch.profiles import load_profile

    smaller = load_profile("smoke").notebooks
    for item in items:
        if item.path.stem in smaller and "parameters" in item.cell.metadata.get("tags", []):
            lines = [f"{name} = {value!r}" for name, value in smaller[item.path.stem].items()]
            item.cell.source = "\n".join([item.cell.source, *lines, "%env TRANCE_STORED_RUN=smoke"])
            item.options["check"] = False  # %env echoes
