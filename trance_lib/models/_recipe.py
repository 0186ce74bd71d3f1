"""Preprocessing as a few plain settings, which a user can give, a checkpoint can hold, and a file can keep."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from PIL import Image
from torch import Tensor

from .._utils.messages import unknown
from .framing import _frame
from .preprocessing import Preprocessing, ReadyInputs, Transform

MOST_SIDE = 4096
CHOICES = {
    "resize": ("crop", "squash", "pad"),
    "interpolation": ("bilinear", "bicubic", "nearest", "lanczos", "box", "hamming"),
}
TIMM_MODES = {"crop": "center", "squash": "squash", "pad": "border"}

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Recipe:
    """A transform: resize, keep the middle `crop` of each side, and normalise. One mean stands for grey."""

    size: tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resize: str = "crop"
    crop: float = 1.0
    interpolation: str = "bilinear"

    @classmethod
    def of_timm(cls, config: Settings) -> Self:
        """From one of timm's data configurations."""
        resize = {theirs: ours for ours, theirs in TIMM_MODES.items()}[config["crop_mode"]]
        size, mean, std = tuple(config["input_size"][1:]), tuple(config["mean"]), tuple(config["std"])
        return cls(size, mean, std, resize, config["crop_pct"], config["interpolation"])  # type: ignore[arg-type]

    @classmethod
    def like(cls, transform: Transform) -> "Recipe":
        """What any transform is seen to do. Its interpolation does not show."""
        preprocess = transform if isinstance(transform, Preprocessing) else Preprocessing(transform)
        if isinstance(preprocess._transform, Recipe):
            return preprocess._transform
        height, width = preprocess.probe.shape[1:][1:]
        left, top, right, bottom = _frame(preprocess, (1600, 1200)) or (0, 0, 1600, 1200)
        across, down = (right - left) / 1600, (bottom - top) / 1200
        resize = "pad" if down > 1.1 else "squash" if abs(across - down) < 0.02 else "crop"
        exact = (-preprocess._black / preprocess._span).flatten(), (1 / preprocess._span).flatten()
        mean, std = (tuple(round(each, 4) + 0.0 for each in values.tolist()) for values in exact)
        crop = across if resize == "pad" else max(across, down)
        return cls((height, width), mean, std, resize, min(round(crop, 2), 1.0))

    def changed(self, settings: Settings, channels: int | None) -> "Recipe":
        """For a network that takes so many channels. Who asks for a squash or a pad means the whole picture."""
        whole = {"crop": 1.0} if settings.get("resize", self.resize) not in (self.resize, "crop") else {}
        recipe = replace(self, **{**whole, **settings})
        count = 1 if channels == 1 else 3
        mean, std = (
            each if len(each) == count else (float(np.mean(each)),) * count for each in (recipe.mean, recipe.std)
        )
        return replace(recipe, mean=mean, std=std)

    def __call__(self, image: Image.Image) -> Tensor:
        return self._transform(image.convert("L" if len(self.mean) == 1 else "RGB"))

    def __str__(self) -> str:
        how = {"crop": "the middle is cut out", "squash": "pictures are squashed", "pad": "pictures are padded"}
        kept = f", at a crop of {self.crop:g}" * (self.crop != 1)
        mean, std = (" ".join(f"{each:.3g}" for each in values) for values in (self.mean, self.std))
        grey = ", grey" * (len(self.mean) == 1)
        return f"{self.size[0]} × {self.size[1]} px{grey}; {how[self.resize]}{kept}; mean {mean}, deviation {std}"

    @cached_property
    def _transform(self) -> Transform:
        from timm.data import create_transform

        shape, mode = (len(self.mean), *self.size), TIMM_MODES[self.resize]
        return create_transform(
            shape, mean=self.mean, std=self.std, interpolation=self.interpolation, crop_pct=self.crop, crop_mode=mode
        )


NAMES = tuple(each.name for each in fields(Recipe))


def in_words(preprocess: Preprocessing) -> str:
    """For a terminal or a page."""
    size = " × ".join(map(str, preprocess.probe.shape[1:]))
    if isinstance(preprocess, ReadyInputs):
        return f"none; the inputs are tensors of {size}"
    if preprocess(Image.new("RGB", (96, 64))).shape != preprocess.probe.shape[1:]:
        return "your own, whose size follows the picture's"
    return str(Recipe.like(preprocess)) if preprocess.keeps_colours else f"your own, to inputs of {size}"


def checked_settings(settings: Settings | None) -> dict[str, Any]:
    """In the form that a recipe has them. None stays, and stands for the architecture's own."""
    if not isinstance(settings, Mapping | None):
        raise ValueError(f"preprocessing is a dictionary, with any of {', '.join(NAMES)}.")
    return {name: _checked(name, value) for name, value in (settings or {}).items()}


def _checked(name: str, value: Any) -> Any:
    if name not in NAMES:
        raise ValueError(unknown("setting of preprocessing", name, NAMES))
    if value is None or (name in CHOICES and value in CHOICES[name]):
        return value
    if name in CHOICES:
        raise ValueError(unknown(name, value, CHOICES[name]))
    values = np.atleast_1d(np.array(value.tolist() if hasattr(value, "tolist") else value, object)).ravel().tolist()
    are_numbers = all(isinstance(each, numbers.Real) and np.isfinite(float(each)) for each in values)
    if name == "size":
        if (
            are_numbers
            and len(values) in (1, 2)
            and all(each == int(each) and 8 <= each <= MOST_SIDE for each in values)
        ):
            return int(values[0]), int(values[-1])
        raise ValueError(f"size is a side, or a height and a width, from 8 to {MOST_SIDE} px, not {value!r}.")
    if name == "crop":
        if are_numbers and len(values) == 1 and 0.1 <= values[0] <= 1.5:
            return float(values[0])
        raise ValueError(f"crop is the share of a side that is kept, such as 0.875, not {value!r}.")
    if are_numbers and len(values) in (1, 3) and max(values) <= 2 and (name == "mean" or min(values) > 0):
        return tuple(map(float, values))
    raise ValueError(f"{name} is one number or three, for intensities from 0 to 1 (divide by 255), not {value!r}.")
