"""The private copy of a user's network."""

import inspect

import torch
from torch import nn

from .._utils.copying import independent_copy


def frozen_copy(network: nn.Module) -> nn.Module:
    """In float32 and evaluation mode, and out of torch.compile's wrappers."""
    if isinstance(_uncompiled(network), torch.jit.ScriptModule):
        raise ValueError("A TorchScript module cannot be cut at a layer: pass the nn.Module that it was made from.")
    if getattr(_uncompiled(network), "num_classes", None) == 0:
        raise ValueError(NO_HEAD)
    own = independent_copy(_uncompiled(network))
    for module in own.modules():
        for name, child in module.named_children():
            module._modules[name] = _uncompiled(child)
    return own.float().eval().requires_grad_(False)


NO_HEAD = (
    "This network has no classifier, and gives features that are no classes: choose a fine-tuned one, or add a head."
)


def require_one_input(network: nn.Module) -> None:
    """The images are all that there is to give it."""
    try:
        inspect.signature(network.forward).bind("images")
    except TypeError as error:
        raise ValueError(
            f"The model's forward needs more than one input ({error}): "
            "wrap it in a module that takes the images alone and supplies the rest."
        ) from error


def _uncompiled(module: nn.Module) -> nn.Module:
    return getattr(module, "_orig_mod", module)
