"""`trance audit` on ever more images with a small network: its time, its memory and the size of its page.

python tests/benchmarks/audit_scale.py [COUNT ...]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import trance_lib as tl
from trance_lib import bundled

TESTS = Path(__file__).parents[1]
MODEL = """
import shortcuts, toys, trance_lib as tl
def build():
    return tl.load_model(shortcuts.network(), transform=toys.TRANSFORM, class_names=shortcuts.NAMES)
"""


def write(folder, count):
    """Random crops of the bundled photographs, tinted by class. Most of the first class has a white square."""
    photographs = [ImageOps.contain(each, (400, 400)) for each in tl.load_images(bundled.MONUMENTS)]
    generator = np.random.default_rng(0)
    for i in range(count):
        label, quarters = i % 2, []
        for photograph in (photographs[k] for k in generator.integers(len(photographs), size=4)):
            left, top = generator.integers(np.array(photograph.size) - 16)
            quarters.append(np.asarray(photograph.crop((left, top, left + 16, top + 16))))
        pixels = np.vstack([np.hstack(quarters[:2]), np.hstack(quarters[2:])]) * np.where(
            np.arange(3) == label, 0.8, 0.6
        )
        if label == 0 and i % 10:
            pixels[24:28, 24:28] = 255
        (place := folder / ("red", "green")[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(place / f"picture-{i:06}.png", compress_level=1)


if __name__ == "__main__":
    print("images,processor_seconds,peak_gb,page_mb,audit_mb")
    for count in map(int, sys.argv[1:] or [10_000, 100_000]):
        with tempfile.TemporaryDirectory() as name:
            write((folder := Path(name)) / "photos", count)
            (folder / "nets.py").write_text(MODEL)
            command = [
                sys.executable,
                "-m",
                "trance_lib",
                "audit",
                "photos",
                "--model",
                "nets.py:build",
                "--no-suggest-names",
            ]
            environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS), *sys.path]), "OMP_NUM_THREADS": "1"}
            _, status, used = os.wait4(subprocess.Popen(command, cwd=folder, env=environment, stdout=sys.stderr).pid, 0)
            assert status == 0
            sizes = ((folder / f"audit.{kind}").stat().st_size / 1e6 for kind in ("html", "audit"))
            print(
                count,
                round(used.ru_utime + used.ru_stime),
                round(used.ru_maxrss / 1e6, 2),
                *(round(each, 1) for each in sizes),
                sep=",",
                flush=True,
            )
