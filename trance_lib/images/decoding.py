"""From a file to an upright 8-bit picture."""

import io
import re
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

MAX_PIXELS = 150_000_000
MAX_ASPECT = 100  # resizing the short side of a thinner strip would take gigabytes
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
FULL_RANGE = 65535

# By EXIF orientation. Pillow's exif_transpose also rewrites the other tags, and fails where one is mistyped.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
STORED_PIXELS = "stored_pixels"  # in a picture's info: how large its file is, whatever size it was decoded at


class UnknownWhite(ValueError):
    """An image of over 8 bits uses so little of its range that it would come out nearly black."""


def open_image(
    source: Path | Image.Image | BinaryIO,
    name: str | None = None,
    *,
    white: float | None = None,
    least_side: int | None = None,
    keep_alpha: bool = False,
) -> Image.Image:
    """`name` is what error messages call an open file, and `white` the value of white where there are over 8 bits.

    A JPEG may be decoded at a half, a quarter or an eighth of its size, as long as each side keeps `least_side`.
    """
    if isinstance(source, Image.Image):
        return _upright(source, name or "The image", white, keep_alpha)
    name = name or str(source)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS is the limit here
            with Image.open(source, formats=readable_formats()) as image:
                _check_size(image, name)
                stored_pixels = image.width * image.height
                if least_side:
                    image.draft(None, (least_side, least_side))
                picture = _upright(image, name, white, keep_alpha)
                picture.info[STORED_PIXELS] = stored_pixels
                return picture
    except Image.DecompressionBombError as error:
        raise ValueError(_too_large(name)) from error
    except FileNotFoundError as error:
        raise FileNotFoundError(f"There is no image at {source}: check the path.") from error
    except UnidentifiedImageError as error:
        raise _unreadable(source, name) from error
    except (PermissionError, IsADirectoryError):
        raise
    except (OSError, SyntaxError, EOFError) as error:
        raise OSError(f"{name} is truncated or damaged ({error}): copy it again, or remove it.") from error


def readable_formats() -> list[str]:
    """Those of `FORMATS` that this build of Pillow has."""
    Image.init()
    return [kind for kind in FORMATS if kind in Image.OPEN]


def is_deep_colour(image: Image.Image) -> bool:
    """Whether a file that is not yet loaded has 16 bits a colour, which only the name of its raw mode shows."""
    raw_modes = [str(tile.args) for tile in getattr(image, "tile", ())]
    return not image.mode.startswith("I") and any(re.search(r";16[BLN]", mode) for mode in raw_modes)


def _unreadable(source: Path | BinaryIO, name: str) -> Exception:
    with source.open("rb") if isinstance(source, Path) else source as file:
        file.seek(128)
        if file.read(4) == b"DICM":
            return _Dicom(f"{name} is a DICOM file: apply its window with pydicom, and pass the pixels as an array.")
    return OSError(f"{name} is damaged or in a format that cannot be read: save it as JPEG or PNG, or remove it.")


class _Dicom(ValueError, OSError):
    """Bad input, and like every file that cannot be read an OSError."""


def _too_large(name: str) -> str:
    return f"{name} is past the limit of {MAX_PIXELS:,} pixels: scale it down, or remove it."


def _check_size(image: Image.Image, name: str) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(_too_large(name))
    if max(image.size) > MAX_ASPECT * min(image.size):
        raise ValueError(f"{name} is over {MAX_ASPECT} times as long as it is wide: crop it, or remove it.")


def _upright(image: Image.Image, name: str, white: float | None, keep_alpha: bool) -> Image.Image:
    _check_size(image, name)
    deep_colour, tags, stated_white = is_deep_colour(image), getattr(image, "tag_v2", {}), _stated_white(image)
    is_deep_planar = tags.get(Tag.PlanarConfiguration) == 2 and max(tags.get(Tag.BitsPerSample, [1])) > 8
    if is_deep_planar and not getattr(image, "use_load_libtiff", False):  # Pillow reads each byte as a value
        raise ValueError(
            f"{name} is a TIFF of over 8 bits with each colour in a plane of its own: "
            "save it as PNG, or read it with tifffile and pass the array."
        )
    image.load()  # a TIFF turns itself as it loads
    orientation = image.getexif().get(Tag.Orientation)
    if orientation in _TURNS:
        image = image.transpose(_TURNS[orientation])
    if deep_colour:
        _check_upper_bits(image, name, white)
    if image.mode.startswith(("I", "F")):
        image = _eight_bit(image, name, FULL_RANGE * (white or stated_white) / stated_white if stated_white else white)
        if tags.get(Tag.PhotometricInterpretation) == 0:  # white is zero, which Pillow heeds only up to 8 bits
            image = ImageOps.invert(image)
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        inks = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
        if inks.profile.xcolor_space == "CMYK":
            image = ImageCms.profileToProfile(image, inks, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    if image.has_transparency_data and not keep_alpha:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    picture = image.convert("RGBA" if image.has_transparency_data and keep_alpha else "RGB")
    picture.info = {}  # or its EXIF would turn it again
    return picture


def _stated_white(image: Image.Image) -> int | None:
    """The maximum in a PGM's header. Pillow stretches it to the full range."""
    tiles = getattr(image, "tile", ())
    stated = tiles[0].args[-1] if tiles and tiles[0].codec_name.startswith("ppm") and image.mode == "I" else None
    return None if stated == FULL_RANGE else stated


def _eight_bit(image: Image.Image, name: str, white: float | None) -> Image.Image:
    """Pillow's own conversion clips deep greyscale at 255, which turns a photograph white."""
    values = np.asarray(image)
    top = white or (1 if image.mode == "F" else FULL_RANGE)
    if not (values.min() >= 0 and values.max() <= top):
        raise ValueError(f"{name} holds values outside 0 to {top}, so white is unknown: {_GIVE_WHITE}")
    if white is None and image.mode != "F" and 0 < values.max() <= FULL_RANGE // 4:
        raise UnknownWhite(
            f"{name} reaches only {values.max()} of {FULL_RANGE}, so would be nearly black: {_GIVE_WHITE}"
        )
    return Image.fromarray(np.rint(values * np.float32(255 / top)).astype(np.uint8))


_GIVE_WHITE = "give the value of white, as in load_images(folder, white=4095) or --white 4095 for 12 bits."


def _check_upper_bits(image: Image.Image, name: str, white: float | None) -> None:
    """Of 16-bit colour Pillow reads only the upper eight bits, so there is nothing to stretch."""
    if white != FULL_RANGE and (white or 0 < np.asarray(image.convert("RGB")).max() < 64):
        raise UnknownWhite(
            f"{name} is 16-bit colour that uses only part of its range, so would be nearly black: "
            f"save it with 8 bits, pass it as an array, or give white={FULL_RANGE} if it truly is dark."
        )


def packed(picture: Image.Image) -> bytes:
    """As a JPEG, for keeping thousands of pictures in memory."""
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=90, subsampling=0)
    return content.getvalue()


def unpacked(content: bytes) -> Image.Image:
    """Undo `packed`."""
    return Image.open(io.BytesIO(content), formats=["JPEG"]).convert("RGB")
