"""Fine-tuned weights, from a state dict or a file. No file gets to run code."""

import os
import pickle
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.torch_version import TorchVersion

from .._utils.messages import first_line

SOUND_TORCH = "2.10"  # before it, a crafted file could run code despite weights_only (CVE-2026-24747)
CLASS_NAME_KEYS = ("class_to_idx", "idx_to_class", "class_names", "classes")
_AUXILIARY = re.compile(r"aux", re.IGNORECASE)  # heads that only training runs
_RESAVE = "in the program that made it, run torch.save(model.state_dict(), path)."

Weights = str | os.PathLike[str] | Mapping[str, Any]
State = dict[str, Tensor]


def read_checkpoint(weights: Weights) -> Mapping[str, Any]:
    """A safetensors file, or whatever `torch.load(weights_only=True)` opens."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    if isinstance(weights, Mapping):
        return weights
    path = Path(weights).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"There are no weights at {path}: check the path.")
    try:
        return load_file(path)
    except SafetensorError:
        return _unpickled(path)


def _unpickled(path: Path) -> Mapping[str, Any]:
    if TorchVersion(torch.__version__) < SOUND_TORCH:
        raise ValueError(f"Only PyTorch {SOUND_TORCH} or newer opens {path} safely: upgrade, or use safetensors.")
    if zipfile.is_zipfile(path) and any(name.endswith("/constants.pkl") for name in zipfile.ZipFile(path).namelist()):
        raise ValueError(f"{path} is TorchScript, which is code and not only weights: {_RESAVE}")
    try:
        with path.open("rb") as file:
            content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can fail in any way
        needed = re.search(r"GLOBAL (\S+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
        if needed:
            raise ValueError(f"{path} holds a {needed[1]}, and opening that could run code: {_RESAVE}") from error
        raise ValueError(f"{path} is damaged, or is not a safetensors file or a checkpoint: copy it again.") from error
    if not isinstance(content, Mapping):
        raise ValueError(f"{path} holds no dictionary of weights: {_RESAVE}")
    return content


def class_names_in(checkpoint: Mapping[str, Any]) -> Any:
    """Training loops often save them beside the weights. None if this one did not."""
    for section in checkpoint, checkpoint.get("hyper_parameters"):
        for key in CLASS_NAME_KEYS if isinstance(section, Mapping) else ():
            if isinstance(section.get(key), Mapping | list | tuple):  # type: ignore[union-attr]
                return section[key]  # type: ignore[index]
    return None


def load_weights(network: nn.Module, checkpoint: Mapping[str, Any], source: str, architecture: str) -> None:
    """The checkpoint decides the number of classes, for every head."""
    own = network.state_dict()
    state = _own_part(dict(_flattened(checkpoint)), set(own), source)
    state = {key: value for key, value in state.items() if key in own or not _AUXILIARY.match(key)}
    layers = {path: m for path, m in network.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)}
    n_built = len(list(layers.values())[-1].weight) if layers else 0
    for path, layer in layers.items():
        saved = state.get(f"{path}.weight")
        if saved is not None and len(layer.weight) == n_built and saved.ndim:
            _resize(layer, len(saved))
    unused = {key: value for key, value in own.items() if _AUXILIARY.match(key) and key not in state}
    try:
        network.load_state_dict(unused | state)
    except RuntimeError as error:
        cause = " ".join(str(error).partition("\n")[2].split())[:120] or first_line(error)
        raise ValueError(
            f"{source} does not fit {architecture} ({cause}): name the architecture that was fine-tuned."
        ) from error


def _flattened(section: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Every tensor by its dotted path, which treats a nested dictionary and a wrapping module alike."""
    for key, value in section.items():
        if isinstance(value, Tensor):
            yield f"{prefix}{key}".replace("_orig_mod.", ""), value
        elif isinstance(value, Mapping) and len(prefix) < 200:  # a pickle's dictionary can hold itself
            yield from _flattened(value, f"{prefix}{key}.")


def _own_part(tensors: State, wanted: set[str], source: str) -> State:
    """The tensors under the prefix that holds most of the network's, without that prefix."""
    counts = Counter(
        key[:start]
        for key in tensors
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
        if key[start:] in wanted
    )
    whole = [prefix for prefix, count in counts.items() if count == max(counts.values())]
    trained = [prefix for prefix in whole if not re.search(r"(^|[._])(ema|swa)[._]", prefix)] or whole
    if len(trained) > 1:
        raise ValueError(f"{source} holds several such networks ({', '.join(trained)}): pass the state dict of one.")
    prefix = trained[0] if trained else ""
    if len(whole) > 1:
        warnings.warn(f"{source} holds averaged weights too; those under {prefix!r} are used.", stacklevel=2)
    # Layers beside the network in the same state dict would be left out of its forward pass without a word.
    home = prefix.partition(".")[0] + "." if prefix.startswith(("state_dict.", "model_state_dict.")) else ""
    for key, value in tensors.items():
        if (
            key.startswith(home)
            and key.endswith(".weight")
            and value.ndim > 1
            and not key.startswith(tuple(whole) or "")
        ):
            raise ValueError(f"{source} has a layer outside the network ({key}): build the module, and pass that.")
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}


def _resize(layer: nn.Linear | nn.Conv2d, n_classes: int) -> None:
    for parameter in layer.parameters():
        parameter.data = parameter.new_zeros(n_classes, *parameter.shape[1:])
    setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", n_classes)
