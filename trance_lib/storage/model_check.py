"""Concepts mean something only in the model that they were found in."""

from typing import Any

from torch import Tensor

from ..models import SplitModel, load_model
from ..models.classes import Classes
from .container import Arrays, Contents


def describe_model(model: SplitModel) -> tuple[dict[str, Any], Arrays]:
    """The entries of the header, and the tensors, by which a model is known again."""
    header = {
        "model": model.name,
        "layer": model.layer,
        "weights": model.weights_hash,
        "class_names": None if model.classes.wordnet_ids else model.class_names,
    }
    return header, {"probe_logits": model.probe_logits, "probe_inputs": model.preprocess.signature()}


def matching_model(path: object, contents: Contents, model: SplitModel | None) -> SplitModel:
    """The model that a file was made with: loaded by its name, or the one given if it passes every check."""
    header, tensors = contents.header, contents.tensors
    if model is None:
        if header["model"] is None:
            raise ValueError(f"{path} was made with your own model: pass it as model=load_model(...).")
        model = load_model(header["model"], header["layer"], class_names=header["class_names"])
    if not isinstance(model, SplitModel):
        raise ValueError("The model must be split first: pass what load_model returns.")
    if model.weights_hash != header["weights"]:
        raise ValueError(f"{path} was fitted on other weights than this model's: load those, or fit again.")
    if model.layer != header["layer"]:
        raise ValueError(f"{path} was fitted at layer {header['layer']!r}, not {model.layer!r}: pass that layer.")
    same_inputs = "probe_inputs" not in tensors or _close(model.preprocess.signature(), tensors["probe_inputs"])
    if not (same_inputs and _close(model.probe_logits, tensors["probe_logits"])):
        raise ValueError(f"{path} was fitted with other preprocessing than this model's: pass the same transform.")
    _check_class_order(path, header["class_names"], model)
    return model


def _close(actual: Tensor, saved: Tensor) -> bool:
    return actual.shape == saved.shape and bool((actual.cpu() - saved).abs().max() <= 0.01 * saved.abs().max())


def _check_class_order(path: object, names: list[str] | None, model: SplitModel) -> None:
    """Classes may be renamed, but a name that has moved would make the file explain another class."""
    saved = Classes.imagenet() if names is None else Classes(names)
    for index, name in enumerate(saved.names if saved.are_named and model.classes.are_named else ()):
        now = model.classes.exactly(name)
        if now not in (None, index) and saved.exactly(name) == index:
            raise ValueError(
                f"{path} was fitted with {name!r} as class {index}, but this model has it as class {now}: "
                "pass the class names in the same order."
            )
