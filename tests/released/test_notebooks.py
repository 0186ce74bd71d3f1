"""The notebooks as they were released, against today's package: 01, or with FULL=1 all of them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from released.test_interface import RELEASED

ROOT = Path(__file__).parents[2]
NAMES = [name for name in RELEASED["notebooks"] if os.environ.get("FULL") or name[:2] == "01"]


@pytest.mark.parametrize("name", NAMES)
def test_it_prints_what_it_printed(name, tmp_path):
    shown = subprocess.run(["git", "show", f"835fbba:notebooks/{name}.ipynb"], cwd=ROOT, capture_output=True)
    if shown.returncode:
        pytest.skip("needs the repository's history")
    (tmp_path / f"{name}.ipynb").write_bytes(shown.stdout)
    command = [sys.executable, "-m", "pytest", "-q", "--nbval", "--nbval-current-env", f"{name}.ipynb"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-4000:]
