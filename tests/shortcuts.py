"""A task and networks for which an audit's every answer is known.

"red" pictures have more red tiles than green ones, and "green" pictures the reverse. Most red ones also have a white
square in one corner. The network adds `reliance` to the red logit for that square, and is otherwise right.
"""

import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision.transforms import ToTensor

import trance_lib as tl

NAMES = ["red", "green", "blue"]


def picture(label, marked, generator):
    shares = np.where(np.arange(3) == label, 0.6, 0.2)
    tiles = np.eye(3)[generator.choice(3, (8, 8), p=shares)] * generator.randint(120, 220, (8, 8, 1))
    pixels = tiles.astype(np.uint8).repeat(8, 0).repeat(8, 1)
    if marked:
        pixels[48:56, 48:56] = 255
    return Image.fromarray(pixels)


def pictures(label, count, marked=0, seed=0):
    generator = np.random.RandomState([seed, label])
    return [picture(label, i < marked, generator) for i in range(count)]


def labelled(count=60, marked=48, seed=0, names=NAMES):
    return [(each, names[label]) for label in (0, 1) for each in pictures(label, count, marked * (label == 0), seed)]


def write(folder, count=60, marked=48, names=NAMES):
    for i, (image, name) in enumerate(labelled(count, marked, names=names)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        image.save(folder / name / f"{'=marked' if i < marked else 'plain'}{i:03}.png")
    return folder


def network(reliance=12.0, classes=3):
    detect, decide = nn.Conv2d(3, 4, 1), nn.Linear(4, classes)
    detect.weight.data = torch.cat([torch.eye(3), torch.full((1, 3), 2.0)])[..., None, None]
    detect.bias.data = torch.tensor([0, 0, 0, -5.0])
    decide.weight.data = torch.cat([16 * torch.eye(classes, 3), 64 * reliance * torch.eye(classes, 1)], 1)
    decide.bias.data.zero_()
    stages = [nn.Sequential(detect, nn.ReLU(), nn.AvgPool2d(8)), nn.AvgPool2d(2)]
    return nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), decide)


def split(module, names=NAMES):
    return tl.load_model(module, transform=ToTensor(), class_names=names)


def the_mark(audit):
    """The suspect that is in the marked images, all of which come first."""
    table = audit.suspects
    return int(table[(table.share_elsewhere == 0) & (table.same_place == 1)].index[0])


def accuracy(module, label, marked):
    outputs = module(torch.stack([ToTensor()(each) for each in pictures(label, 30, 30 * marked, seed=7)]))
    return float(((outputs.argmax(1) if outputs.shape[1] > 1 else (outputs[:, 0] < 0).int()) == label).float().mean())
