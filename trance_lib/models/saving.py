"""Changed weights, written so that they go back where the originals came from."""

import io
import json
import os
from pathlib import Path

import torch
from torch import nn

from .._utils.files import Paths, checked_destination, write_atomically
from .split import SplitModel

SUFFIXES = (".safetensors", ".pt", ".pth")


def save_weights(module: nn.Module, original: SplitModel, path: str | os.PathLike[str], inputs: Paths = ()) -> None:
    """Write a changed copy of `original.network`. No file of the original's is replaced, nor any of `inputs`."""
    from safetensors.torch import save as serialise

    path = checked_weights_file(path, original, inputs)
    state = {name: tensor.cpu().contiguous().clone() for name, tensor in module.state_dict().items()}
    if path.suffix.lower() == ".safetensors":
        content = serialise(state, {"format": "pt", "class_names": json.dumps(original.class_names)})
    else:
        torch.save(state, file := io.BytesIO())
        content = file.getvalue()
    write_atomically(path, content)


def checked_weights_file(path: str | os.PathLike[str], original: SplitModel | None = None, inputs: Paths = ()) -> Path:
    """Refuse a name that says no format, and any file that was read."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"Weights are saved as {', '.join(SUFFIXES)}, and {path} is none: try fixed.safetensors.")
    checked_destination(path, [*(original.files if original else ()), *inputs])
    return path
