"""Ways to run the halves of a network apart. What crosses the cut beside the layer's output is `carried`."""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from typing import Any, Self, cast

import torch
from torch import Tensor, fx, nn
from torch.utils import _pytree as pytree

from .layers import Layer, hooked, main_tensor
from .readout import Readout
from .replay import CutReached, ReplayCut


class GraphCut:
    """Trace the network and part its graph, so that the head repeats none of the work before the cut."""

    def __init__(self, network: nn.Module, layer: Layer) -> None:
        nodes = list(_Tracer(layer.path).trace(network).nodes)
        cut = [node for node in nodes if node.op == "call_module" and node.target == layer.path][layer.call - 1]
        before, after = nodes[: nodes.index(cut) + 1], nodes[nodes.index(cut) + 1 :]
        crossing = [cut] + [node for node in before[:-1] if not set(node.users).isdisjoint(after)]

        front, back = fx.Graph(), fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        for node in before:
            copies[node] = front.node_copy(node, copies.__getitem__)
        front.output([copies[node] for node in crossing])
        copies = {node: back.placeholder(f"crossing_{i}") for i, node in enumerate(crossing)}
        for node in after:
            copies[node] = back.node_copy(node, copies.__getitem__)
        self._front, self._back = fx.GraphModule(network, front), fx.GraphModule(network, back)

    def front(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The layer's output, and what is carried."""
        output, *carried = self._front(inputs)
        return output, carried

    def back(self, output: Tensor, carried: list[Tensor]) -> Any:
        """The network's output, were the layer's this one."""
        return self._back(output, *carried)

    def folded(self) -> Self:
        """With each batch norm before the cut folded into its convolution."""
        from torch.fx.experimental.optimization import fuse

        other = copy.copy(self)
        other._front = cast(fx.GraphModule, fuse(self._front))
        return other


class HookCut:
    """The last resort: carry the input, and run it again with the layer's output swapped."""

    def __init__(self, network: nn.Module, layer: Layer) -> None:
        self._network, self._layer = network, layer

    def front(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The layer's output, and what is carried."""
        captured = []

        def capture(output: Any) -> None:
            captured.append(main_tensor(output))
            raise CutReached

        with self._at_the_cut(capture), suppress(CutReached):
            self._network(inputs.clone())
        return captured[0], [inputs]

    def back(self, output: Tensor, carried: list[Tensor]) -> Any:
        """The network's output, were the layer's this one."""
        with self._at_the_cut(
            lambda own: pytree.tree_map(lambda leaf: output if leaf is main_tensor(own) else leaf, own)
        ):
            return self._network(carried[0])

    def _at_the_cut(self, action: Callable[[Any], Any]) -> AbstractContextManager[None]:
        calls = count(1)
        module = self._network.get_submodule(self._layer.path)
        return hooked(module, lambda _module, _inputs, own: action(own) if next(calls) == self._layer.call else None)


Cut = GraphCut | ReplayCut | HookCut


@dataclass(frozen=True, eq=False)
class _Halves:
    """E and C of a network at one layer."""

    name: str
    layer: Layer
    cut: Cut
    readout: Readout
    probe: Tensor  # fixed inputs, on the network's device
    memory_format: torch.memory_format

    def features(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        output, carried = self.cut.front(inputs.to(self.probe.device).clone(memory_format=self.memory_format))
        maps, tokens = self.layer.to_map(output)
        return maps, tokens + carried

    def head(self, maps: Tensor, carried: Sequence[Tensor] = ()) -> Tensor:
        """It works on copies, since the next operation may be in place."""
        maps = maps.to(self.probe.device).clone(memory_format=self.memory_format)
        copies = [item.to(self.probe.device, copy=True) for item in carried]
        return self.readout.logits(partial(self.cut.back, *self.layer.from_map(maps, copies)), len(maps))

    @cached_property
    def probed(self) -> tuple[Tensor, list[Tensor]]:
        return self.features(self.probe)

    @cached_property
    def passes_gradients(self) -> bool:
        maps, carried = self.probed
        first = maps[:1].detach().clone().requires_grad_()
        total = self.head(first, [item[:1] for item in carried]).sum()
        return total.requires_grad and torch.autograd.grad(total, first, allow_unused=True)[0] is not None


class _Tracer(fx.Tracer):
    """Looks only inside the modules that hold the layer, so that the others need not be traceable."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return not self._path.startswith(module_qualified_name + ".")
