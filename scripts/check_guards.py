"""Break the library on purpose, in a copy, and require that nbval notices. Run by `make guards`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FAULTS = [
    ("Eq. 8 divides by the prediction", "metrics/faith.py", "np.abs(reference).sum", "np.abs(predicted).sum", "05"),
    ("the Bessel map overshoots its peak", "views/bessel.py", "x = peak * np.clip", "x = 1.5 * peak * np.clip", "03"),
]


def noticed(file: str, right: str, wrong: str, notebook: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for name in ("trance_lib", "notebooks", "data"):
            shutil.copytree(ROOT / name, copy / name)
        shutil.copy(ROOT / "conftest.py", copy)
        source = copy / "trance_lib" / file
        if right not in source.read_text():
            sys.exit(f"{file} no longer holds {right!r}: update FAULTS.")
        source.write_text(source.read_text().replace(right, wrong))
        (path,) = (copy / "notebooks").glob(f"{notebook}_*.ipynb")
        command = [sys.executable, "-m", "pytest", "-qx", "--nbval", "--nbval-current-env", str(path)]
        run = subprocess.run(command, cwd=copy, env=os.environ | {"PYTHONPATH": folder}, capture_output=True, text=True)
    return run.returncode == 1 and "Cell outputs differ" in run.stdout


if __name__ == "__main__":
    results = {fault: noticed(*details) for fault, *details in FAULTS}
    for fault, caught in results.items():
        print(f"{fault}: {'caught' if caught else 'MISSED'}")
    sys.exit(not all(results.values()))
