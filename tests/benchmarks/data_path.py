"""The library's passes over JPEG files against a plain DataLoader. Run by `make bench-data` and `make bench-gpu`.

On a CPU the network costs almost nothing, which shows what a GPU would wait for. On a GPU it is a ResNet-50.
"""

import argparse
import os
import tempfile
from pathlib import Path

import timm
import torch
from photographs import augmented
from PIL import Image
from timing import compare
from torch import nn
from torch.utils.data import DataLoader, Dataset

import trance_lib as tl
from trance_lib import bundled


class Files(Dataset):
    def __init__(self, paths, transform):
        self.paths = paths
        self.transform = transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB"))


def free_network():
    """It reads 49 pixels, and gives a map of the size of ResNet-18's last."""
    body = nn.Sequential(nn.Conv2d(3, 512, 1, stride=32), nn.ReLU())
    return nn.Sequential(body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 2))


def run(images, device, workers, rounds):
    on_gpu = device != "cpu"
    torch.manual_seed(0)
    network = timm.create_model("resnet50", zero_init_last=False) if on_gpu else free_network()
    transform = timm.data.create_transform(224, interpolation="bicubic", crop_pct=0.95)
    model = tl.load_model(network, transform=transform, device=device, workers=workers)
    files = Files(images.paths, transform)

    def plain():
        """On a GPU, with the forward pass."""
        for batch in DataLoader(files, 64 if on_gpu else 8, num_workers=workers, pin_memory=device.startswith("cuda")):
            if on_gpu:
                model.network(batch.to(device, memory_format=torch.channels_last)).cpu()

    def fit():
        return tl.Explainer(model, "sparse").fit(images, 0)

    fitted = tl.Explainer(model, "sparse").fit(images[:64], 0)
    print(f"{len(images)} images on {device}, {workers} workers, {torch.get_num_threads()} threads")
    compare(rounds, plain, {"scores": (lambda: fitted.scores(images), 1.25), "fit with sparse": (fit, 1.5)})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of JPEG files (default: crops of the bundled photographs)")
    parser.add_argument("--images", type=int, default=1900)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["TRANCE_QUIET"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        if options.data:
            given = tl.load_images(options.data)[: options.images]
        else:
            given = augmented(tl.load_images(bundled.MONUMENTS), options.images, Path(folder) / "photographs")
        run(given, options.device, options.workers, options.rounds)
