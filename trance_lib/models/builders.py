"""Networks by name, each with its own preprocessing and class names."""

import difflib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image
from torch import Tensor, nn

from .._utils.messages import first_line, unknown
from .classes import Classes
from .frozen import NO_HEAD
from .model_files import downloaded_files, files_named
from .preprocessing import Transform


class WeightsUnavailable(OSError):
    """A known network whose weights cannot be downloaded."""

    def __init__(self, name: str, cause: Exception) -> None:
        super().__init__(
            f"The weights of {name} could not be downloaded ({first_line(cause)}): check the connection, "
            "or build the network yourself and pass the module to load_model."
        )


class Built(NamedTuple):
    """A network and what comes with it."""

    network: nn.Module
    transform: Transform
    classes: Classes | None
    files: Sequence[Path] = ()


def build(name: str, pretrained: bool, to_be_tuned: bool) -> Built:
    """A network that is `to_be_tuned` gets its weights from the user, and may be published without a head."""
    if name.startswith("torchvision:"):
        return _from_torchvision(name, pretrained)
    if name.startswith("timm/") and not Path(name).is_dir():
        return _from_timm(f"hf-hub:{name}", pretrained, to_be_tuned)
    if not name.startswith(_TIMM_SOURCES) and ("/" in name or (Path(name) / "config.json").is_file()):
        return _from_transformers(name, pretrained)
    return _from_timm(name, pretrained, to_be_tuned)


_TIMM_SOURCES = ("hf-hub:", "hf_hub:", "local-dir:")


def _from_timm(name: str, pretrained: bool, to_be_tuned: bool) -> Built:
    import timm
    from timm.data import create_transform, infer_imagenet_subset, resolve_model_data_config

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
    except Exception as error:  # the hub's client has errors of its own, which share no base with OSError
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
    return Built(network, create_transform(**resolve_model_data_config(network)), classes, files)


def _from_torchvision(name: str, pretrained: bool) -> Built:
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
    return Built(network, weights.transforms(), Classes.imagenet(), downloaded_files(None, weights.url))


def _from_transformers(name: str, pretrained: bool) -> Built:
    source = str(Path(name).expanduser()) if Path(name).expanduser().is_dir() else name
    with hub_loading(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        processor = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
        classifier = transformers.AutoModelForImageClassification
        if pretrained:
            network, loading = classifier.from_pretrained(source, trust_remote_code=False, output_loading_info=True)
            if any(
                not key.endswith("num_batches_tracked") for key in loading["missing_keys"]
            ):  # it drew them at random
                raise ValueError(NO_HEAD)
        else:
            network = classifier.from_config(config, trust_remote_code=False)

    def transform(image: Image.Image) -> Tensor:
        return processor(image.convert("RGB"), return_tensors="pt")["pixel_values"][0]

    names = [config.id2label[i] for i in range(len(config.id2label))]
    classes = None if names[0] == "LABEL_0" else Classes(names).with_wordnet_ids()
    return Built(network, transform, classes, files_named(source))


@contextmanager
def hub_loading(name: str) -> Iterator[Any]:
    """The transformers package, kept quiet, with its failures to load `name` put in our words."""
    import transformers

    logging = transformers.utils.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error(), logging.disable_progress_bar()
    try:
        yield transformers
    except ValueError as error:
        if "trust_remote_code" in str(error):
            raise ValueError(f"{name} brings code of its own, which is never run: load it yourself.") from error
        raise ValueError(f"{name} cannot be used: {first_line(error)}") from error
    except ImportError as error:
        raise OSError(f"{name} needs more ({first_line(error)}): install this package's `names` extra.") from error
    except Exception as error:  # as for timm
        if Path(name).expanduser().is_dir() or name.startswith(("/", ".", "~")):
            raise OSError(f"{name} is no folder written by save_pretrained ({first_line(error)}).") from error
        raise WeightsUnavailable(name, error) from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
