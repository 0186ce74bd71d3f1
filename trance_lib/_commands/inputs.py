"""The options for images and for a model, which the commands share."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..images import ImageSet
    from ..models import SplitModel


def add_images(command: argparse.ArgumentParser) -> None:
    """FOLDER, and how to read it."""
    add = command.add_argument
    add(
        "folder",
        type=Path,
        metavar="FOLDER",
        help="images, a folder of them for each class, or a CSV of paths and labels",
    )
    add("--label-column", metavar="NAME", help="the CSV's column of labels, where that is not plain")
    add("--white", type=float, metavar="VALUE", help="in images of over 8 bits, such as 4095 for 12")


def add_model(command: argparse.ArgumentParser) -> None:
    """All but --layer, whose meaning depends on the command."""
    add = command.add_argument
    names = "a timm name, torchvision:NAME/WEIGHTS, or a Hugging Face id or folder"
    add("--model", default="resnet18.a1_in1k", help=f"{names} (default: resnet18.a1_in1k)")
    add("--weights", type=Path, metavar="FILE", help="its fine-tuned weights: .safetensors, .pt, .pth or .ckpt")
    add("--classes", nargs="+", metavar="NAME", help="its class names, in the order of its logits")
    add("--device", help="such as cpu or cuda:1 (default: CUDA when present)")


def images_from(options: argparse.Namespace, place: Path | None = None) -> "ImageSet":
    """Those of FOLDER, or of another `place` that is read in the same way."""
    from ..images import load_images

    return load_images(place or options.folder, white=options.white, label_column=options.label_column)


def model_from(options: argparse.Namespace) -> "SplitModel":
    """What the options of `add_model` describe."""
    from ..models import load_model

    layer = getattr(options, "layer", None)
    return load_model(options.model, layer, weights=options.weights, class_names=options.classes, device=options.device)


def say(line: str) -> None:
    """Print at once, whatever the terminal can show."""
    encoding = sys.stdout.encoding or "utf-8"
    print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)
