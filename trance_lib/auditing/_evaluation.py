"""Any classifier's answers on edited images. It is not told how they were made."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..images.decoding import packed
from ..models import SplitModel
from ..models.activations import BATCH_SIZE
from ..models.depths import forward_with_features
from ._edits import Pair
from ._originals import input_of
from .pixel_tests import Change

ROUND = 20  # images, after which a test is asked whether it is decided


class Case(NamedTuple):
    """One image, with an edit and its control."""

    image: int
    content: Image.Image | Tensor
    pair: Pair


class Answers(NamedTuple):
    """A row for each input."""

    probabilities: np.ndarray
    features: np.ndarray  # what the last layer read
    worked: np.ndarray


@dataclass(frozen=True)
class Classifier:
    """A model under evaluation."""

    model: SplitModel
    last_layer: str | None = None  # for its inputs to be kept
    layers: tuple[str, ...] = ()  # and these are shown to `has_worked`
    has_worked: Callable[[dict[str, Tensor]], np.ndarray] | None = None

    @torch.no_grad()
    def answers(self, inputs: Iterable[Tensor]) -> Answers:
        """A batch at a time."""
        parts, inputs = [], iter(inputs)
        while batch := list(islice(inputs, BATCH_SIZE)):
            seen = forward_with_features(self.model, torch.stack(batch), list(self.layers), self.last_layer)
            worked = self.has_worked(seen.grids) if self.has_worked else np.ones(len(batch), bool)
            parts.append((self.model.probabilities(seen.logits).cpu().numpy(), seen.features.cpu().numpy(), worked))
        return Answers(*map(np.concatenate, zip(*parts)))

    def change(self, cases: Iterable[Case], label: int, is_decided: Callable[[Change], bool] | None = None) -> Change:
        """What the edit does to the answer `label`, round by round until the cases end or that is decided."""
        preprocess, cases, rounds, pictures = self.model.preprocess, iter(cases), [], list[bytes]()
        while some := list(islice(cases, ROUND)):
            inputs = [[input_of(preprocess, case.content, each) for each in case.pair[:2]] for case in some]
            edited, control = (self.answers(column) for column in zip(*inputs))
            if not pictures:
                typical = np.argsort((edited.probabilities - control.probabilities)[:, label])[len(some) // 2]
                shown = [input_of(preprocess, some[typical].content), *inputs[typical]]
                pictures = [packed(preprocess.picture(each)) for each in shown]
            donors = [-1 - case.image if case.pair.donor is None else case.pair.donor for case in some]
            rounds.append(([case.image for case in some], donors, *edited, control.probabilities))
            change = replace(_joined(rounds, label), pictures=pictures)
            if is_decided and is_decided(change):
                break
        return change


def _joined(rounds: list[tuple], label: int) -> Change:
    images, donors, edited, features, worked, control = map(np.concatenate, zip(*rounds))
    flips = (edited.argmax(1) == label).astype(np.float32) - (control.argmax(1) == label)
    probabilities = edited[:, label], control[:, label]
    return Change(images, *probabilities, edited.argmax(1), features, [], flips, donors, float(worked.mean()))
