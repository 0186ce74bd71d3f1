"""The notebooks as they were released, against today's package: 01, or with FULL=1 all of them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from released.test_interface import RELEASES

ROOT = Path(__file__).parents[2]
NOTEBOOKS = [(commit, name) for commit, release in RELEASES.items() for name in release["notebooks"]]
QUICK = [("835fbba", "01_probing")]


@pytest.mark.parametrize(("commit", "name"), NOTEBOOKS if os.environ.get("FULL") else QUICK)
def test_it_prints_what_it_printed(commit, name, tmp_path):
    shown = subprocess.run(["git", "show", f"{commit}:notebooks/{name}.ipynb"], cwd=ROOT, capture_output=True)
    if shown.returncode:
        pytest.skip("needs the repository's history")
    (tmp_path / f"{name}.ipynb").write_bytes(shown.stdout)
    command = [sys.executable, "-m", "pytest", "-q", "--nbval", "--nbval-current-env", f"{name}.ipynb"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-4000:]
