"""A classifier for other classes: a new last layer on a frozen backbone."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from .._utils.torch_state import plain_torch
from .activations import Activations, Images, extract
from .classes import Classes
from .layers import hooked
from .split import SplitModel


@plain_torch()
@torch.no_grad()
def train_head(model: SplitModel, images: Images, labels: Sequence[int], class_names: Sequence[str]) -> SplitModel:
    """A copy of the model whose last linear layer is a logistic regression on these images."""
    from sklearn.linear_model import LogisticRegression

    if sorted(set(labels)) != list(range(len(class_names))) or len(class_names) < 2:
        raise ValueError("Labels must count from 0, with an image for each of two or more class names.")
    linear_layers = [path for path, module in model.network.named_modules() if isinstance(module, nn.Linear)]
    if not linear_layers:
        raise ValueError("This model ends in no linear layer, so there is none to train anew.")
    features: list[torch.Tensor] = []
    activations, last = extract(model, images), model.network.get_submodule(linear_layers[-1])
    with hooked(last, lambda _module, inputs, _output: features.append(inputs[0].flatten(1))):
        for batch in activations.batches():
            batch.head(batch.rows)
    inputs = torch.cat(features).double().cpu().numpy()
    spread = inputs.std(0) + 0.1 * inputs.std(0).mean()  # standardised, but a silent channel is not blown up
    regression = LogisticRegression(max_iter=2000).fit(inputs / spread, labels)
    weight, bias = regression.coef_ / spread, regression.intercept_
    if len(class_names) == 2:  # scikit-learn gives one logit for two classes
        weight, bias = np.vstack([-weight, weight]) / 2, np.hstack([-bias, bias]) / 2
    head = nn.Linear(weight.shape[1], len(weight), device="meta")
    head.load_state_dict({"weight": torch.tensor(weight).float(), "bias": torch.tensor(bias).float()}, assign=True)
    network = copy.deepcopy(model.network)
    network.set_submodule(linear_layers[-1], head)
    if isinstance(getattr(network, "head_dist", None), nn.Linear):  # timm's distilled networks average two heads
        network.head = copy.deepcopy(head).requires_grad_(False)
        for silenced, doubled in zip(network.head.parameters(), head.parameters()):
            silenced.zero_(), doubled.mul_(2)
    return model.with_network(network, Classes(list(class_names)))


@torch.no_grad()
def rerun_head(model: SplitModel, activations: Activations) -> Activations:
    """The same activations under a head that `train_head` made from their model, without running the backbone."""
    moved = replace(activations, model=model)
    return replace(moved, logits=torch.cat([batch.head(batch.rows) for batch in moved.batches()]))
