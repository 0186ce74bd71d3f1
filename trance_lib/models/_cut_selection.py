"""Where and how to cut a network. Each choice is tested on fixed inputs, whose logits are known."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .._utils.messages import unknown
from .cuts import Cut, GraphCut, HookCut, _Halves
from .layers import Layer
from .readout import Readout
from .replay import ReplayCut

LITTLE = 0.25  # of the map's size may bypass the cut, as a skip connection does


@dataclass(frozen=True)
class CutSelection:
    """A network, its layers, and its logits for the `probe`."""

    network: nn.Module
    layers: dict[str, Layer]
    readout: Readout
    probe: Tensor
    memory_format: torch.memory_format
    logits: Tensor

    def at(self, name: str | None, note: Callable[[str], None]) -> _Halves:
        """At the layer that was asked for, or else at the default one."""
        # Outermost first: those are the ones that people look for.
        spatial = sorted((own for own in self.layers if self.layers[own].is_spatial), key=lambda own: own.count("."))
        if not spatial:
            raise ValueError(
                "No layer of this model gives a feature map: concepts need a CNN or a vision transformer "
                "that is built of modules, which torch.export's are not."
            )
        if name is None:
            return self._by_default(note)
        if name not in self.layers:
            raise ValueError(unknown("layer", name, spatial))
        if name not in spatial:
            raise ValueError(f"Layer {name!r} is flat, with no positions to map. Choose from: {', '.join(spatial)}.")
        if not _map_matters(halves := self._cut_at(name)):
            usual = self._by_default(note).name
            raise ValueError(f"The logits do not depend on the map of layer {name!r}: cut at {usual!r}.")
        return halves

    def checked(self, name: str, make: Callable[[], Cut]) -> _Halves | None:
        """None, unless the two halves give the network's logits."""
        try:
            halves = _Halves(name, self.layers[name], make(), self.readout, self.probe, self.memory_format)
            maps, carried = halves.probed
            per_image = all(isinstance(item, Tensor) and len(item) == len(maps) for item in carried)
            return halves if per_image and agree(halves.head(maps, carried), self.logits) else None
        except torch.OutOfMemoryError:
            raise
        except Exception:  # the user's code meets proxies or stand-ins, and can fail in any way
            return None

    def _by_default(self, note: Callable[[str], None]) -> _Halves:
        """The last map that matters and that little bypasses; failing that, the last that matters."""
        last = None
        for halves in filter(_map_matters, map(self._cut_at, candidates(self.network, self.layers))):
            if self._share_bypassing(halves) <= LITTLE:
                return halves
            last = last or halves
        if last is None:
            raise ValueError("The logits depend on none of the model's feature maps: check its weights.")
        note(f"Other branches bypass every layer, so the concepts of {last.name!r} explain only part of a logit.")
        return last

    def _cut_at(self, name: str) -> _Halves:
        """In the quickest way that works."""

        def is_right(run: Callable[[], Any]) -> bool:
            return agree(self.readout.logits(run, len(self.probe)), self.logits)

        ways: list[Callable[[], Cut]] = [
            partial(GraphCut, self.network, self.layers[name]),
            partial(ReplayCut, self.network, self.layers[name], self.probe.clone(), is_right),
            partial(HookCut, self.network, self.layers[name]),
        ]
        for way in ways:
            if halves := self.checked(name, way):
                return halves
        raise ValueError(f"Cut at {name!r}, the model does not give its own logits: is it random in eval mode?")

    def _share_bypassing(self, halves: _Halves) -> float:
        """The size of what is carried and matters, against the map's. The layer's own extra tokens do not count."""
        (maps, carried), size = halves.probed, 0
        for i in range(int(halves.layer.grid is not None), len(carried)):
            spoilt = [*carried[:i], carried[i] * torch.nan, *carried[i + 1 :]]
            with suppress(Exception):
                if agree(halves.head(maps, spoilt), self.logits):
                    continue
            size += carried[i].numel()
        return size / maps.numel()


def agree(actual: Tensor, expected: Tensor) -> bool:
    """Whether two sets of logits are the same but for rounding."""
    tolerance = 1e-2 if expected.device.type == "cuda" else 1e-4  # cuDNN rounds to TF32
    limit = tolerance * expected.abs().max()
    return actual.shape == expected.shape and bool((actual - expected).abs().max() <= limit)


def has_linear_head(halves: _Halves) -> bool:
    """Whether the head is an average over positions and then one affine map, as a ResNet's is."""
    (maps, carried), head = halves.probed, halves.head
    if carried:
        return False
    other = _with_noise(maps)
    first, second = (tensor.mean((2, 3), keepdim=True) for tensor in (maps, other))
    with suppress(RuntimeError, ValueError, IndexError):
        # An affine head would give this for 3·second − 4·first, a point that any ReLU would bend.
        affine = 3 * head(second) - 4 * head(first) + 2 * head(torch.zeros_like(first))
        return agree(head(second), head(other)) and agree(head(3 * second - 4 * first), affine)
    return False


def _map_matters(halves: _Halves) -> bool:
    maps, carried = halves.probed
    return not torch.equal(halves.head(_with_noise(maps), carried), halves.head(maps, carried))


def _with_noise(maps: Tensor) -> Tensor:
    noise = torch.randn(maps.shape, generator=torch.Generator().manual_seed(0)).to(maps.device)
    return maps + 3 * (maps.std() + 1) * noise


def candidates(network: nn.Module, layers: dict[str, Layer]) -> list[str]:
    """The feature maps, last first. Among tokens only whole blocks: neither their parts, nor stacks of them."""
    modules = dict(network.named_modules())
    blocks = [
        path
        for path, module in modules.items()
        if path and _has_parts(module) and isinstance(modules[path.rpartition(".")[0]], nn.Sequential | nn.ModuleList)
    ]
    innermost = [block for block in blocks if not any(_within(other, block) for other in blocks)]

    def is_whole(path: str) -> bool:
        is_stack = path not in blocks and any(_within(block, path) for block in blocks)
        return _has_parts(modules[path]) and not is_stack and not any(_within(path, block) for block in innermost)

    spatial = [name for name, layer in reversed(layers.items()) if layer.is_spatial]
    return [name for name in spatial if not layers[name].grid or is_whole(layers[name].path)] or spatial


def _has_parts(module: nn.Module) -> bool:
    return next(module.children(), None) is not None


def _within(path: str, outer: str) -> bool:
    return path.startswith(f"{outer}.")
