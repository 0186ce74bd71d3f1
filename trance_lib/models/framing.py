"""The part of a photograph that the network sees, cut from the original and so sharper than its input."""

from functools import lru_cache

import numpy as np
import torch
from PIL import Image

from .preprocessing import Preprocessing

SHARPNESS = 3  # at most so many times the input's side

Box = tuple[float, float, float, float]


def framed(preprocess: Preprocessing, original: Image.Image, seen: Image.Image) -> Image.Image:
    """`seen` is the network's input as a picture, and the answer wherever the original cannot be made to match it."""
    box = _frame(preprocess, original.size)
    if box is None:
        return seen
    zoom = float(np.clip((box[2] - box[0]) / seen.width, 1, SHARPNESS))
    size = round(zoom * seen.width), round(zoom * seen.height)
    left, top, right, bottom = map(round, box)
    view = original.convert("RGB").crop((left, top, right, bottom)).resize(size, Image.Resampling.BICUBIC)
    if not preprocess.keeps_colours:
        return view
    ours, theirs = (np.asarray(picture.resize((16, 16), Image.Resampling.BOX), float) for picture in (view, seen))
    return view if np.abs(ours - theirs).mean() < 6 else seen


@lru_cache(maxsize=256)
def _frame(preprocess: Preprocessing, size: tuple[int, int]) -> Box | None:
    """Where the input's corners lie in an original of this size, from where a white square lands."""
    side = max(min(size) // 3, 1)
    left, top = (size[0] - side) // 2, (size[1] - side) // 2
    dark = Image.new("RGB", size, (32, 32, 32))
    marked = dark.copy()
    marked.paste("white", (left, top, left + side, top + side))
    with_square = preprocess(marked)
    change = with_square - preprocess(dark).nan_to_num()
    square = (change - change[:, :1, :1]).abs().sum(0)
    if not square.max() > 0:
        return None
    edges = []
    for start, profile in (left, square.sum(0)), (top, square.sum(1)):
        middle = float((profile * (torch.arange(len(profile)) + 0.5)).sum() / profile.sum())
        inside = profile[profile > profile.max() / 2].median()
        scale = side / float(profile.sum() / inside)
        first = start + side / 2 - scale * middle
        edges.append((first, first + scale * len(profile)))
    (x0, x1), (y0, y1) = edges
    return (x0, y0, x1, y1) if max((x1 - x0) / size[0], (y1 - y0) / size[1]) < 4 else None
