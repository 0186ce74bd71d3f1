"""The package as pip users get it."""

import site
import subprocess
import sys
import venv
from pathlib import Path


def installed_from_a_wheel(folder):
    """An environment of its own, which borrows the dependencies but not the checkout."""
    venv.create(folder, with_pip=True)
    wheels, python = folder / "wheels", folder / "bin/python"
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", wheels, Path(__file__).parents[1]], check=True
    )
    subprocess.run([python, "-m", "pip", "install", "-q", "--no-deps", *wheels.iterdir()], check=True)
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(site.getsitepackages()[0])
    where = subprocess.check_output([python, "-I", "-c", "import trance_lib; print(trance_lib.__file__)"], text=True)
    assert where.startswith(str(folder))
