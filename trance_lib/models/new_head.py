"""A classifier for other classes: a new last layer on a frozen backbone."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from ..utils.torch_state import plain_torch
from .activations import Activations, Images, extract
from .classes import Classes
from .layers import hooked
from .split import SplitModel


@plain_torch()
@torch.no_grad()
def train_head(model: SplitModel, images: Images, labels: Sequence[int], class_names: Sequence[str]) -> SplitModel:
    """A copy of the model whose last linear layer is a logistic regression on these images."""
    if sorted(set(labels)) != list(range(len(class_names))) or len(class_names) < 2:
        raise ValueError("Labels must count from 0, with an image for each of two or more class names.")
    linear_layers = [path for path, module in model.network.named_modules() if isinstance(module, nn.Linear)]
    if not linear_layers:
        raise ValueError("This model has no linear layer, so there is none to train again.")
    last = linear_layers[-1]
    activations = extract(model, images)
    features: list[torch.Tensor] = []
    with hooked(model.network.get_submodule(last), lambda _, inputs, __: features.append(inputs[0].flatten(1))):
        for batch in activations.batches():
            batch.head(batch.rows)
    head = _logistic_regression(torch.cat(features).cpu().double().numpy(), labels)

    network = copy.deepcopy(model.network)
    network.set_submodule(last, head)
    if isinstance(getattr(network, "head_dist", None), nn.Linear):  # timm's distilled networks average two heads.
        network.head = copy.deepcopy(head).requires_grad_(False)
        for silenced, doubled in zip(network.head.parameters(), head.parameters()):
            silenced.zero_()
            doubled.mul_(2)
    return model.with_network(network, Classes(list(class_names)))


def _logistic_regression(features: np.ndarray, labels: Sequence[int]) -> nn.Linear:
    from sklearn.linear_model import LogisticRegression

    scale = features.std(0) + 0.1 * features.std(0).mean()  # The floor keeps a silent channel from being amplified.
    regression = LogisticRegression(max_iter=2000).fit(features / scale, labels)
    weight = regression.coef_ / scale
    bias = regression.intercept_
    if len(weight) == 1:  # scikit-learn gives one logit for two classes.
        weight = np.vstack([-weight, weight]) / 2
        bias = np.hstack([-bias, bias]) / 2
    head = nn.Linear(weight.shape[1], len(weight), device="meta")
    head.load_state_dict({"weight": torch.tensor(weight).float(), "bias": torch.tensor(bias).float()}, assign=True)
    return head


@torch.no_grad()
def rerun_head(model: SplitModel, activations: Activations) -> Activations:
    """The same activations under a head that `train_head` made from their model, without running the backbone."""
    moved = replace(activations, model=model)
    return replace(moved, logits=torch.cat([batch.head(batch.rows) for batch in moved.batches()]))
