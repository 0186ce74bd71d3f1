"""An audit's time against the plain forward pass, and its peak memory. Run by `make audit-speed`."""

import argparse
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import timm
import torch
from photographs import augmented
from timing import medians, within

import trance_lib as tl
from trance_lib import bundled

NETWORK = "resnet50.a1_in1k"
N_CLASSES, TIMED_IMAGES = 10, 96


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1000)
    count = parser.parse_args().images
    os.environ["TRANCE_QUIET"] = "1"
    model = tl.load_model(NETWORK, device="cpu")
    plain = timm.create_model(NETWORK, pretrained=True).eval().requires_grad_(False)
    with tempfile.TemporaryDirectory() as folder:
        originals = tl.load_images(bundled.MONUMENTS)
        images = augmented(originals, count, Path(folder) / "photographs")
        labelled = [(path, i % len(originals) % N_CLASSES) for i, path in enumerate(images.paths)]
        batches = torch.stack([model.preprocess(image) for image in images[:TIMED_IMAGES]]).split(16)

        def forward():
            """On ready tensors, and scaled up from a part of them."""
            return medians(1, lambda: list(map(plain, batches)))[0] * count / TIMED_IMAGES

        plain(batches[0])
        before = forward()
        audit, seconds = timed(lambda: tl.Audit(model, budget=0).fit(labelled))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        what = (
            f"{len(audit.suspects)} suspects in {count} images, {torch.get_num_threads()} threads, {peak / 1e9:.2f} GB"
        )
        within(what, seconds, (before + forward()) / 2, 4 if count < 10_000 else 2)
        first = audit.suspects.dropna(subset="same_place").index[0]
        print(f"a test on pixels: {timed(lambda: audit.test(first))[1]:.1f} s")
        print(f"a repair: {timed(lambda: audit.repair(first))[1]:.1f} s")
