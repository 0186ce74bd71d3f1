"""Time and peak memory of a fit as the images grow in number, each in a new process. Run by `make scale`."""

import argparse
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from photographs import augmented

import trance_lib as tl
from trance_lib import bundled

NETWORK = "resnet18.a1_in1k"
RUNS = [  # method, concepts, network, layer, images
    ("aligned-nmf", 32, NETWORK, "layer4", 130),
    ("aligned-nmf", 32, NETWORK, "layer4", 1300),
    ("aligned-nmf", 32, NETWORK, "layer4", 13_000),
    ("aligned-nmf", 32, NETWORK, "layer1", 1300),
    ("sparse", 1024, NETWORK, "layer4", 13_000),
]


def measured(method, n_concepts, name, layer, paths):
    model, start = tl.load_model(name, layer, device="cpu"), time.perf_counter()
    tl.ConceptDictionary(model, method, n_concepts).fit(paths, "palace" if method == "aligned-nmf" else None)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - start, peak


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="in the place of each run's own")
    parser.add_argument("--method", help="leave out the runs of other methods")
    parser.add_argument("--most", type=int, default=13_000, help="leave out the runs on more images")
    options = parser.parse_args()
    os.environ["TRANCE_QUIET"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        paths = augmented(tl.load_images(bundled.MONUMENTS), options.most, Path(folder) / "photographs").paths
        for method, n_concepts, name, layer, count in RUNS:
            if count > options.most or options.method not in (None, method):
                continue
            run = method, n_concepts, options.model or name, layer
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                seconds, peak = process.submit(measured, *run, paths[:count]).result()
            each = f"{1000 * seconds / count:.0f} ms an image"
            print(
                f"{' '.join(map(str, run))}, {count} images: {seconds:.0f} s, {each}, {peak / 1e9:.2f} GB", flush=True
            )
