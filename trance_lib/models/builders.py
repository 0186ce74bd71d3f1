"""Networks by name, each with its own preprocessing and class names."""

import difflib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from .._utils.messages import first_line, unknown
from ._hugging_face import WeightsUnavailable as WeightsUnavailable
from ._hugging_face import base_of_adapter, classifier, processor_of, with_adapter
from ._hugging_face import hub_loading as hub_loading
from ._recipe import Recipe
from .classes import Classes
from .frozen import NO_HEAD
from .model_files import downloaded_files, files_named
from .preprocessing import Transform

_TIMM_SOURCES = ("hf-hub:", "hf_hub:", "local-dir:")

Size = tuple[int, int] | None


class Built(NamedTuple):
    """A network and what comes with it."""

    network: nn.Module
    transform: Transform | None
    classes: Classes | None
    files: Sequence[Path] = ()


def build(name: str, pretrained: bool, to_be_tuned: bool, size: Size = None) -> Built:
    """A network that is `to_be_tuned` gets its weights from the user, and may be published without a head.

    `size` is that of its input, where the user or a checkpoint gives one.
    """
    name = _settled(name)
    if name.startswith("torchvision:"):
        return _from_torchvision(name, pretrained, size)
    if name.startswith("timm/"):
        return _from_timm(f"hf-hub:{name}", pretrained, to_be_tuned, size)
    if not name.startswith(_TIMM_SOURCES) and ("/" in name or Path(name).is_absolute()):
        return _from_transformers(name, pretrained, size)
    return _from_timm(name, pretrained, to_be_tuned, size)


def _settled(name: str) -> str:
    """A name that means the same from any working folder."""
    place = Path(name.removeprefix("local-dir:")).expanduser()
    if (place / "config.json").is_file() or (place / "adapter_config.json").is_file():
        is_timms = name.startswith("local-dir:") or _is_timm_folder(place)
        return "local-dir:" * is_timms + str(place.resolve())
    if place.is_file() and place.suffix in (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".tar"):
        raise ValueError(f"{name} is a file: name the architecture as the model, and give the file as its weights.")
    if runs := sorted(place.glob("checkpoint-*"), key=lambda run: (len(run.name), run.name)):
        raise ValueError(f"{name} holds a Trainer's checkpoints: choose one, such as {runs[-1]}.")
    is_on_the_hub = name.startswith(("torchvision:", "hf-hub:", "hf_hub:", "timm/"))
    is_a_path = (
        name.startswith((".", "~", "/", "local-dir:")) or len(place.parts) > 2 or ("/" in name and place.is_dir())
    )
    if is_a_path and not is_on_the_hub:
        lack = f"{place} has no config.json" if place.is_dir() else f"There is no folder at {place}"
        raise FileNotFoundError(f"{lack}: give the one that save_pretrained or timm's save_for_hf wrote.")
    return name


def _is_timm_folder(folder: Path) -> bool:
    try:
        config = json.loads((folder / "config.json").read_bytes()) if (folder / "config.json").is_file() else {}
    except ValueError as error:
        raise ValueError(f"{folder / 'config.json'} is damaged ({first_line(error)}): copy it again.") from error
    return "architecture" in config and "model_type" not in config


def _from_timm(name: str, pretrained: bool, to_be_tuned: bool, size: Size) -> Built:
    import timm
    from timm.data import infer_imagenet_subset, resolve_model_data_config

    if not name.startswith(_TIMM_SOURCES):
        if not timm.is_model(name) or ("." in name and name not in timm.list_pretrained()):
            close = difflib.get_close_matches(name, timm.list_pretrained(), n=5, cutoff=0.4)
            raise ValueError(
                f"Unknown model {name!r}. Give a timm name such as {', '.join(close or ['resnet18.a1_in1k'])}, "
                "torchvision:NAME/WEIGHTS, or a Hugging Face id or folder."
            )
        if getattr(timm.get_pretrained_cfg(name), "num_classes", None) == 0 and not to_be_tuned:
            raise ValueError(f"{name}: {NO_HEAD}")
    try:
        network: Any = timm.create_model(name, pretrained=pretrained)
        if size and network.pretrained_cfg.get("fixed_input_size"):
            network = timm.create_model(name, pretrained=pretrained, img_size=size)
    except Exception as error:  # the hub's client has errors of its own, which share no base with OSError
        if name.startswith("local-dir:"):
            raise OSError(f"timm cannot load {name} ({first_line(error)}): save it again with save_for_hf.") from error
        raise WeightsUnavailable(name, error) from error
    if to_be_tuned and not network.num_classes:
        network.reset_classifier(1000)
    classes = None
    if names := network.pretrained_cfg.get("label_names"):
        classes = Classes.given(names)
    elif subset := infer_imagenet_subset(network):
        classes = Classes.imagenet(subset)
    config = network.pretrained_cfg
    files = files_named(name) if name.startswith(_TIMM_SOURCES) else []
    files += downloaded_files(config.get("hf_hub_id"), config.get("url"))
    return Built(network, Recipe.of_timm(resolve_model_data_config(network)), classes, files)


def _from_torchvision(name: str, pretrained: bool, size: Size) -> Built:
    from torchvision import models

    architecture, _, version = name.removeprefix("torchvision:").partition("/")
    if architecture not in models.list_models(module=models):
        raise ValueError(unknown("torchvision model", architecture, models.list_models(module=models)))
    versions = {weights.name: weights for weights in models.get_model_weights(architecture)}
    if version not in versions:  # DEFAULT is refused too: it changes between releases
        choices = ", ".join(f"torchvision:{architecture}/{known}" for known in versions)
        raise ValueError(f"Name the weights of {architecture} in full: {choices}.")
    weights, options = versions[version], dict[str, Any]()
    # With weights, torchvision builds these differently; build the same network without them.
    if architecture in ("inception_v3", "googlenet") and not pretrained:
        options = {"transform_input": True, "init_weights": False}
    elif architecture.startswith("vit_") and not pretrained:
        options = {"image_size": (size or weights.meta["min_size"])[0]}
    try:
        network = models.get_model(architecture, weights=weights if pretrained else None, **options)
    except (OSError, RuntimeError) as error:
        raise WeightsUnavailable(name, error) from error
    return Built(network, weights.transforms(), Classes.imagenet(), downloaded_files(None, weights.url))


def _from_transformers(name: str, pretrained: bool, size: Size) -> Built:
    folder = Path(name)
    base = base_of_adapter(folder)
    network = with_adapter(folder, base) if base else classifier(name, pretrained, size)
    above = [str(folder.parent)] * (folder.is_dir() and folder.name.startswith("checkpoint-"))
    transform = processor_of([name, *above, *filter(None, [base])], getattr(network.config, "num_channels", 3))
    names = [network.config.id2label[i] for i in range(len(network.config.id2label))]
    classes = None if names[0] == "LABEL_0" else Classes(names).with_wordnet_ids()
    return Built(network, transform, classes, files_named(name) + (files_named(base) if base else []))
