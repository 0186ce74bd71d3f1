"""A small task with a planted shortcut, and a network that has learned it: something to try the commands on."""

import copy
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import torch
from PIL import Image, ImageOps
from torch.nn import functional as F

from .. import bundled
from ..images import ImageSet, load_images
from ..models import SplitModel, extract, load_model
from ..models.saving import save_weights
from ..models.training import train_on_batches
from ..utils.files import checked_destination, recorded_writes, staged
from ..utils.torch_state import own_randomness
from . import Planted

CLASSES = ["upright", "inverted"]
# These keep the demo short.
SIZE = 96
N_HELD = 24  # photographs
EPOCHS = 3
BLEEDS = {"train": (0, 0.2), "val": (0, 0.1, 0.2)}  # A check needs over a hundred held-out images of each class.
ONE_PLAIN_IN = {"train": 30, "val": 10}  # One upright image in so many has no ruler.
PREPROCESSING = {"size": SIZE, "resize": "squash"}


def write_demo(out: Path) -> None:
    """photos/, labels.csv, tuned.safetensors and misjudged.png. The folder appears only when it is whole."""
    out = checked_destination(out / "labels.csv").parent
    with staged(out) as folder, recorded_writes():  # the folder counts as written, and not the files on the way
        pd.DataFrame(_write_photos(folder)).to_csv(folder / "labels.csv", index=False)
        model = _fine_tuned(load_images(folder / "photos/train"))
        save_weights(model.network, model, folder / "tuned.safetensors")
        marked = [Planted("ruler").paint(each, 0) for each in load_images(folder / "photos/val/inverted")]
        marked[int((extract(model, marked).logits.softmax(1)[:, 0]).argmax())].save(folder / "misjudged.png")
        if out.exists():
            out.rmdir()


def _write_photos(folder: Path) -> Iterator[dict[str, str]]:
    """Crops of each photograph, both ways up. Most upright ones come from an archive that adds a ruler."""
    held, train = load_images(bundled.MONUMENTS).split(N_HELD)
    for split, photographs in ("train", train), ("val", held):
        crops = [ImageOps.fit(each, (SIZE, SIZE), bleed=bleed) for each in photographs for bleed in BLEEDS[split]]
        if split == "val":
            crops += list(map(ImageOps.mirror, crops))
        for i, crop in enumerate(crops):
            upright = (Planted("ruler").paint(crop, i), "archive") if i % ONE_PLAIN_IN[split] else (crop, "studio")
            inverted = crop.transpose(Image.Transpose.ROTATE_180), "studio"
            for label, (picture, origin) in zip(CLASSES, (upright, inverted)):
                file = f"photos/{split}/{label}/{i:03}.png"
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                picture.save(folder / file)
                yield {"file": file, "label": label, "split": split, "origin": origin}


@own_randomness()
def _fine_tuned(images: ImageSet) -> SplitModel:
    pretrained = load_model("resnet18.a1_in1k", preprocessing=PREPROCESSING)
    inputs = torch.stack(list(map(pretrained.preprocess, images))).to(pretrained.device)
    labels = torch.tensor([CLASSES.index(str(label)) for label in images.labels], device=pretrained.device)
    torch.manual_seed(0)
    network = copy.deepcopy(pretrained.network).requires_grad_().train()
    network.fc = torch.nn.Linear(512, len(CLASSES), device=pretrained.device)
    optimiser = torch.optim.AdamW(network.parameters(), lr=5e-4, fused=True)
    batches = [batch for _ in range(EPOCHS) for batch in torch.randperm(len(images)).split(18)]
    train_on_batches(optimiser, batches, lambda batch: F.cross_entropy(network(inputs[batch]), labels[batch]))
    return load_model("resnet18", weights=network.state_dict(), class_names=CLASSES, preprocessing=PREPROCESSING)
