"""One forward pass, seen at several depths."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from . import _cut_selection
from .activations import require_finite
from .layers import hooked, main_tensor
from .split import SplitModel

N_DEPTHS = 4
MOST_CELLS = 14  # along a map's side; a finer one is averaged down


class Seen(NamedTuple):
    """A batch of images, as the network saw it."""

    grids: dict[str, Tensor]  # by layer: images x height x width x channels
    features: Tensor  # what the last layer reads; of width 0 if there is no such layer
    logits: Tensor


def spread_layers(model: SplitModel) -> list[str]:
    """Up to four, ending at the model's cut: the last of each size of map, or blocks evenly spaced."""
    layouts, order = model.layouts, list(model.layers())
    candidates = _cut_selection.candidates(model.network, layouts)[::-1]
    earlier = [name for name in candidates if order.index(name) < order.index(model.layer)] + [model.layer]
    last_of_size = {layouts[name].map_shape[1:]: name for name in earlier}
    if len(last_of_size) > 2 or not model.has_tokens:
        stages, side = sorted(last_of_size.values(), key=order.index), model.preprocess.probe.shape[2]
        # A stem's few edges and colours tell a tint from brown fur less well than the stage after it.
        past_the_stem = [name for name in stages if layouts[name].map_shape[1] < side / 3]
        return (past_the_stem if len(past_the_stem) > 2 else stages)[-N_DEPTHS:]
    return list(dict.fromkeys(earlier[round(i)] for i in np.linspace(0, len(earlier) - 1, 2 * N_DEPTHS)[1::2]))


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


@torch.no_grad()
def forward_with_features(model: SplitModel, inputs: Tensor, layers: list[str], last: str | None) -> Seen:
    """`last` is what `last_layer` gave."""
    grids: dict[str, Tensor] = {}
    features = [torch.zeros(len(inputs), 0, device=model.device)]
    with _keeping(model, layers, grids.__setitem__) as hooks:
        if last is not None:
            module = model.network.get_submodule(last)
            hooks.enter_context(hooked(module, lambda _, given, __: features.append(given[0].flatten(1).clone())))
        logits = model.logits(inputs)
    require_finite(logits, *grids.values())
    return Seen({name: grids[name] for name in layers}, features[-1], logits)


@torch.no_grad()
def _whole_maps(model: SplitModel, inputs: Tensor, layers: list[str]) -> tuple[dict[str, Tensor], Tensor]:
    """The layers' maps as they are, and the logits."""
    maps: dict[str, Tensor] = {}
    with _keeping(model, layers, maps.__setitem__, lambda each, _: each.clone()):
        logits = model.logits(inputs)
    require_finite(logits, *maps.values())
    return maps, logits


class _FarEnough(Exception):
    pass


@torch.no_grad()
def _grids_alone(model: SplitModel, inputs: Tensor, layers: list[str]) -> dict[str, Tensor]:
    """The grids of `forward_with_features`, from a pass that ends at the last of them."""
    grids = {}

    def keep(name: str, grid: Tensor) -> None:
        grids[name] = grid
        if len(grids) == len(layers):
            raise _FarEnough

    with _keeping(model, layers, keep), suppress(_FarEnough):
        model.logits(inputs)
    return grids


@contextmanager
def _keeping(
    model: SplitModel,
    layers: list[str],
    keep: Callable[[str, Tensor], None],
    prepare: Callable[[Tensor, bool], Tensor] | None = None,
) -> Iterator[ExitStack]:
    calls, layouts = Counter[str](), model.layouts

    def hook(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        calls[name] += 1
        if calls[name] == layouts[name].call:
            keep(
                name, (prepare or as_grid)(layouts[name].to_map(main_tensor(output))[0], layouts[name].grid is not None)
            )

    with ExitStack() as hooks:
        for name in layers:
            hooks.enter_context(hooked(model.network.get_submodule(layouts[name].path), partial(hook, name)))
        yield hooks


def as_grid(maps: Tensor, are_tokens: bool) -> Tensor:
    """Channels last, and coarse enough to keep. Tokens are standardised, as the next block will see them."""
    if are_tokens:
        maps = F.layer_norm(maps.permute(0, 2, 3, 1), maps.shape[1:2]).permute(0, 3, 1, 2)
    size = min(maps.shape[2], MOST_CELLS), min(maps.shape[3], MOST_CELLS)
    return F.adaptive_avg_pool2d(maps, size).permute(0, 2, 3, 1).contiguous()
