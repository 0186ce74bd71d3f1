"""From a photograph to the network's input, and back to the picture that the network saw.

A transform is a black box. What it does to colours, sizes and transparency is found by showing it test pictures.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cache, cached_property, lru_cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from ..images.lazy_image import LazyImage
from ..utils.messages import first_line

Transform = Callable[[Image.Image], Tensor]
Box = tuple[float, float, float, float]

MIN_DECODING_SCALE = 3  # A large JPEG is decoded at no less than so many times the input's side.
MAX_DISTANCE_FROM_GREY = 2  # Black and white are at 0.5. The margin leaves room for noise and overshoot.
MAX_ZOOM = 3  # a sharp view's side over the input's side
MAX_COLOUR_ERROR = 6  # of 255: the mean difference between a sharp view and the input
NEEDS_TRANSFORM = (
    "For pictures, a module needs transform=, the function from a PIL image to the tensor that it takes. "
    "Float tensors need none."
)


class Preprocessing:
    """A transform, and its inverse as far as there is one."""

    def __init__(self, transform: Transform) -> None:
        self.transform = transform
        pictures = _probe_pictures()
        self.probe = torch.stack([self(picture) for picture in pictures])
        if not all(torch.equal(self(pictures[0]), self.probe[0]) for _ in range(8)):
            raise ValueError("The transform is random: pass the one for evaluation, without augmentation.")
        # The values of black and white are enough to undo any normalisation.
        self.black = self._response("black")
        self.span = self._response("white") - self.black
        self.keeps_colours = bool(self.span.abs().min() > 1e-6)
        if not self.keeps_colours:  # It standardises each image by itself, or works in another colour space.
            self.black = self.probe.min()
            self.span = self.probe.max() - self.probe.min()
        self.colour_order = self._measure_colour_order()

    def __call__(self, image: Image.Image) -> Tensor:
        try:
            tensor = self.transform(image)
        except TypeError as error:
            raise ValueError(f"The transform must take a PIL image, but failed: {first_line(error)}") from error
        if not (isinstance(tensor, Tensor) and tensor.ndim == 3 and tensor.is_floating_point()):
            raise ValueError("The transform must give a float tensor, channels x height x width: add ToTensor().")
        return tensor.float()

    def to_pixels(self, inputs: Tensor) -> Tensor:
        """The network's input as intensities from 0 to 1, with red, green and blue in that order."""
        return (inputs.cpu() - self.black).div_(self.span).clamp_(0, 1).index_select(-3, self.colour_order)

    def from_pixels(self, pixels: Tensor) -> Tensor:
        """Undo `to_pixels`."""
        return pixels[..., self.colour_order.argsort(), :, :] * self.span + self.black

    def picture(self, inputs: Tensor) -> Image.Image:
        """One input as an RGB picture."""
        return pixels_to_picture(self.to_pixels(inputs))

    def require_in_range(self, inputs: Tensor) -> None:
        """Refuse inputs that lie far outside what the transform gives."""
        if not self.keeps_colours or self.span.shape != (inputs.shape[-3], 1, 1):
            return
        extremes = torch.stack([inputs.amin((-2, -1), keepdim=True), inputs.amax((-2, -1), keepdim=True)])
        intensities = (extremes - self.black) / self.span
        if (intensities - 0.5).abs().max() >= MAX_DISTANCE_FROM_GREY:
            limits = torch.cat([self.black, self.black + self.span])
            raise ValueError(
                f"Some inputs run from {inputs.min():.3g} to {inputs.max():.3g}, but this model takes "
                f"{limits.min():.3g} to {limits.max():.3g}. Floats go to the network unchanged: give pictures from "
                "0 to 255 as uint8. If these are the network's real inputs, load its module without a transform."
            )

    def read(self, source: LazyImage) -> Image.Image | Tensor:
        """Decode an image as this transform needs it."""
        return source.read(self.least_side, self.reads_alpha)

    def stand_in(self, picture: Image.Image) -> Image.Image | Tensor:
        """One of the project's own pictures, in the form that this model takes."""
        return picture

    def signature(self) -> Tensor:
        """The input for a picture that is not square, reduced to 16 x 16. It differs between a crop and a squash."""
        return F.adaptive_avg_pool2d(self(_probe_pictures()[1].resize((320, 240))), 16)

    @cached_property
    def least_side(self) -> int | None:
        """The smallest side at which a JPEG may be decoded. None if that would change the input, as under a crop."""
        side = MIN_DECODING_SCALE * max(self.probe.shape[2:])
        small, large = (self(_probe_pictures()[1].resize((4 * height // 3, height))) for height in (side, 2 * side))
        are_alike = small.shape == large.shape and (small - large).abs().mean() < 0.02 * large.std()
        return side if are_alike and self._antialiases(2 * side) else None

    def _antialiases(self, side: int) -> bool:
        """Without antialiasing, noise survives any reduction, and a network may have learned from it."""
        noise = np.random.default_rng(0).integers(0, 256, (side, side), np.uint8)
        large = Image.fromarray(noise).convert("RGB")
        input_side = max(self.probe.shape[2:])
        small = large.crop((0, 0, input_side, input_side))
        reduced_noise = self(large).diff(dim=2).abs().mean()
        full_noise = self(small).diff(dim=2).abs().mean()
        return bool(reduced_noise < 0.3 * full_noise) or not self.keeps_colours

    @cached_property
    def reads_alpha(self) -> bool:
        """Whether the transform uses a file's fourth channel, which may hold depth."""
        pictures = [_probe_pictures()[0].convert("RGBA") for _ in range(2)]
        pictures[1].putalpha(64)
        try:
            opaque, clear = map(self, pictures)
        except (RuntimeError, ValueError):  # It normalises three channels.
            return False
        return opaque.shape == self.probe.shape[1:] and not torch.equal(opaque, clear)

    def as_in_format_1(self) -> Preprocessing:
        """As files of format 1 read their images: at full size, on white, and with the channels not reordered."""
        other = copy.copy(self)
        other.colour_order = self.colour_order.sort().values
        other.keeps_colours = True
        other.least_side = None
        other.reads_alpha = False
        return other

    def _response(self, colour: str) -> Tensor:
        """channels x 1 x 1: the input for a picture of one colour."""
        flat = self(Image.new("RGB", (224, 224), colour))
        return flat[:, flat.shape[1] // 2, flat.shape[2] // 2, None, None]

    def _measure_colour_order(self) -> Tensor:
        """The channels that hold red, green and blue, and then the others."""
        channels = torch.arange(self.probe.shape[1])
        if len(channels) < 3 or not self.keeps_colours:
            return channels
        responses = torch.stack([self._response(colour) for colour in ("red", "lime", "blue")])
        order = ((responses - self.black) / self.span).flatten(1).argmax(1)
        if len(order.unique()) < 3:  # grey in all three channels
            return channels
        return torch.cat([order, channels[~torch.isin(channels, order)]])


class ReadyInputs(Preprocessing):
    """For a module with no transform, which takes only tensors. One example shows its size and range."""

    least_side = None
    reads_alpha = False
    keeps_colours = True

    def __init__(self, example: Tensor) -> None:
        self.probe = torch.stack([_as_intensities(picture, example.shape) for picture in _probe_pictures()])
        self.black = example.min()
        self.span = (example.max() - example.min()).clamp(min=1e-6)
        self.colour_order = torch.arange(len(example))

    def __call__(self, image: Image.Image) -> Tensor:
        raise ValueError(NEEDS_TRANSFORM)

    def to_pixels(self, inputs: Tensor) -> Tensor:
        """From 0 to 1 over the example's range. Other inputs may lie outside it."""
        return (inputs.cpu() - self.black) / self.span

    def picture(self, inputs: Tensor) -> Image.Image:
        """Each input over its own range, since nothing says what black is."""
        colours = inputs[:3].cpu()
        return pixels_to_picture((colours - colours.min()) / (colours.max() - colours.min()).clamp(min=1e-12))

    def stand_in(self, picture: Image.Image) -> Tensor:
        """At the example's size and in its range."""
        return self.from_pixels(_as_intensities(picture, self.probe.shape[1:]))

    def signature(self) -> Tensor:
        """The input's shape."""
        return torch.tensor(self.probe.shape[1:]).float()


def _as_intensities(picture: Image.Image, shape: torch.Size) -> Tensor:
    """Intensities of this shape, with the colours repeated as often as needed."""
    colours = torch.tensor(np.asarray(picture.resize((shape[2], shape[1])))).permute(2, 0, 1)
    return colours[torch.arange(shape[0]) % 3] / 255


def pixels_to_picture(pixels: Tensor) -> Image.Image:
    colours = pixels[:3] if len(pixels) >= 3 else pixels[:1].expand(3, -1, -1)
    planes = (colours * 255).round_().byte().numpy()
    return Image.merge("RGB", list(map(Image.fromarray, planes)))


@cache
def _probe_pictures() -> list[Image.Image]:
    """Two fixed patterns. Saved explainers record the logits of these, so they must never change."""
    y, x = np.mgrid[:224, :224]
    waves = [np.stack([np.sin(x / (k + c)) * np.cos(y / (2 * k - c)) for c in range(3)], axis=-1) for k in (5, 17)]
    return [Image.fromarray(np.rint(127.5 + 127 * wave).astype(np.uint8)) for wave in waves]


def sharp_view(preprocess: Preprocessing, original: Image.Image, seen: Image.Image) -> Image.Image:
    """`seen` is the network's input as a picture. It is returned if no part of the original matches it."""
    box = visible_box(preprocess, original.size)
    if box is None:
        return seen
    zoom = float(np.clip((box[2] - box[0]) / seen.width, 1, MAX_ZOOM))
    size = round(zoom * seen.width), round(zoom * seen.height)
    left, top, right, bottom = map(round, box)
    view = original.convert("RGB").crop((left, top, right, bottom)).resize(size, Image.Resampling.BICUBIC)
    if not preprocess.keeps_colours:
        return view
    error = np.abs(_coarse(view) - _coarse(seen)).mean()
    return view if error < MAX_COLOUR_ERROR else seen


@lru_cache(maxsize=256)
def visible_box(preprocess: Preprocessing, size: tuple[int, int]) -> Box | None:
    """The box that the input covers in an original of this size. It is found by following a white square."""
    width, height = size
    side = max(min(size) // 3, 1)
    left = (width - side) // 2
    top = (height - side) // 2
    dark = Image.new("RGB", size, (32, 32, 32))
    marked = dark.copy()
    marked.paste("white", (left, top, left + side, top + side))
    change = preprocess(marked) - preprocess(dark).nan_to_num()
    square = (change - change[:, :1, :1]).abs().sum(0)
    if not square.max() > 0:
        return None
    x0, x1 = _edges(square.sum(0), left, side)
    y0, y1 = _edges(square.sum(1), top, side)
    is_plausible = max((x1 - x0) / width, (y1 - y0) / height) < 4
    return (x0, y0, x1, y1) if is_plausible else None


def _edges(profile: Tensor, start: int, side: int) -> tuple[float, float]:
    """Along one axis. `profile` shows the square in the input, and `start` and `side` place it in the original."""
    middle = float((profile * (torch.arange(len(profile)) + 0.5)).sum() / profile.sum())
    plateau = profile[profile > profile.max() / 2].median()
    scale = side / float(profile.sum() / plateau)
    first = start + side / 2 - scale * middle
    return first, first + scale * len(profile)


def _coarse(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture.resize((16, 16), Image.Resampling.BOX), float)
