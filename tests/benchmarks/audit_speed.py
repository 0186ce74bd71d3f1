"""A whole audit against the plain forward pass, with its decodes, hashes and memory. Run by `make audit-speed`."""

import argparse
import hashlib
import os
import resource
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import timm
import torch
from photographs import augmented
from timing import timed, within

import trance_lib as tl
from trance_lib import bundled
from trance_lib.auditing.intervene.budget import run_tests
from trance_lib.images import lazy_image

N_CLASSES = 10
TIMED_IMAGES = 96


class Counted:
    """A function that counts its calls. A mock would also keep their arguments."""

    def __init__(self, function):
        self.function = function
        self.calls = 0

    def __call__(self, *arguments, **options):
        self.calls += 1
        return self.function(*arguments, **options)


def run(network, precision, images, n_originals):
    """Without workers, so that every decode is counted. Times are processor seconds."""
    model = tl.load_model(network, device="cpu", workers=0, precision=precision)
    plain = timm.create_model(network, pretrained=True).eval().requires_grad_(False)
    labelled = [(path, i % n_originals % N_CLASSES) for i, path in enumerate(images.paths)]
    batches = torch.stack([model.preprocess(image) for image in images[:TIMED_IMAGES]]).split(16)
    plain(batches[0])

    def forward():
        """On ready tensors, and scaled up from a part of them."""
        return timed(lambda: list(map(plain, batches)))[2] * len(images) / TIMED_IMAGES

    decodes = Counted(lazy_image.open_image)
    hashes = Counted(hashlib.file_digest)
    passes = [forward()]
    with patch.object(lazy_image, "open_image", decodes), patch.object(hashlib, "file_digest", hashes):
        audit, _, finding = timed(lambda: tl.Audit(model, budget=0).fit(labelled))
        passes.append(forward())
        found = audit.result
        _, _, testing = timed(lambda: run_tests(found.scan, found.reader, found.suspects, 0, audit.least_effect, None))
    passes.append(forward())

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    n_tested = sum(bool(each.test and each.test.was_run) for each in found.suspects)
    print(f"{len(images)} images, {n_tested} suspects tested, {torch.get_num_threads()} threads, {peak / 1e9:.2f} GB")
    print(f"An image has {decodes.calls / len(images):.2f} decodes and {hashes.calls / len(images):.2f} hashes")
    passing = sum(passes) / len(passes)
    within("finding the suspects", finding, passing, 2)
    within("with the default tests on pixels", finding + testing, passing, 3 if precision == "float32" else 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--network", default="resnet18.a1_in1k")
    parser.add_argument("--precision", default="float32")
    options = parser.parse_args()
    os.environ["TRANCE_QUIET"] = "1"
    originals = tl.load_images(bundled.MONUMENTS)
    with tempfile.TemporaryDirectory() as folder:
        crops = augmented(originals, options.images, Path(folder) / "photographs")
        run(options.network, options.precision, crops, len(originals))
