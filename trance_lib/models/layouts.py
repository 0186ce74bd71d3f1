"""How each layer's output lies over the image, by experiment.

One corner of the input is changed. The right reading of an output is the one that shows it in that corner of the map.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from .layers import Layer, list_layers, main_tensor, watching

MOST_EXTRA_TOKENS = 16  # class, distillation and register tokens
CLEARLY_LOCAL = 1.5  # the changed corner moves so many times more than any other


@torch.no_grad()
def measure_layers(network: nn.Module, probe: Tensor) -> dict[str, Layer]:
    """Every layer by name, in the order in which they finish.

    Deep in a network everything may have mixed. Such a layer is read like the earlier ones of its shape, or else
    as its shape suggests.
    """
    guessed, shapes = list_layers(network, probe), _shapes(network, probe)
    inputs, calls = _with_changed_corners(probe[:1]), Counter[str]()
    aspect = probe.shape[2] / probe.shape[3]
    layers: dict[tuple[str, int], Layer] = {}
    known: set[Layer] = set()

    def measure(path: str, output: Any) -> None:
        calls[path] += 1
        tensor, axis = main_tensor(output), None
        if isinstance(tensor, Tensor) and tensor.is_floating_point():
            axis = _batch_axis(shapes.get((path, calls[path]), ()), tensor.shape, len(probe))
        if axis is None:
            return
        flat = Layer(path, calls[path], tuple(tensor.select(axis, 0).shape), tokens_first=axis == 1)
        readings = {reading: _locality(reading, tensor) for reading in _readings(flat, aspect)}
        best = max(readings, key=readings.__getitem__, default=None)
        if best is not None and readings[best] > CLEARLY_LOCAL:
            known.add(_kind(best))
        familiar = [reading for reading in readings if _kind(reading) in known]
        if familiar:
            layers[path, calls[path]] = max(familiar, key=readings.__getitem__)
        elif axis == 0:
            layers[path, calls[path]] = flat

    with watching(network, measure):
        network(inputs)

    convolved = {
        layer.shape[1:] for layer in guessed.values() if isinstance(network.get_submodule(layer.path), nn.Conv2d)
    }
    named = {}
    for (path, call), layer in layers.items():
        name = path if call == calls[path] else f"{path}@{call}"
        if _kind(layer) in known:
            named[name] = layer
        elif name in guessed and (
            guessed[name].grid or not guessed[name].is_spatial or _is_grid(guessed[name], convolved, aspect)
        ):
            named[name] = guessed[name]
    return named


def _shapes(network: nn.Module, inputs: Tensor) -> dict[tuple[str, int], tuple[int, ...]]:
    shapes, calls = {}, Counter[str]()

    def record(path: str, output: Any) -> None:
        calls[path] += 1
        shapes[path, calls[path]] = tuple(getattr(main_tensor(output), "shape", ()))

    with watching(network, record):
        network(inputs.clone())
    return shapes


def _with_changed_corners(image: Tensor) -> Tensor:
    """The image, then with noise in its top right corner, then in its bottom left: so a transposed map shows too."""
    height, width = (max(side // 3, 1) for side in image.shape[2:])
    noise = torch.rand(image.shape[1], height, width, generator=torch.Generator().manual_seed(0)).to(image)
    inputs = torch.cat([image] * 3)
    inputs[1, :, :height, -width:] = inputs[2, :, -height:, :width] = image.min() + noise * (image.max() - image.min())
    return inputs


def _batch_axis(before: tuple[int, ...], now: tuple[int, ...], n_before: int) -> int | None:
    """The one axis that has grown by an image: the first, or for tokens perhaps the second."""
    grown = [axis for axis, sizes in enumerate(zip(before, now)) if sizes[0] != sizes[1]]
    if len(now) < 2 or len(grown) != 1 or (before[grown[0]], now[grown[0]]) != (n_before, 3):
        return None
    return grown[0] if grown[0] == 0 or (grown[0], len(now)) == (1, 3) else None


def _readings(flat: Layer, aspect: float) -> Iterator[Layer]:
    if len(flat.shape) == 3:
        yield from (reading for reading in (flat, replace(flat, channels_last=True)) if min(reading.map_shape[1:]) > 1)
    if len(flat.shape) == 2 and min(flat.shape) > 1:
        for transposed in False, True:
            for grid in _grids(flat.shape[transposed], aspect):
                reading = replace(flat, grid=grid, channels_first=transposed)
                yield reading
                if grid[0] * grid[1] < flat.shape[transposed]:
                    yield replace(reading, extras_last=True)


def _grids(n_tokens: int, aspect: float) -> Iterator[tuple[int, int]]:
    """Those of about the input's proportions that hold all but a few of the tokens."""
    for height in range(2, int((2 * n_tokens * aspect) ** 0.5) + 2):
        for width in {int(height / aspect), -int(-height // aspect)}:
            if width > 1 and 0 <= n_tokens - height * width <= min(MOST_EXTRA_TOKENS, height * width // 2):
                yield height, width


def _locality(reading: Layer, output: Tensor) -> float:
    """How many times more the changed corner of the map moves than the next; the lesser of the two trials."""
    maps = reading.to_map(output)[0]
    change = (maps[1:] - maps[:1]).abs().mean(1)
    height, width = (max(side // 3, 1) for side in change.shape[1:])
    top, bottom = change[:, :height], change[:, -height:]
    corners = [top[..., -width:], bottom[..., :width], top[..., :width], bottom[..., -width:]]
    moved = torch.stack([corner.mean((1, 2)) for corner in corners], dim=1).cpu()
    others = moved.clone().fill_diagonal_(0).amax(1)
    # The floor lets readings that are all perfectly local be told apart by how much of the change they gather.
    return float((moved.diagonal() / (others + 0.01 * change.mean().cpu() + 1e-30)).min().nan_to_num())


def _kind(layer: Layer) -> Layer:
    """A reading, whatever the module and the number of channels."""
    return replace(layer, path="", call=0, shape=layer.map_shape[1:] if layer.is_spatial else ())


def _is_grid(layer: Layer, convolved: set[tuple[int, ...]], aspect: float) -> bool:
    height, width = layer.map_shape[1:]
    return (height, width) in convolved or 0.5 <= height / width / aspect <= 2
