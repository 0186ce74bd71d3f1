"""Heat maps laid over photographs, and grids of such pictures."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from .bessel import bessel_map
from .lettering import wrapped
from .style import HEAT, WIDTH, blank, panels, styled

Picture = Image.Image | np.ndarray
OPACITY = 0.6  # the paper's 40% transparency


def enlarged(heat: np.ndarray, picture: Picture) -> np.ndarray:
    """A map at the picture's size."""
    size = np.asarray(picture).shape[1::-1]
    return np.asarray(Image.fromarray(heat.astype(np.float32)).resize(size, Image.Resampling.BICUBIC))


def overlay(picture: Picture, heat: np.ndarray, opacity: float = OPACITY) -> np.ndarray:
    """`heat`, from 0 to 1 and of any size, in dark grey, blue and red over the picture."""
    colours = HEAT(enlarged(heat, picture).clip(0, 1))[..., :3]
    return (1 - opacity) * np.asarray(picture) / 255 + opacity * colours


def bessel_overlay(
    picture: Picture | None,
    strength: np.ndarray,
    ceiling: float | None = None,
    order: float = 1,
    opacity: float = OPACITY,
) -> np.ndarray:
    """Without a picture, the map on plain grey."""
    backdrop = np.full((112, 112, 3), 200) if picture is None else picture
    return overlay(backdrop, bessel_map(strength, order, ceiling or None), opacity)


def as_jpeg(picture: Picture, side: int = 160) -> bytes:
    """For a page or a widget. Floats are intensities from 0 to 1."""
    pixels, content = np.asarray(picture), io.BytesIO()
    image = Image.fromarray(pixels if pixels.dtype == np.uint8 else np.rint(255 * pixels).astype(np.uint8))
    ImageOps.contain(image, (side, side)).save(content, "JPEG", quality=85)
    return content.getvalue()


def masked(picture: Picture, strength: np.ndarray, threshold: float = 0.5) -> np.ndarray:
    """ICE's way: dim whatever is under a share of the map's maximum."""
    kept = enlarged(strength, picture) > threshold * strength.max()
    return np.asarray(picture) / 255 * np.where(kept, 1, 0.2)[..., None]


@styled
def grid(rows: Mapping[str, Sequence[Picture | None]], titles: Sequence[str] = (), title: str = "") -> Figure:
    """A labelled row of pictures for each entry, under column titles."""
    columns = max(len(titles), 1, *map(len, rows.values()))
    longest = max((len(line) for label in rows for line in wrapped(label).split("\n")), default=0)
    margin = 0.2 + 0.072 * longest if longest else 0
    side = min(1.45, (WIDTH - margin) / columns)
    extra = 0.1 + 0.16 * max((text.count("\n") + 1 for text in titles), default=0) + 0.25 * bool(title)
    figure, axes = panels(len(rows), columns, len(rows) * side + extra, columns * side + margin)
    _close_up(figure)
    for row, (label, pictures) in zip(axes, rows.items()):
        for panel, picture in zip(row, [*pictures, *[None] * columns]):
            blank(panel)
            if picture is not None:
                panel.imshow(picture)
        row[0].set_ylabel(wrapped(label), rotation=0, ha="right", va="center")
    for panel, text in zip(axes[0], titles):
        panel.set_title(text, fontsize=7.5)
    if title:
        figure.suptitle(title)
    return figure


@styled
def sheet(pictures: Mapping[str, Picture], columns: int = 6) -> Figure:
    """Pictures in reading order, each under its caption."""
    rows, side = -(-len(pictures) // columns), min(1.9, WIDTH / columns)
    caption_height = 0.08 + 0.13 * max(caption.count("\n") + 1 for caption in pictures)
    figure, axes = panels(rows, columns, rows * (side + caption_height), columns * side)
    _close_up(figure)
    for panel in axes.flat:
        blank(panel)
    for panel, (caption, picture) in zip(axes.flat, pictures.items()):
        panel.imshow(picture)
        panel.set_title(caption, fontsize=7.5, pad=3)
    return figure


def _close_up(figure: Figure) -> None:
    figure.set_layout_engine("constrained", w_pad=0.015, h_pad=0.015, wspace=0, hspace=0)
