"""The split f = C∘E of a network at one layer.

inputs   images x colours x height x width, preprocessed
maps     images x channels x h x w, the layer's activations
carried  whatever else crosses the cut, one entry for each image: a skip connection, a class token
"""

from __future__ import annotations

import copy
import hashlib
import inspect
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ..images.loader import Loader
from ..utils.messages import first_line
from ..utils.torch_state import independent_copy, plain_torch
from .classes import Classes
from .cut_selection import CutSelection, has_linear_head, logits_agree
from .cuts import GraphCut
from .devices import MIN_BATCH_SIZE, check_running, choose_device, default_batch_size
from .layers import Layer
from .layouts import guess_layers, measure_layers
from .preprocessing import NEEDS_TRANSFORM, Preprocessing, ReadyInputs, Transform
from .probabilities import log_probabilities
from .readout import NO_HEAD, PROBABILITIES, Readout, find_readout
from .standard_transform import describe_preprocessing

Result = TypeVar("Result")


class StoredFormat(NamedTuple):
    """How the weights were stored, so that changed ones can be written in the same way."""

    dtypes: dict[str, torch.dtype]  # by key; the key "" stands for all
    unused: dict[str, Tensor]  # such as an auxiliary head, which the network was built without
    network: Mapping[str, Any] = {}  # what the checkpoint records of its architecture, by a checkpoint's keys


class _NoInputYet(ValueError, AttributeError):
    pass


class SplitModel:
    """A frozen copy of a network in evaluation mode, cut at one layer. `load_model` makes it.

    With no transform it takes only tensors, and is cut when the first of them shows the size of its input.

    Parameters
    ----------
    network, transform, layer, device, output
        As for `load_model`. The network is never changed.
    classes : Classes, optional
    name : str, optional
        What `load_model` needs to build it again.

    Attributes
    ----------
    layer : str
        Where it is cut.
    network : torch.nn.Module
        The copy.
    preprocess : callable
        From a PIL image to one input.
    notes : list of str
        The warnings that were given as it loaded.

    Examples
    --------
    >>> model.layer, model.map_shape
    ('layer4', (512, 3, 3))
    """

    @plain_torch()
    def __init__(
        self,
        network: nn.Module,
        transform: Transform | None,
        layer: str | None = None,
        classes: Classes | None = None,
        device: str | torch.device | None = None,
        name: str | None = None,
        output: int | str | None = None,
    ) -> None:
        self.name = name  # what load_model needs to build it again; None for a user's module
        self.architecture = name or type(network).__name__
        self.weights_file = ""
        self.weights_path: Path | None = None
        self.files: list[Path] = []  # all that it was read from, which no output may replace
        self.made_from: dict[str, Any] = {}  # the arguments of load_model, if the weights came from a file
        self.preprocessing_settings: Mapping[str, Any] = {}  # of preprocessing, if they are not the architecture's own
        self.stored_format: StoredFormat | None = None
        self.builder_function = ""  # the user's function that built it, as named on the command line
        self.device = choose_device(device)
        self.network = frozen_copy(network).to(self.device)
        self.loader = Loader(self.device, MIN_BATCH_SIZE)
        self.precision = "float32"
        self._asked_batch_size: int | None = None
        self.notes: list[str] = []
        self.asked_layer = None if layer is None else str(layer)  # A Sequential's layers are numbers.
        self._asked_classes = classes
        self._asked_output = output
        self._is_cut = False
        if transform is not None:
            self._set_up(transform if isinstance(transform, Preprocessing) else Preprocessing(transform))

    def __repr__(self) -> str:
        if not self._is_cut:
            return f"SplitModel({self.architecture}, awaiting tensors)"
        return f"SplitModel({self.architecture}, cut at {self.layer}: {' x '.join(map(str, self.map_shape))})"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or vars(self).get("_is_cut", True):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        raise _NoInputYet("With no transform, the size of the input is not known yet: give load_model an example=.")

    @plain_torch()
    def expect(self, read_example: Callable[[], Tensor | Image.Image]) -> None:
        """Cut a model that has no transform and has seen no input yet. Any other model is not changed.

        Parameters
        ----------
        read_example : callable
            It gives one input.

        Examples
        --------
        >>> bare = tl.load_model(model.network)
        >>> bare.expect(lambda: model.preprocess(images[0]))
        >>> bare.map_shape
        (512, 3, 3)
        """
        if not self._is_cut:
            example = read_example()
            if not isinstance(example, Tensor):
                raise ValueError(NEEDS_TRANSFORM)
            self._set_up(ReadyInputs(example))

    @property
    def class_names(self) -> list[str]:
        """One for each logit."""
        return list(self.classes.names)

    @property
    def preprocessing(self) -> str:
        """What is done to a picture before the network sees it, in words."""
        return describe_preprocessing(self.preprocess)

    @property
    def map_shape(self) -> tuple[int, ...]:
        """Channels, height and width at the cut."""
        return self._layers[self.layer].map_shape

    @property
    def has_tokens(self) -> bool:
        """Whether the map is a transformer's patch tokens."""
        return self._layers[self.layer].grid is not None

    @property
    def layouts(self) -> dict[str, Layer]:
        """How each layer's output is read as a map."""
        return dict(self._layers)

    @cached_property
    def weights_hash(self) -> str:
        """SHA-256 of the network's weights."""
        digest = hashlib.sha256()
        for name, tensor in sorted(self.network.state_dict().items()):
            if isinstance(tensor, Tensor) and tensor.is_floating_point():
                digest.update(name.encode())
                digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def layers(self) -> dict[str, tuple[int, ...]]:
        """The layers that give a feature map, in order.

        Returns
        -------
        dict
            From each name to its channels, height and width.

        Examples
        --------
        >>> model.layers()["layer2"]
        (128, 12, 12)
        """
        return {name: layer.map_shape for name, layer in self._layers.items() if layer.is_spatial}

    @plain_torch()
    def at(self, layer: str) -> SplitModel:
        """The same network, cut elsewhere.

        Parameters
        ----------
        layer : str
            One of `layers()`.

        Returns
        -------
        SplitModel

        Examples
        --------
        >>> model.at("layer3").map_shape
        (256, 6, 6)
        """
        other = self._copy()
        other.asked_layer = str(layer)
        other._cut_at(str(layer))
        return other

    def with_network(self, network: nn.Module, classes: Classes | None = None) -> SplitModel:
        """A network of the same architecture with other weights, read and cut in the same way.

        Parameters
        ----------
        network : torch.nn.Module
        classes : Classes, optional
            If they differ.

        Returns
        -------
        SplitModel

        Examples
        --------
        >>> model.with_network(repair.module).class_names
        ['upright', 'inverted']
        """
        with warnings.catch_warnings(action="ignore"):  # They were given when this model was loaded.
            classes = classes or self.classes
            other = SplitModel(network, self.preprocess, self.layer, classes, self.device, None, self.readout.output)
        other.run_with(self.loader.batch_size, self.loader.workers, self.precision)
        other.files = self.files
        other.preprocessing_settings = self.preprocessing_settings
        other.stored_format = self.stored_format
        return other

    @plain_torch()
    def as_in_format_1(self, layer: str) -> SplitModel:
        """The model as files of format 1 used it: its first output unchanged, and layouts guessed from shapes.

        Parameters
        ----------
        layer : str

        Returns
        -------
        SplitModel

        Examples
        --------
        >>> model.as_in_format_1("layer4").map_shape
        (512, 3, 3)
        """
        other = self._copy()
        other.preprocess = self.preprocess.as_in_format_1()
        other.readout = Readout()
        other.in_format_1 = True
        other.probe_logits = other.logits(other.preprocess.probe)
        if other.probe_logits.shape != self.probe_logits.shape:
            other.classes = Classes.numbered(other.probe_logits.shape[1])
        other._layers = guess_layers(self.network, self._prepared(self.preprocess.probe))
        other._cut_at(layer)
        return other

    @cached_property
    def folded(self) -> SplitModel:
        """A faster copy for the many patches of a fit. Batch norms are folded into convolutions where possible."""
        other = self._copy()
        if isinstance(self._halves.cut, GraphCut):
            other._halves = self._selection().try_cut(self.layer, self._halves.cut.folded) or self._halves
        return other

    def logits(self, inputs: Tensor) -> Tensor:
        """Run the whole network, f.

        Parameters
        ----------
        inputs : torch.Tensor
            images x colours x height x width, preprocessed.

        Returns
        -------
        torch.Tensor
            images x classes.

        Examples
        --------
        >>> inputs = model.preprocess(images[0])[None]
        >>> model.logits(inputs).shape
        torch.Size([1, 2])
        """
        self.expect(lambda: inputs[0].detach().cpu())
        return self.readout.logits(lambda: self.network(self._prepared(inputs)), len(inputs))

    def probabilities(self, logits: Tensor) -> Tensor:
        """Turn logits into probabilities: by a softmax, or by a sigmoid for a multi-label model.

        Parameters
        ----------
        logits : torch.Tensor
            images x classes.

        Returns
        -------
        torch.Tensor
            images x classes. A single logit gives two columns, no and yes.

        Examples
        --------
        >>> inputs = model.preprocess(images[0])[None]
        >>> round(model.probabilities(model.logits(inputs)).sum().item(), 3)
        1.0
        """
        return logits.sigmoid() if self.is_multi_label else log_probabilities(logits).exp()

    @property
    def is_multi_label(self) -> bool:
        problem = getattr(getattr(self.network, "config", None), "problem_type", None)
        return len(self.classes) > 1 and (self.readout.ends_in == "sigmoid" or problem == "multi_label_classification")

    def features(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Run the network up to the cut, E.

        Parameters
        ----------
        inputs : torch.Tensor
            images x colours x height x width, preprocessed.

        Returns
        -------
        maps : torch.Tensor
            images x channels x h x w.
        carried : list of torch.Tensor
            Whatever else crosses the cut, such as a skip connection.

        Examples
        --------
        >>> inputs = model.preprocess(images[0])[None]
        >>> model.features(inputs)[0].shape
        torch.Size([1, 512, 3, 3])
        """
        self.expect(lambda: inputs[0].detach().cpu())
        return self._halves.features(inputs)

    def head(self, maps: Tensor, carried: Sequence[Tensor] = ()) -> Tensor:
        """Run the network from the cut on, C.

        Parameters
        ----------
        maps, carried
            As `features` gives them.

        Returns
        -------
        torch.Tensor
            The logits: images x classes.

        Examples
        --------
        >>> inputs = model.preprocess(images[0])[None]
        >>> model.head(*model.features(inputs)).shape
        torch.Size([1, 2])
        """
        if maps.requires_grad and torch.is_grad_enabled() and not self._halves.passes_gradients:
            raise ValueError(
                f"No gradient reaches layer {self.layer!r}. If forward uses no_grad or detach after it, freeze the "
                "backbone with requires_grad_(False) instead. If the model is quantised, pass the float one."
            )
        return self._halves.head(maps, carried)

    def run_with(self, batch_size: int | None, workers: int | None, precision: str) -> None:
        """Take the settings that `load_model` describes.

        :meta private:
        """
        check_running(self.device, batch_size, workers, precision)
        self._asked_batch_size = batch_size
        self.loader.workers = None if workers is None else int(workers)
        self.precision = precision
        vars(self).pop("folded", None)
        if self._is_cut:
            self._choose_batch_size()

    def in_batches(self, run: Callable[..., Result], *tensors: Tensor, exact: bool = False) -> Result:
        """Call `run` on batches of the tensors, and join its results. If the GPU runs out of memory, halve the batch.

        It runs at the model's precision, or in float32 if it must be `exact`. The results are in float32.

        :meta private:
        """
        is_rounded = self.precision == "bfloat16" and not exact
        while True:
            size = min(self.loader.batch_size, len(tensors[0]))
            try:
                with torch.autocast(self.device.type, torch.bfloat16) if is_rounded else nullcontext():
                    parts = [run(*batch) for batch in zip(*(tensor.split(size) for tensor in tensors))]
                break
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                self.loader.batch_size = size // 2
        return pytree.tree_map(_joined, *parts)

    def centred(self) -> SplitModel:
        """With each image's mean logit subtracted. This keeps the probabilities, and removes an arbitrary constant."""
        if len(self.classes) == 1 or self.is_multi_label:  # Under a sigmoid a constant changes the probabilities.
            return self
        other = self._copy()
        other.readout = replace(self.readout, is_centred=True)
        other._halves = replace(self._halves, readout=other.readout)
        other.probe_logits = self.probe_logits - self.probe_logits.mean(1, keepdim=True)
        return other

    def _copy(self) -> SplitModel:
        other = copy.copy(self)
        vars(other).pop("folded", None)
        other.notes = list(self.notes)
        return other

    def _prepared(self, inputs: Tensor) -> Tensor:
        return inputs.to(self.device).clone(memory_format=self._memory_format)

    def add_note(self, note: str) -> None:
        """Warn of something now, and show it on every page about this model.

        :meta private:
        """
        self.notes.append(note)
        warnings.warn(note, stacklevel=2)

    def _set_up(self, preprocess: Preprocessing) -> None:
        self.preprocess = preprocess
        self.in_format_1 = False
        self._is_cut = True
        try:
            self.readout = self._first_run()
            self.probe_logits = self.logits(preprocess.probe)
            if self.probe_logits.isnan().any():
                raise ValueError("The model gives NaN for ordinary pictures: check its weights and transform.")
            n_logits = self.probe_logits.shape[1]
            self.classes = self._asked_classes or Classes.numbered(n_logits)
            if len(self.classes) != n_logits:
                raise ValueError(
                    f"The model gives {n_logits} logits, but class_names has {len(self.classes)}: "
                    "give one name for each logit."
                )
            self._layers = measure_layers(self.network, self._prepared(preprocess.probe))
            self._choose_batch_size()
            self._cut_at(self.asked_layer)
            self._require_batch_independence()
        except BaseException:
            self._is_cut = False  # A tensor of the right shape may still come.
            raise
        if self.readout.ends_in == PROBABILITIES:
            self.add_note("The model gives probabilities. Their logarithms are explained in place of the logits.")
        elif self.readout.ends_in:
            self.add_note(f"The model ends in a {self.readout.ends_in}. The logits before it are explained.")

    def _choose_batch_size(self) -> None:
        shapes = [self.preprocess.probe.shape[1:], *(layer.shape for layer in self._layers.values())]
        n_bytes = torch.float32.itemsize * sum(map(math.prod, shapes))
        self.loader.batch_size = int(self._asked_batch_size or default_batch_size(self.device, n_bytes))

    def _require_batch_independence(self) -> None:
        same_image_twice = self.logits(self.preprocess.probe[[0, 0]])
        if not logits_agree(same_image_twice[:1], self.probe_logits[:1]):
            raise ValueError(
                "An image's logits depend on the other images in its batch. Give each batch norm running "
                "statistics, with track_running_stats=True and torch.optim.swa_utils.update_bn. "
                "If the model is quantised, pass the float one."
            )

    def _first_run(self) -> Readout:
        """Choose the memory format, and find the logits."""
        _require_one_input(self.network)
        n_classes = len(self._asked_classes) if self._asked_classes else None
        # channels_last is much faster, but a network that calls `.view` on a map cannot take it.
        for memory_format in torch.channels_last, torch.contiguous_format:
            self._memory_format = memory_format
            try:
                for module in self.network.modules():
                    if isinstance(module, nn.Conv2d):
                        module.to(memory_format=memory_format)  # type: ignore[call-overload]
                return find_readout(self.network, self._prepared(self.preprocess.probe), self._asked_output, n_classes)
            except torch.OutOfMemoryError:
                raise
            except (RuntimeError, AssertionError) as error:
                failure = error
        details = f"of shape {tuple(self.preprocess.probe.shape[1:])} ({first_line(failure)})"
        if isinstance(self.preprocess, ReadyInputs):
            raise ValueError(f"The model fails on an input {details}: give channels x height x width.") from failure
        raise ValueError(
            f"The model fails on the transform's output {details}: make the transform give the size and channels "
            "that the model takes. Files are read as RGB; for other channels, pass tensors and no transform."
        ) from failure

    def _cut_at(self, layer: str | None) -> None:
        self._halves = self._selection().at(layer, self.add_note)
        self.layer = self._halves.name
        self.head_is_linear = has_linear_head(self._halves)
        maps, carried = self._halves.probe_features
        self.bytes_an_image = sum(item[0].nbytes for item in [maps, *carried])

    def _selection(self) -> CutSelection:
        probe = self._prepared(self.preprocess.probe)
        return CutSelection(self.network, self._layers, self.readout, probe, self._memory_format, self.probe_logits)


def _joined(*parts: Tensor) -> Tensor:
    whole = torch.cat(parts) if len(parts) > 1 else parts[0]
    return whole.float() if whole.dtype == torch.bfloat16 else whole


def frozen_copy(network: nn.Module) -> nn.Module:
    """In float32 and evaluation mode, without torch.compile's wrappers."""
    network = _uncompiled(network)
    if isinstance(network, torch.jit.ScriptModule):
        raise ValueError("A TorchScript module cannot be cut at a layer: pass the nn.Module that it was made from.")
    if getattr(network, "num_classes", None) == 0:
        raise ValueError(NO_HEAD)
    frozen = independent_copy(network)
    for module in frozen.modules():
        for name, child in module.named_children():
            module._modules[name] = _uncompiled(child)
    return frozen.float().eval().requires_grad_(False)


def _uncompiled(module: nn.Module) -> nn.Module:
    return getattr(module, "_orig_mod", module)


def _require_one_input(network: nn.Module) -> None:
    try:
        inspect.signature(network.forward).bind("images")
    except TypeError as error:
        raise ValueError(
            f"The model's forward needs more than one input ({error}): "
            "wrap it in a module that takes only the images and supplies the rest."
        ) from error
