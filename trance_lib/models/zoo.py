"""Pretrained networks by name, each with its own preprocessing and class names."""

import difflib
import os
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from .._utils.messages import first_line, unknown
from .._utils.randomness import own_randomness
from .classes import Classes
from .preprocessing import Transform
from .split import SplitModel


class WeightsUnavailable(OSError):
    """A known network whose weights cannot be downloaded."""

    def __init__(self, name: str, cause: Exception) -> None:
        super().__init__(
            f"The weights of {name} could not be downloaded ({first_line(cause)}): check the connection, "
            "or build the network yourself and pass the module to load_model."
        )


@own_randomness()
def load_model(
    model: str | nn.Module,
    layer: str | None = None,
    *,
    transform: Transform | None = None,
    class_names: Sequence[str] | None = None,
    device: str | torch.device | None = None,
    pretrained: bool = True,
    weights: str | os.PathLike[str] | None = None,
) -> SplitModel:
    """Cut a network at `layer`, by default the last feature map that its logits depend on.

    `model` is a timm name, "torchvision:NAME/WEIGHTS", or a module; a module needs `transform`, from a PIL image
    to a tensor. `device` is CUDA when present. `pretrained=False` gives a named network random weights.
    `weights` is the safetensors file of a fine-tuned model of the named architecture.
    """
    name, classes = None, None
    if isinstance(model, str):
        build = _from_torchvision if model.startswith("torchvision:") else _from_timm
        network, own_transform, classes = build(model, pretrained and weights is None)
        name = model if pretrained and transform is None and weights is None else None
        if weights is not None:
            _load_fine_tuned(network, Path(weights).expanduser(), model)
            classes = None
        transform = transform or own_transform
    elif weights is not None:
        raise ValueError("weights= goes with an architecture's name: load a module's weights yourself.")
    elif isinstance(model, nn.Module):
        network = model
    else:
        raise ValueError(f"A model is a name or a torch.nn.Module, not {type(model).__name__}.")
    if transform is None:
        raise ValueError("A module needs transform=, the function from a PIL image to the tensor that it takes.")
    if class_names is not None:
        classes = Classes([str(class_name) for class_name in class_names])
    return SplitModel(network, transform, layer, classes, device, name)


def _load_fine_tuned(network: nn.Module, path: Path, name: str) -> None:
    """The file decides the number of classes."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    if not path.is_file():
        raise FileNotFoundError(f"There are no weights at {path}: check the path.")
    try:
        state = load_file(path)
    except SafetensorError as error:
        raise ValueError(
            f"{path} is not a safetensors file, and a pickle is never opened: "
            "save with safetensors.torch.save_file(model.state_dict(), path)."
        ) from error
    for wrapper in ("_orig_mod.", "module.", "model."):  # torch.compile, DataParallel, Lightning
        if all(key.startswith(wrapper) for key in state):
            state = {key.removeprefix(wrapper): value for key, value in state.items()}
    last = [key for key, module in network.named_modules() if isinstance(module, nn.Linear | nn.Conv2d)][-1]
    if f"{last}.weight" in state:
        n_classes = len(state[f"{last}.weight"])
        for parameter in network.get_submodule(last).parameters():
            parameter.data = parameter.new_zeros(n_classes, *parameter.shape[1:])
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        cause = " ".join(str(error).split("\n")[1].split())[:120]
        raise ValueError(f"{path} does not fit {name} ({cause}): name the architecture that was fine-tuned.") from error


def _from_timm(name: str, pretrained: bool) -> tuple[nn.Module, Transform, Classes | None]:
    import timm
    from timm.data import create_transform, infer_imagenet_subset, resolve_model_data_config

    if not timm.is_model(name) or ("." in name and name not in timm.list_pretrained()):
        close = difflib.get_close_matches(name, timm.list_pretrained(), n=5, cutoff=0.4)
        raise ValueError(
            f"Unknown model {name!r}. Give a timm name such as {', '.join(close or ['resnet18.a1_in1k'])}, "
            "or torchvision:NAME/WEIGHTS."
        )
    try:
        network = timm.create_model(name, pretrained=pretrained)
    except Exception as error:  # the hub's client has errors of its own, which share no base with OSError
        raise WeightsUnavailable(name, error) from error
    classes = Classes.imagenet() if infer_imagenet_subset(network) == "imagenet-1k" else None
    return network, create_transform(**resolve_model_data_config(network)), classes


def _from_torchvision(name: str, pretrained: bool) -> tuple[nn.Module, Transform, Classes]:
    from torchvision import models

    architecture, _, version = name.removeprefix("torchvision:").partition("/")
    if architecture not in models.list_models(module=models):
        raise ValueError(unknown("torchvision model", architecture, models.list_models(module=models)))
    versions = {weights.name: weights for weights in models.get_model_weights(architecture)}
    if version not in versions:  # DEFAULT is refused too: it changes between releases
        choices = ", ".join(f"torchvision:{architecture}/{known}" for known in versions)
        raise ValueError(f"Name the weights of {architecture} in full: {choices}.")
    weights = versions[version]
    # With weights, torchvision builds these two differently; build the same network without them.
    as_if_pretrained = {"transform_input": True, "init_weights": False}
    options = as_if_pretrained if architecture in ("inception_v3", "googlenet") and not pretrained else {}
    try:
        network = models.get_model(architecture, weights=weights if pretrained else None, **options)
    except (OSError, RuntimeError) as error:
        raise WeightsUnavailable(name, error) from error
    return network, weights.transforms(), Classes.imagenet()
