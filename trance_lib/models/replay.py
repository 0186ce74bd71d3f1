"""The cut of a network that cannot be traced, whose head still repeats none of the work before it.

The network's own `forward` runs, but each module that had finished by the cut only hands over a stand-in for its
output. Those outputs that the logits depend on are carried, and the others are zeros.
"""

import copy
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from .layers import Layer, main_tensor, watching

_INPUT = ""  # stands for the network's input among the paths of modules


class _Recording(NamedTuple):
    """What had been computed by the cut. The last path is the layer's own."""

    paths: list[str]
    leaves: list[Any]
    structure: Any
    cut: int  # the place of the layer's output among the leaves


class _Blank(NamedTuple):
    """A tensor's shape for any number n of images: fixed + n·growing."""

    fixed: tuple[int, ...]
    growing: tuple[int, ...]
    like: Tensor

    def filled(self, n_images: int) -> Tensor:
        return self.like.new_zeros([a + n_images * b for a, b in zip(self.fixed, self.growing)])

    @property
    def batch_axis(self) -> int:
        if sum(self.growing) != 1:
            raise ValueError("Something that is not one entry an image crosses the cut.")
        return self.growing.index(1)


class ReplayCut:
    """`agree` says whether a function that runs the network on the probe gives its own logits."""

    def __init__(self, network: nn.Module, layer: Layer, probe: Tensor, agree: Callable[[Any], bool]) -> None:
        self._network, self._layer = network, layer
        self._templates: dict[tuple[int, ...], _Recording] = {}  # by the size of one image's output at the cut
        recording = self._record(probe)
        self._first_template = self._template(probe, recording)
        tensors = [i for i, leaf in enumerate(recording.leaves) if isinstance(leaf, Tensor) and i != recording.cut]
        self._carried = _needed(tensors, lambda spoilt: self._survives(recording, spoilt, agree))

    def front(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The layer's output, and what is carried."""
        recording = self._record(inputs)
        blanks = self._template(inputs, recording).leaves
        return recording.leaves[recording.cut], [
            recording.leaves[i].movedim(blanks[i].batch_axis, 0) for i in self._carried
        ]

    def back(self, output: Tensor, carried: list[Tensor]) -> Any:
        """The network's output, were the layer's this one."""
        template = self._templates.get(self._size(output), self._first_template)
        n_images = output.shape[self._layer.tokens_first]
        given = {i: item.movedim(0, template.leaves[i].batch_axis) for i, item in zip(self._carried, carried)}
        given[template.cut] = output
        leaves = [
            given[i] if i in given else leaf.filled(n_images) if isinstance(leaf, _Blank) else leaf
            for i, leaf in enumerate(template.leaves)
        ]
        return self._replay(template._replace(leaves=leaves))

    def _size(self, output: Tensor) -> tuple[int, ...]:
        return tuple(output.select(int(self._layer.tokens_first), 0).shape)

    def _record(self, inputs: Tensor) -> _Recording:
        """The outputs of the outermost calls that finish by the cut."""
        finished: list[tuple[str, Any]] = [(_INPUT, inputs)]
        starts: list[int] = []
        calls = 0

        def note(path: str, output: Any) -> None:
            nonlocal calls
            finished[starts.pop() :] = [(path, output)]
            calls += path == self._layer.path
            if calls == self._layer.call:
                raise CutReached
            finished[-1] = path, pytree.tree_map_only(Tensor, torch.clone, output)  # what follows may work in place

        with watching(self._network, note, lambda: starts.append(len(finished))), suppress(CutReached):
            self._network(inputs.clone())
        leaves, structure = pytree.tree_flatten([output for _, output in finished])
        cut = max(i for i, leaf in enumerate(leaves) if leaf is main_tensor(finished[-1][1]))
        return _Recording([path for path, _ in finished], leaves, structure, cut)

    def _template(self, inputs: Tensor, recording: _Recording) -> _Recording:
        """The recording with blanks for its tensors. Two batch sizes show which axes grow with the images."""
        size = self._size(recording.leaves[recording.cut])
        if size not in self._templates:
            n_other = 1 if len(inputs) > 1 else 2
            others, leaves = self._record(torch.cat([inputs[:1]] * n_other)).leaves, list(recording.leaves)
            for i, (own, other) in enumerate(zip(recording.leaves, others, strict=True)):
                if isinstance(own, Tensor):
                    growing = tuple((a - b) // (len(inputs) - n_other) for a, b in zip(own.shape, other.shape))
                    fixed = tuple(a - len(inputs) * step for a, step in zip(own.shape, growing))
                    leaves[i] = _Blank(fixed, growing, own.new_empty(0))
            self._templates[size] = recording._replace(leaves=leaves)
        return self._templates[size]

    def _survives(self, recording: _Recording, spoilt: list[int], agree: Callable[[Any], bool]) -> bool:
        leaves = [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in recording.leaves]
        for i in spoilt:
            leaves[i].fill_(torch.nan if leaves[i].is_floating_point() else 0)
        with suppress(Exception):  # the network may object to NaN in any way
            return agree(lambda: self._replay(recording._replace(leaves=leaves)))
        return False

    def _replay(self, recording: _Recording) -> Any:
        """On copies of the modules above the stand-ins, so that no other caller can meet one."""
        inputs, *outputs = pytree.tree_unflatten(recording.leaves, recording.structure)
        queues = defaultdict(list)
        for path, output in zip(recording.paths[1:], outputs):
            queues[path].append(output)
        network = _shallow(self._network)
        for path, queue in queues.items():
            module: Any = network
            for name in path.split("."):
                module._modules[name] = _shallow(module._modules[name])
                module = module._modules[name]
            module.forward = _handing_over(queue, module.forward)
        return network(inputs)


class CutReached(Exception):
    """Stops a network once the layer has run."""


def _shallow(module: nn.Module) -> nn.Module:
    other = object.__new__(type(module))
    vars(other).update(vars(module), _modules=copy.copy(module._modules))
    return other


def _handing_over(outputs: list[Any], forward: Callable[..., Any]) -> Callable[..., Any]:
    """A module that is called again after the cut does its real work then."""
    return lambda *args, **kwargs: outputs.pop(0) if outputs else forward(*args, **kwargs)


def _needed(candidates: list[int], survives: Callable[[list[int]], bool]) -> list[int]:
    """Those that cannot be spoilt, by halving: usually there are none, or one or two."""
    if not candidates or survives(candidates):
        return []
    half = len(candidates) // 2
    return _needed(candidates[:half], survives) + _needed(candidates[half:], survives) if half else candidates
