"""How each layer's output lies over the image, by experiment.

One corner of the input is changed. The right reading of an output is the one that shows it in that corner of the map.
"""

from collections import Counter, defaultdict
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

    Deep in a network everything may have mixed, and a wrong reading can look best by chance. So a layer is read
    in the way that has been clearest for any layer of its kind; with no clear way, as its shape suggests.
    """
    guessed, trials = list_layers(network, probe), _try_readings(network, probe)
    clearest: dict[Layer, float] = defaultdict(float)
    for readings in trials.values():
        for reading, locality in readings.items():
            clearest[_kind(reading)] = max(clearest[_kind(reading)], locality)
    for kind, locality in list(clearest.items()):
        if kind.grid and locality > CLEARLY_LOCAL:  # the next stage's tokens lie in the same way
            halved = replace(kind, grid=(-(-kind.grid[0] // 2), -(-kind.grid[1] // 2)))
            clearest[halved] = max(clearest[halved], CLEARLY_LOCAL)

    convolutions = (layer for layer in guessed.values() if isinstance(network.get_submodule(layer.path), nn.Conv2d))
    convolved, aspect = {layer.shape[1:] for layer in convolutions}, probe.shape[2] / probe.shape[3]
    layers = {}
    for name, readings in trials.items():
        clear = [reading for reading in readings if clearest[_kind(reading)] >= CLEARLY_LOCAL]
        if clear:
            layers[name] = max(
                clear, key=lambda reading: clearest[_kind(reading)] if reading.grid else readings[reading]
            )
        elif name in guessed and _is_plausible(guessed[name], convolved, aspect):
            layers[name] = guessed[name]
    return layers


def _try_readings(network: nn.Module, probe: Tensor) -> dict[str, dict[Layer, float]]:
    """For each call that gives one entry an image, how local each way of reading it is."""
    shapes, calls, trials = _shapes(network, probe), Counter[str](), {}

    def measure(path: str, output: Any) -> None:
        calls[path] += 1
        tensor, axis = main_tensor(output), None
        if isinstance(tensor, Tensor) and tensor.is_floating_point():
            axis = _batch_axis(shapes.get((path, calls[path]), ()), tensor.shape, len(probe))
        if axis is not None:
            flat = Layer(path, calls[path], tuple(tensor.select(axis, 0).shape), tokens_first=axis == 1)
            readings = _readings(flat, probe.shape[2] / probe.shape[3])
            trials[path, calls[path]] = {reading: _locality(reading, tensor) for reading in readings}

    with watching(network, measure):
        network(_with_changed_corners(probe[:1]))
    return {path if call == calls[path] else f"{path}@{call}": found for (path, call), found in trials.items()}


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


def _kind(reading: Layer) -> Layer:
    """A reading, whatever the module and the number of channels. Of tokens, `shape` keeps how many are extra."""
    _, height, width = reading.map_shape
    shape = (reading.shape[reading.channels_first] - height * width,) if reading.grid else (height, width)
    return replace(reading, path="", call=0, shape=shape)


def _is_plausible(guess: Layer, convolved: set[tuple[int, ...]], aspect: float) -> bool:
    """Attention weights have a map's shape too, but not its proportions."""
    if guess.grid or not guess.is_spatial:
        return True
    height, width = guess.map_shape[1:]
    return (height, width) in convolved or 0.5 <= height / width / aspect <= 2
