"""From a name or a module to a split model."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .._utils.randomness import own_randomness
from .._utils.torch_state import plain_torch
from ..images import load_images
from .builders import build
from .classes import Classes
from .devices import choose_device
from .frozen import frozen_copy
from .preprocessing import Transform
from .split import SplitModel
from .weights import Weights, class_names_in, load_weights, read_checkpoint


@plain_torch()
@own_randomness()
def load_model(
    model: str | Path | nn.Module,
    layer: str | None = None,
    *,
    transform: Transform | None = None,
    class_names: Sequence[str] | Mapping[Any, Any] | None = None,
    device: str | torch.device | None = None,
    pretrained: bool = True,
    weights: Weights | None = None,
    output: int | str | None = None,
    example: Any = None,
) -> SplitModel:
    """Cut a network at `layer`, by default the last feature map that its logits depend on and little goes round.

    `model` is a timm name, "torchvision:NAME/WEIGHTS", a Hugging Face id or folder, or a module. For pictures a
    module needs `transform`, from a PIL image to a tensor; with none it takes tensors, such as `example`.
    `weights` is a state dict or a checkpoint, with any number of classes. `pretrained=False` gives a named network
    random weights. `output` says which of several outputs is the logits. `device` is CUDA when present.
    """
    device, name, made_from = choose_device(device), None, {}
    checkpoint = None if weights is None else read_checkpoint(weights)
    path = Path(weights).expanduser().absolute() if isinstance(weights, str | PathLike) else None
    if isinstance(model, str | Path):
        architecture, in_a_folder = str(model), (Path(model).expanduser() / "config.json").is_file()
        built = build(architecture, pretrained and weights is None, weights is not None)
        network, own_transform, classes, files = built
        if pretrained and transform is None and weights is None:
            name = str(Path(model).expanduser().resolve()) if in_a_folder else architecture
        if transform is None and path:
            made_from = {"model": architecture, "weights": str(path)}
        transform = transform or own_transform
    elif isinstance(model, nn.Module):
        network, classes = model if weights is None else frozen_copy(model), None
        architecture, files = type(model).__name__, []
    else:
        raise ValueError(f"A model is a name or a torch.nn.Module, not {type(model).__name__}.")

    weights_file = path.name if path else ""
    if checkpoint is not None:
        load_weights(network, checkpoint, weights_file or "The state dict", architecture)
        classes, class_names = None, class_names_in(checkpoint) if class_names is None else class_names
    if class_names is not None:
        classes = Classes.given(class_names)
    split = SplitModel(network, transform, layer, classes, device, name, output)
    split.architecture, split.made_from = architecture, made_from
    split.weights_file, split.weights_path = weights_file, path
    split.files = [*files, path] if path else list(files)
    if example is not None:
        split.expect(lambda: load_images(example)[0])
    return split
