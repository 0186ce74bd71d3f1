"""The processor time of `tune` on Waterbirds' backgrounds, against that of the first fine-tuning.

python -m tests.benchmarks.tuning_speed FOLDER [--images N]

FOLDER holds train/CLASS and val/CLASS. The network is a ResNet-18 at 112 px.
"""

import argparse
import copy
import os
import warnings
from pathlib import Path

import numpy as np
import torch

import trance_lib as tl

from .planted.biased_task import at_size, fine_tune
from .timing import timed, within


def drawn(folder, count):
    """Equally many images of each class."""
    classes = [tl.load_images(each) for each in sorted(folder.iterdir())]
    generator = np.random.default_rng(0)
    parts = [images[generator.permutation(len(images))[: count // len(classes)]] for images in classes]
    return [(path, path.parent.name) for images in parts for path in images.paths]


def run(folder, count):
    pretrained = tl.load_model("resnet18.a1_in1k")
    preprocess = at_size(pretrained.preprocess, 112)
    training = drawn(folder / "train", count)
    names, labels = np.unique([name for _, name in training], return_inverse=True)
    network = copy.deepcopy(pretrained.network)
    torch.manual_seed(0)
    network.fc = torch.nn.Linear(network.fc.in_features, len(names), device=pretrained.device)

    def first():
        fine_tune(network, torch.stack(list(map(preprocess, tl.load_images(training)))), labels, 0)

    first_seconds = timed(first)[2]
    model = tl.load_model(network, transform=preprocess, class_names=names.tolist())
    audit = tl.Audit(model, budget=0).fit(training, drawn(folder / "val", count // 3))
    backgrounds = audit.suspects.query("kind == 'background'").index.tolist()
    audit.test(backgrounds)
    repair, _, seconds = timed(lambda: audit.repair(backgrounds, "tune", pretrained))
    print(f"{len(training)} training images, {len(backgrounds)} backgrounds. {repair.summary}")
    within("tune, with its verdict", seconds, first_seconds, 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=1000)
    options = parser.parse_args()
    os.environ["TRANCE_QUIET"] = "1"
    warnings.simplefilter("ignore")
    run(options.folder, options.images)
