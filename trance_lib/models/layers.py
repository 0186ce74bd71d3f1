"""Which layers a network has, and how each one's output is read as a feature map."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Layer:
    """One call of one module. A module that is called again is named `path@1`, `path@2`, ... and last `path`."""

    path: str
    call: int
    shape: tuple[int, ...]  # of the output for one image
    grid: tuple[int, int] | None = None  # where the output is tokens: the rows and columns that they form
    channels_last: bool = False
    # Tokens usually come as images x tokens x channels, with any extra tokens before the patches.
    tokens_first: bool = False
    channels_first: bool = False
    extras_last: bool = False

    @property
    def map_shape(self) -> tuple[int, ...]:
        """Channels, height and width."""
        if self.grid:
            return (self.shape[0 if self.channels_first else -1], *self.grid)
        return (self.shape[2], *self.shape[:2]) if self.channels_last else self.shape

    @property
    def is_spatial(self) -> bool:
        """Whether it has positions to map."""
        return len(self.map_shape) == 3 and math.prod(self.map_shape[1:]) > 1

    def to_map(self, output: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The output as images x channels x height x width, and the class and register tokens if it has any."""
        if self.grid is None:
            return output.permute(0, 3, 1, 2) if self.channels_last else output, []
        tokens = output.transpose(0, 1) if self.tokens_first else output
        tokens = tokens.transpose(1, 2) if self.channels_first else tokens
        n_patches = math.prod(self.grid)
        first = 0 if self.extras_last else tokens.shape[1] - n_patches
        extras = tokens[:, n_patches:] if self.extras_last else tokens[:, :first]
        return tokens[:, first : first + n_patches].unflatten(1, self.grid).permute(0, 3, 1, 2), [extras]

    def from_map(self, maps: Tensor, carried: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Undo `to_map`; also give what is left of `carried`."""
        if self.grid is None:
            return maps.permute(0, 2, 3, 1) if self.channels_last else maps, carried
        patches, extras = maps.flatten(2).transpose(1, 2), carried[0]
        tokens = torch.cat([patches, extras] if self.extras_last else [extras, patches], dim=1)
        tokens = tokens.transpose(1, 2) if self.channels_first else tokens
        return tokens.transpose(0, 1) if self.tokens_first else tokens, carried[1:]


def main_tensor(output: Any) -> Any:
    """What a module or a whole network computed, out of a tuple or an object with `.logits`."""
    if isinstance(output, dict):
        return output.get("logits", output.get("last_hidden_state", output))
    output = getattr(output, "logits", output)
    return output[0] if isinstance(output, tuple | list) and output else output


@contextmanager
def hooked(module: nn.Module, hook: Callable[[nn.Module, Any, Any], Any]) -> Iterator[None]:
    """A forward hook for the calling thread alone: others may be running the same module."""
    owner = threading.get_ident()
    handle = module.register_forward_hook(lambda *call: hook(*call) if threading.get_ident() == owner else None)
    try:
        yield
    finally:
        handle.remove()


@contextmanager
def watching(
    network: nn.Module, finished: Callable[[str, Any], None], starting: Callable[[], None] | None = None
) -> Iterator[None]:
    """Tell `finished` the path and the output of every module that the calling thread runs."""
    owner = threading.get_ident()
    with ExitStack() as hooks:
        for path, module in network.named_modules():
            if path and not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(hooked(module, partial(lambda path, _m, _i, output: finished(path, output), path)))
                if starting:
                    before = module.register_forward_pre_hook(
                        lambda *_: starting() if threading.get_ident() == owner else None
                    )
                    hooks.callback(before.remove)
        yield


def list_layers(network: nn.Module, inputs: Tensor) -> dict[str, Layer]:
    """Every layer by name, in the order in which they finish, with the layout that its shape suggests."""
    calls: list[tuple[str, tuple[int, ...] | None]] = []

    def record(path: str, output: Any) -> None:
        tensor = main_tensor(output)
        per_image = isinstance(tensor, Tensor) and tensor.ndim > 1 and len(tensor) == len(inputs)
        calls.append((path, tuple(tensor.shape[1:]) if per_image else None))

    with watching(network, record), torch.no_grad():
        network(inputs.clone())

    # A convolution shows which sizes are a height and a width, and so how tokens and permuted maps lie.
    convolved = [shape for path, shape in calls if shape and isinstance(network.get_submodule(path), nn.Conv2d)]
    grids = {(height // 2**n, width // 2**n) for _, height, width in convolved for n in range(4)}
    token_counts = {shape[0] for _, shape in calls if shape and _token_grid(shape, convolved)}
    totals, seen, layers = Counter(path for path, _ in calls), Counter[str](), {}
    for path, shape in calls:
        seen[path] += 1
        if shape and not (len(shape) == 3 and shape[1] in token_counts):  # attention heads only look like maps
            name = path if seen[path] == totals[path] else f"{path}@{seen[path]}"
            permuted = len(shape) == 3 and shape[:2] in grids and shape[1:] not in grids
            layers[name] = Layer(path, seen[path], shape, _token_grid(shape, convolved), permuted)
    return layers


def _token_grid(shape: tuple[int, ...], convolved: list[tuple[int, ...]]) -> tuple[int, int] | None:
    if len(shape) == 2:
        for _, height, width in convolved:
            if height * width > 1 and 0 <= shape[0] - height * width <= 16:  # room for class and register tokens
                return height, width
    return None
