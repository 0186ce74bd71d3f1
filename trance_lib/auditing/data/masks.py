"""The user's own outlines of the subjects, which replace the audit's guess when a background is swapped."""

import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageOps

from ...images import ImageSet, image_files
from ...images.lazy_image import LazyImage
from ...utils.messages import missing
from ...utils.progress import progress
from .contents import Contents
from .labelled import LeftOut

MASK_SIDE = 112  # as large as a thumbnail
SKETCH_SIDE = 24  # a judgement: fine enough to tell two pictures apart
MAX_SKETCH_DIFFERENCE = 2  # grey levels. Decoding a JPEG at a reduced size changes a sketch by under one.
MAX_ASPECT_RATIO_ERROR = 0.05  # for the rounding of a mask that was resized
MASK_SUFFIX = re.compile(r"[ ._-](mask|seg|segmentation)$")


def find_masks(images: ImageSet, folder: str | os.PathLike[str]) -> dict[LazyImage, Path]:
    """Each image's mask has its name, perhaps with an ending such as _mask. Among namesakes, the folders decide."""
    root = Path(folder).expanduser().absolute()
    if not root.is_dir():
        raise missing("folder", root)
    by_name = defaultdict[str, list[Path]](list)
    for mask in sorted(image_files(root)):
        by_name[MASK_SUFFIX.sub("", mask.stem.casefold())].append(mask)
    found = {}
    for source in images.sources:
        if source.path and (masks := by_name.get(source.path.stem.casefold())):
            found[source] = _nearest_mask(source.path.absolute(), masks)
    if not found:
        raise ValueError(f"No mask in {root} has the name of an image. The mask of a.jpg is a.png or a_mask.png.")
    mask, n_images = Counter(found.values()).most_common(1)[0]
    if n_images > 1:
        raise ValueError(f"{n_images} images have the name of {mask}. Put the masks in folders like the images'.")
    return found


def _nearest_mask(image: Path, masks: list[Path]) -> Path:
    if image in masks:
        raise ValueError(f"{image} is an audited image, and not a mask. Keep the masks in a folder of their own.")
    n_shared = [len(os.path.commonprefix([image.parts[-2::-1], mask.parts[-2::-1]])) for mask in masks]
    if n_shared.count(max(n_shared)) > 1:
        raise ValueError(f"{image} has several masks, such as {masks[0]} and {masks[1]}. Keep one.")
    return masks[n_shared.index(max(n_shared))]


@dataclass(frozen=True, eq=False)
class GivenMasks:
    """It is used as a `SubjectSegmenter` is. An edit gets a bare picture, so a picture is recognised by its sketch."""

    sources: ImageSet | None  # the audited images
    images: np.ndarray  # the numbers of those that have a mask
    bits: np.ndarray  # a packed mask for each of those

    @classmethod
    def read(cls, sources: ImageSet, files: dict[LazyImage, Path], left_out: LeftOut) -> Self:
        """A mask that cannot be used is added to `left_out`."""
        bits = {}
        for image, source in enumerate(progress(sources.sources, "Masks")):
            if source in files:
                try:
                    bits[image] = np.packbits(_read_mask(files[source], _small_picture(source).size))
                except (OSError, ValueError) as error:
                    left_out[str(files[source])] = f"The mask {files[source]} cannot be used: {error}"
        if n_without := sum(source not in files for source in sources.sources):
            left_out["masks"] = f"{n_without} images have no mask, so their backgrounds are not swapped."
        return cls(sources, np.array(list(bits), int), np.array(list(bits.values()), np.uint8))

    def mask(self, picture: Image.Image) -> np.ndarray:
        """height x width: true on the subject."""
        mask = np.unpackbits(self.bits[self._row_of(picture)]).reshape(MASK_SIDE, MASK_SIDE).astype(np.float32)
        return np.asarray(Image.fromarray(mask).resize(picture.size, Image.Resampling.BILINEAR)) > 0.5

    def are_sound(self, pictures: list[Image.Image]) -> np.ndarray:
        """For each picture, whether it has a mask."""
        return np.array([self._row_of(picture) is not None for picture in pictures], bool)

    def are_sound_in(self, contents: Contents, images: np.ndarray) -> np.ndarray:
        return self.are_sound([contents.picture(image) for image in images])

    def _row_of(self, picture: Image.Image) -> int | None:
        differences = np.abs(self._sketches - _sketch(picture)).mean(1)
        if differences.min(initial=np.inf) > MAX_SKETCH_DIFFERENCE:
            return None
        return int(differences.argmin())

    @cached_property
    def _sketches(self) -> np.ndarray:
        if self.sources is None:
            raise OSError("The masks belong to the audited images, which this saved audit cannot find.")
        sketches = [_sketch(_small_picture(self.sources.sources[image])) for image in self.images.tolist()]
        return np.array(sketches, np.float32).reshape(len(self.images), SKETCH_SIDE**2)


def _small_picture(source: LazyImage) -> Image.Image:
    picture = source.read(MASK_SIDE)
    assert isinstance(picture, Image.Image)  # A file is never a tensor.
    return picture


def _sketch(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture.convert("L").resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.BOX), np.float32).ravel()


def _read_mask(file: Path, picture_size: tuple[int, int]) -> np.ndarray:
    """Whatever is not black or transparent is the subject. In a JPEG, black has noise, so it is the brighter half."""
    with Image.open(file) as opened:
        threshold = 127 if opened.format == "JPEG" else 0
        mask = ImageOps.exif_transpose(opened)
    width, height = picture_size
    if abs(np.log(mask.width / mask.height * height / width)) > MAX_ASPECT_RATIO_ERROR:
        raise ValueError("it has other proportions than its image.")
    is_set = np.atleast_3d(np.asarray(mask) > threshold)
    if mask.mode.endswith("A"):
        is_set = is_set[..., :-1] & is_set[..., -1:]
    shares = Image.fromarray(is_set.any(2).astype(np.float32)).resize((MASK_SIDE, MASK_SIDE), Image.Resampling.BOX)
    inside = np.asarray(shares) > 0.5
    if inside.all() or not inside.any():
        raise ValueError("it shows no subject on a black background.")
    return inside
