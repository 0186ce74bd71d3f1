"""From a name or a module to a split model."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..images import load_images
from ..utils.torch_state import own_randomness, plain_torch
from .builders import BuiltNetwork, absolute_name, build, name_as_trained
from .checkpoints import (
    architecture_in,
    class_names_in,
    network_options_in,
    preprocessing_in,
    read_checkpoint,
    shards_of,
    weights_file,
)
from .classes import Classes
from .devices import check_running, choose_device
from .hugging_face import is_transformers
from .preprocessing import Transform
from .split import SplitModel, StoredFormat, frozen_copy
from .standard_transform import Settings, StandardTransform, checked_settings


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
    weights: str | PathLike[str] | Mapping[str, Any] | None = None,
    output: int | str | None = None,
    example: Any = None,
    preprocessing: Settings | None = None,
    averaged: bool | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
    precision: str = "float32",
) -> SplitModel:
    """Make a classifier ready to be explained: a frozen copy of it, cut at one layer.

    Parameters
    ----------
    model : str, path or torch.nn.Module
        A timm name, "torchvision:NAME/WEIGHTS", a Hugging Face id, a folder of transformers, peft or timm, or a module.
    layer : str, optional
        Where to cut; by default at the last feature map that the logits depend on and that few paths bypass.
    transform : callable, optional
        From a PIL image to a float tensor. Named models bring their own. A module without one takes tensors.
    class_names : list or mapping, optional
        One for each logit. Named models bring their own, and so do checkpoints that hold them.
    device : str, optional
        CUDA when present, else the CPU. Apple's "mps" may be asked for.
    pretrained : bool
        False gives a named network random weights.
    weights : path or state dict, optional
        Fine-tuned ones, with any number of classes.
    output : int or str, optional
        Which of several outputs is the logits.
    example : tensor, optional
        An input, for a module without a transform.
    preprocessing : dict, optional
        How it was trained, instead of a transform: any of `size`, `mean`, `std`, `resize` ("crop", "squash" or "pad"),
        `crop`, `interpolation` and `channels` ("rgb" or "bgr"). Other values come from the checkpoint, or else from
        the architecture. A value of None asks for the architecture's.
    averaged : bool, optional
        Whether to take a checkpoint's averaged weights (EMA or SWA) or its trained ones. By default, what the loader
        of timm or Lightning takes.
    batch_size : int, optional
        By default 8 to 64, as the device's memory allows. It is halved whenever the GPU runs out.
    workers : int, optional
        The most processes that read images; by default one for each of PyTorch's threads. A short pass starts none.
        Results do not depend on it.
    precision : str
        "float32", or "bfloat16" for the network's passes over many images. Scores and the ledger stay in float32.

    Returns
    -------
    SplitModel

    Examples
    --------
    >>> tl.load_model("resnet18.a1_in1k", preprocessing={"size": 128})
    SplitModel(resnet18.a1_in1k, cut at layer4: 512 x 4 x 4)
    """
    device = choose_device(device)
    check_running(device, batch_size, workers, precision)
    settings = checked_settings(preprocessing)
    if transform is not None and any(settings.values()):
        raise ValueError("A transform is the whole preprocessing: give that or the settings, and not both.")
    path = weights_file(weights) if isinstance(weights, str | PathLike) else None
    checkpoint = None if weights is None else read_checkpoint(weights)
    if checkpoint is not None and transform is None:
        settings = _with_stated_settings(settings, checkpoint)
    settings = {name: value for name, value in settings.items() if value is not None}

    options: dict[str, Any] = {}
    if isinstance(model, str | Path):
        architecture = str(model)
        name = absolute_name(architecture)
        if checkpoint is not None:
            name = name_as_trained(name, architecture_in(checkpoint))
            options = network_options_in(checkpoint)
        built = build(name, pretrained and weights is None, weights is not None, settings.get("size"), options)
    elif isinstance(model, nn.Module):
        architecture = type(model).__name__
        name = None
        built = BuiltNetwork(model if weights is None else frozen_copy(model), None, None)
    else:
        raise ValueError(f"A model is a name or a torch.nn.Module, not {type(model).__name__}.")

    classes = built.classes
    notes: list[str] = []
    if checkpoint is None:
        stored = _stored_format(built.network)
    else:
        from .weights import load_weights

        source = path.name if path else "The state dict"
        stored = load_weights(built.network.float(), checkpoint, source, architecture, averaged, notes)
        if path is None or path.resolve() not in built.files:  # The named model's classes do not apply.
            classes = None
        if class_names is None:
            class_names = class_names_in(checkpoint)
    if class_names is not None:
        classes = Classes.given(class_names)
        if len(classes) == 1000:
            classes = classes.with_wordnet_ids()

    preprocess = transform or _transform_for(built, settings)
    if preprocess is None and (name or preprocessing):
        cause = f"{name} has no image processor" if name else "A module brings no preprocessing"
        raise ValueError(f"{cause}: give its size, mean and std, as preprocessing= or as --size, --mean and --std.")

    split = SplitModel(built.network, preprocess, layer, classes, device, None, output)
    split.run_with(batch_size, workers, precision)
    split.architecture = architecture
    split.files = list(built.files)
    split.preprocessing_settings = settings if preprocess else {}
    split.stored_format = stored
    if checkpoint is not None and name:
        recorded_name = architecture_in(checkpoint)
        split.stored_format = stored._replace(network={"arch": recorded_name, "model_kwargs": options})
    if pretrained and transform is None and weights is None:
        split.name = name
    if path:
        split.weights_file = path.name
        split.weights_path = path
        split.files += [path, *shards_of(path)]
        if transform is None:
            split.made_from = {"model": name, "weights": str(path), "averaged": averaged}
    for note in notes:
        split.add_note(note)
    if example is not None:
        split.expect(lambda: load_images(example)[0])
    return split


def _with_stated_settings(given: dict[str, Any], checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    errors: list[str] = []
    stated = preprocessing_in(checkpoint, errors, given)
    if errors:
        raise ValueError(
            f"The checkpoint's preprocessing cannot be used. {' '.join(errors)} "
            "Give the right values with preprocessing=, or with options such as --size, --mean and --std."
        )
    return stated | given


def _stored_format(network: Any) -> StoredFormat:
    if is_transformers(network):  # That library chooses the keys itself.
        return StoredFormat({"": network.dtype}, {})
    state = network.state_dict()
    return StoredFormat({key: value.dtype for key, value in state.items() if isinstance(value, torch.Tensor)}, {})


def _transform_for(built: BuiltNetwork, settings: Settings) -> Transform | None:
    """The model's own transform, changed by the settings, and grey if the network takes one channel."""
    convolutions = (module for module in built.network.modules() if isinstance(module, nn.Conv2d))
    n_channels = next((convolution.in_channels for convolution in convolutions), None)
    if built.transform is not None:
        must_become_grey = n_channels == 1 and not is_transformers(built.network)
        if settings or must_become_grey:
            standard = StandardTransform.measured(built.transform)
            if not {"size", "mean", "std"} <= set(settings) and not standard.imitates(built.transform):
                raise ValueError(
                    "This model's own preprocessing does more than resize and normalise, so one setting of it cannot "
                    "be changed alone: give size, mean and std together, or a transform."
                )
            return standard.changed(settings, n_channels)
        return built.transform
    if {"size", "mean", "std"} <= set(settings):
        return StandardTransform(**settings).changed({}, n_channels)
    return None
