"""The three sets, and a classifier that is trained on each without a thought of its shortcut."""

import math
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision import transforms as T

import trance_lib as tl
from trance_lib.models import SplitModel
from trance_lib.models.preprocessing import Preprocessing
from trance_lib.models.training import train_on_batches

EPOCHS = 3
BATCH_SIZE = 32
LEARNING_RATE = 5e-4
# The ending of the `group` of the images that have the true attribute.
ATTRIBUTES = {"waterbirds": "_on_water", "celeba": "_female", "isic": "_dark"}


@dataclass(frozen=True)
class NaturalSet:
    """A folder with train, val and test, and a metadata.csv whose `group` is the truth."""

    name: str
    data: Path

    @cached_property
    def table(self) -> pd.DataFrame:
        table = pd.read_csv(self.data / self.name / "metadata.csv")
        table["path"] = [str(self.data / self.name / path) for path in table.path]
        table["has_attribute"] = table.group.str.endswith(ATTRIBUTES[self.name])
        return table

    @property
    def class_names(self) -> list[str]:
        return sorted(self.table.label.unique())

    def part(self, split: str) -> pd.DataFrame:
        return self.table[self.table.split == split]

    def images(self, split: str) -> list[tuple[str, str]]:
        """Paths and labels, without the truth."""
        return list(zip(self.part(split).path, self.part(split).label))

    def labels(self, split: str) -> np.ndarray:
        return np.searchsorted(self.class_names, self.part(split).label)


def pretrained(architecture: str, size: int) -> SplitModel:
    """Pictures are squeezed into a square, since a crop would cut off a dermoscope's dark corners."""
    model = tl.load_model(architecture)
    resize = T.Resize((size, size), T.InterpolationMode.BICUBIC)
    transform = Preprocessing(T.Compose([resize, T.ToTensor(), model.preprocess.from_pixels]))
    return tl.load_model(model.network, transform=transform)


def fine_tuned(natural: NaturalSet, architecture: str, size: int, n_frozen: int, checkpoint: Path) -> SplitModel:
    """A ResNet whose stem and first `n_frozen` stages are frozen. It is trained only if there is no `checkpoint`."""
    start = pretrained(architecture, size)
    network = start.network
    torch.manual_seed(0)
    network.fc = nn.Linear(network.fc.in_features, len(natural.class_names), device=start.device)
    if not checkpoint.exists():
        started = time.process_time()
        _train(network, start, natural, n_frozen)
        torch.save(network.state_dict(), checkpoint)
        checkpoint.with_suffix(".seconds").write_text(f"{time.process_time() - started:.0f}")
    return tl.load_model(network, weights=checkpoint, transform=start.preprocess, class_names=natural.class_names)


def _train(network: nn.Module, start: SplitModel, natural: NaturalSet, n_frozen: int) -> None:
    stages = [network.layer1, network.layer2, network.layer3, network.layer4]
    frozen = nn.Sequential(network.conv1, network.bn1, network.act1, network.maxpool, *stages[:n_frozen]).eval()
    trained = nn.Sequential(*stages[n_frozen:], network.global_pool, network.fc)
    inputs = torch.stack([start.preprocess(picture) for picture in tl.load_images(natural.images("train"))])
    with torch.no_grad():
        maps = torch.cat([frozen(batch.to(start.device)) for batch in inputs.split(BATCH_SIZE)])
    labels = torch.from_numpy(natural.labels("train")).to(start.device)

    def batch_loss(batch: Tensor) -> Tensor:
        return F.cross_entropy(trained(maps[batch].contiguous(memory_format=torch.channels_last)), labels[batch])

    n_batches = math.ceil(len(maps) / BATCH_SIZE)
    batches = [batch for _ in range(EPOCHS) for batch in torch.randperm(len(maps)).tensor_split(n_batches)]
    optimiser = torch.optim.AdamW(trained.requires_grad_().train().parameters(), LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, total_steps=len(batches))
    train_on_batches(optimiser, batches, batch_loss, schedule=schedule)
    network.eval()
