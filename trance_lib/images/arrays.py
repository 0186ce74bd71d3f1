"""Tensors and NumPy arrays. Floats are the network's inputs already, and whole numbers are pictures."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

Array = Tensor | np.ndarray
_COLOURS = (1, 3, 4)


def is_input(array: Array) -> bool:
    """Whether it goes to the network as it is."""
    return array.is_floating_point() if isinstance(array, Tensor) else array.dtype.kind == "f"


def single_images(array: Array) -> list[Array]:
    """One image, or views of each in a batch."""
    if array.ndim not in (2, 3, 4):
        raise ValueError(f"An array of shape {tuple(array.shape)} is no image or batch of images.")
    grey_pictures = array.ndim == 3 and not is_input(array) and {array.shape[0], array.shape[2]}.isdisjoint(_COLOURS)
    return list(array) if array.ndim == 4 or grey_pictures else [array]


def as_input(array: Array) -> Tensor:
    """channels x height x width, in float32."""
    tensor = array if isinstance(array, Tensor) else torch.from_numpy(np.array(array, np.float32))
    tensor = tensor.detach().cpu().as_subclass(Tensor)  # a subclass, such as MONAI's, would spread to every result
    return tensor.float()[None] if tensor.ndim == 2 else tensor.float()


def as_picture(array: Array) -> Image.Image:
    """Colours may come first or last. Where both could be, they come first in a tensor and last in an array."""
    values = array.cpu().numpy() if isinstance(array, Tensor) else array
    if values.ndim == 3:
        if values.shape[0] in _COLOURS and (isinstance(array, Tensor) or values.shape[2] not in _COLOURS):
            values = values.transpose(1, 2, 0)
        values = values[..., 0] if values.shape[2] == 1 else values
    if values.ndim == 2 and values.dtype in (np.uint8, np.uint16):
        return Image.fromarray(values)
    if values.ndim == 3 and values.dtype == np.uint8 and values.shape[2] in _COLOURS:
        return Image.fromarray(values)
    raise ValueError(
        f"An array of {values.dtype} with shape {tuple(array.shape)} is no picture: give uint8 with 1, 3 or 4 colours, "
        "or floats that are the network's input already."
    )
