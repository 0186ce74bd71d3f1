"""An audit's processor time with ten times the classes, and as many images a class. The network is tiny.

python tests/benchmarks/audit_classes.py [CLASSES ...]
"""

import os
import sys
import warnings

import numpy as np
import torch
from PIL import Image
from timing import timed, within
from torch import nn
from torchvision.transforms import Compose, Resize, ToTensor

import trance_lib as tl

IMAGES_PER_CLASS = 20
SIDE = 32


def task(n_classes):
    """A class is a pattern of 4 x 4 colours under noise, and the network finds the nearest pattern."""
    generator = np.random.default_rng(0)
    patterns = generator.uniform(0.2, 0.8, (n_classes, 4, 4, 3))
    images = []
    for label, pattern in enumerate(patterns.repeat(SIDE // 4, 1).repeat(SIDE // 4, 2)):
        noisy = (pattern + generator.normal(0, 0.1, (IMAGES_PER_CLASS, SIDE, SIDE, 3))).clip(0, 1)
        images += [(Image.fromarray(pixels), label) for pixels in (255 * noisy).astype(np.uint8)]
    decide = nn.Linear(48, n_classes)
    decide.weight.data = 20 * torch.from_numpy(patterns).permute(0, 3, 1, 2).flatten(1).float()
    decide.bias.data = -decide.weight.data.square().sum(1) / 40
    network = nn.Sequential(nn.AvgPool2d(4), nn.AvgPool2d(2), nn.Flatten(), decide)
    return tl.load_model(network, transform=Compose([Resize((SIDE, SIDE)), ToTensor()])), images


def seconds_for(n_classes):
    model, images = task(n_classes)
    return timed(lambda: tl.Audit(model).fit(images))[2]


if __name__ == "__main__":
    os.environ["TRANCE_QUIET"] = "1"
    warnings.simplefilter("ignore")
    counts = list(map(int, sys.argv[1:])) or [10, 100, 1000]
    seconds_for(2)  # imports whatever is imported late
    before = seconds_for(counts[0])
    for fewer, count in zip(counts, counts[1:]):
        seconds = seconds_for(count)
        within(f"{count} classes against {fewer}", seconds, before, count / fewer)
        before = seconds
