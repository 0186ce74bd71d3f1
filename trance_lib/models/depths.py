"""One forward pass, read at several layers."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..utils.torch_state import off_mps
from .activations import require_finite
from .cut_selection import candidate_layers
from .layers import StopForward, hooked, hooked_layer, main_tensor
from .split import SplitModel

MAX_LAYERS = 4
MAX_GRID_SIDE = 14  # A finer map is averaged down to this size.

Convert = Callable[[Tensor, bool], Tensor]  # takes a layer's maps, and whether they are tokens


class Seen(NamedTuple):
    """A batch of images as the network saw it."""

    grids: dict[str, Tensor]  # by layer: images x height x width x channels
    features: Tensor  # the input of the last linear layer; of width 0 if there is no such layer
    logits: Tensor


def spread_layers(model: SplitModel) -> list[str]:
    """Up to four layers that end at the model's cut: the last one of each map size, or evenly spaced blocks."""
    layouts = model.layouts
    order = list(model.layers())
    candidates = reversed(candidate_layers(model.network, layouts))
    earlier = [name for name in candidates if order.index(name) < order.index(model.layer)] + [model.layer]
    last_of_size = {layouts[name].map_shape[1:]: name for name in earlier}
    if model.has_tokens and len(last_of_size) <= 2:
        positions = np.linspace(0, len(earlier) - 1, 2 * MAX_LAYERS)[1::2]
        return list(dict.fromkeys(earlier[round(position)] for position in positions))
    stages = sorted(last_of_size.values(), key=order.index)
    input_height = model.preprocess.probe.shape[2]
    # The stem has few channels, and tells a tint from brown fur less well than the stage after it.
    after_stem = [name for name in stages if layouts[name].map_shape[1] < input_height / 3]
    return (after_stem if len(after_stem) > 2 else stages)[-MAX_LAYERS:]


@torch.no_grad()
def last_layer(model: SplitModel) -> str | None:
    """The linear layer whose output is the logits, if there is one. A 1 x 1 convolution of one position counts."""
    outputs: list[tuple[str, Tensor]] = []

    def record(path: str, module: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if inputs[0][0].numel() == module.weight[0].numel() and "weight" in dict(module.named_parameters()):
            outputs.append((path, output.flatten(1).clone()))

    with ExitStack() as hooks:
        for path, module in model.network.named_modules():
            if isinstance(module, nn.Linear | nn.Conv2d):
                hooks.enter_context(hooked(module, partial(record, path)))
        logits = model.logits(model.preprocess.probe)
    calls = Counter(path for path, _ in outputs)
    return next((path for path, output in outputs if calls[path] == 1 and torch.equal(output, logits)), None)


def as_grid(maps: Tensor, are_tokens: bool) -> Tensor:
    """Channels last, and small enough to keep. Tokens are standardised, as the next block will see them."""
    if are_tokens:
        maps = F.layer_norm(maps.permute(0, 2, 3, 1), maps.shape[1:2]).permute(0, 3, 1, 2)
    size = min(maps.shape[2], MAX_GRID_SIDE), min(maps.shape[3], MAX_GRID_SIDE)
    return F.adaptive_avg_pool2d(off_mps(maps), size).to(maps.device).permute(0, 2, 3, 1).contiguous()


def forward_with_features(
    model: SplitModel,
    inputs: Tensor,
    layers: list[str],
    last: str | None = None,
    *,
    stop_early: bool = False,
) -> Seen:
    """Run the network once, and keep each layer's grid.

    `last` is what `last_layer` gave. With `stop_early` the pass ends at the deepest layer, and gives no logits.
    """
    return model.in_batches(partial(_forward, model, layers, last, as_grid, stop_early), inputs)


def whole_maps(model: SplitModel, inputs: Tensor, layers: list[str]) -> tuple[dict[str, Tensor], Tensor]:
    """Each layer's maps, and the logits."""
    seen = model.in_batches(partial(_forward, model, layers, None, lambda maps, _: maps.clone(), False), inputs)
    return seen.grids, seen.logits


@torch.no_grad()
def _forward(
    model: SplitModel, layers: list[str], last: str | None, convert: Convert, stop_early: bool, inputs: Tensor
) -> Seen:
    grids: dict[str, Tensor] = {}
    features = torch.zeros(len(inputs), 0, device=model.device)
    logits = torch.zeros_like(features)

    def keep_grid(name: str, grid: Tensor) -> None:
        grids[name] = grid
        if stop_early and len(grids) == len(layers):
            raise StopForward

    def keep_features(_module: nn.Module, arguments: tuple[Tensor, ...], _output: Tensor) -> None:
        nonlocal features
        features = arguments[0].flatten(1).clone()

    with capturing_maps(model, layers, keep_grid, convert) as hooks, suppress(StopForward):
        if last is not None:
            hooks.enter_context(hooked(model.network.get_submodule(last), keep_features))
        logits = model.logits(inputs)
    if not stop_early:
        require_finite(logits, *grids.values())
    return Seen({name: grids[name] for name in layers}, features, logits)


@contextmanager
def capturing_maps(
    model: SplitModel, layers: list[str], keep: Callable[[str, Tensor], None], convert: Convert
) -> Iterator[ExitStack]:
    """Give `keep` the name and the converted maps of each layer as the network runs it."""
    layouts = model.layouts

    def hook(name: str, output: Any) -> None:
        maps, _ = layouts[name].to_map(main_tensor(output))
        keep(name, convert(maps, layouts[name].grid is not None))

    with ExitStack() as hooks:
        for name in layers:
            hooks.enter_context(hooked_layer(model.network, layouts[name], partial(hook, name)))
        yield hooks
