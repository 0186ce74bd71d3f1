"""The split f = C∘E of a network at one layer.

inputs   images x colours x height x width, preprocessed
maps     images x channels x h x w, the layer's activations
carried  whatever else crosses the cut, one entry an image: a skip connection, a class token
"""

from __future__ import annotations

import copy
import hashlib
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from .._utils.messages import first_line, unknown
from .._utils.torch_state import plain_torch
from . import default_cut
from ._recipe import in_words
from .classes import Classes
from .cuts import GraphCut, HookCut
from .devices import choose_device
from .frozen import frozen_copy, require_one_input
from .layers import Layer, list_layers
from .layouts import measure_layers
from .preprocessing import NEEDS_TRANSFORM, Preprocessing, ReadyInputs, Transform
from .probabilities import log_probabilities
from .readout import Readout, find_readout
from .replay import ReplayCut

Cut = GraphCut | ReplayCut | HookCut


class _NoInputYet(ValueError, AttributeError):
    pass


class SplitModel:
    """A frozen copy of a network in evaluation mode, cut at `layer`. The network handed in is never touched.

    With no transform it takes tensors alone, and is cut when the first of them shows the size of its input.
    `notes` has what was said in warnings as it loaded.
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
        self.architecture, self.weights_file = name or type(network).__name__, ""
        self.weights_path: Path | None = None
        self.files: list[Path] = []  # all that it was read from, which no output may replace
        self.made_from: dict[str, Any] = {}  # the arguments of load_model, where the weights came from a file
        self._settings: Mapping[str, Any] = {}  # of preprocessing, where they are not the architecture's own
        self._stored: Any = None  # the keys and the precision that the weights came with
        self._function = ""  # the user's own that made it, as named on the command line
        self.device = choose_device(device)
        self.network = frozen_copy(network).to(self.device)
        self.notes: list[str] = []
        self.asked_layer = None if layer is None else str(layer)  # a Sequential's layers are numbers
        self._asked_classes, self._asked_output, self._is_cut = classes, output, False
        if transform is not None:
            self._set_up(transform if isinstance(transform, Preprocessing) else Preprocessing(transform))

    def __repr__(self) -> str:
        state = f"cut at {self.layer}: {' x '.join(map(str, self.map_shape))}" if self._is_cut else "awaiting tensors"
        return f"SplitModel({self.architecture}, {state})"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or vars(self).get("_is_cut", True):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        raise _NoInputYet("With no transform, the size of the input is not known yet: give load_model an example=.")

    @plain_torch()
    def expect(self, read_example: Callable[[], Tensor | Image.Image]) -> None:
        """Make ready for images like this one. Only a model that has no transform and has seen none reads it."""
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
        return in_words(self.preprocess)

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
        """The layers that give a feature map, in order, each with its channels, height and width."""
        return {name: layer.map_shape for name, layer in self._layers.items() if layer.is_spatial}

    @plain_torch()
    def at(self, layer: str) -> SplitModel:
        """The same network, cut elsewhere."""
        other = self._copy()
        other.asked_layer = str(layer)
        other._cut_at(str(layer))
        return other

    def with_network(self, network: nn.Module, classes: Classes | None = None) -> SplitModel:
        """A network of the same build with other weights, read and cut in the same way."""
        with warnings.catch_warnings(action="ignore"):  # they were given when this one was loaded
            classes = classes or self.classes
            other = SplitModel(network, self.preprocess, self.layer, classes, self.device, None, self.readout.output)
        other.files, other._settings, other._stored = self.files, self._settings, self._stored
        return other

    @plain_torch()
    def as_in_format_1(self, layer: str) -> SplitModel:
        """As such files were fitted: on the network's first output as it comes, with layouts guessed from shapes."""
        other = self._copy()
        other.preprocess, other.readout, other.in_format_1 = self.preprocess.as_in_format_1(), Readout(), True
        other.probe_logits = other.logits(other.preprocess.probe)
        if other.probe_logits.shape != self.probe_logits.shape:
            other.classes = Classes([str(i) for i in range(other.probe_logits.shape[1])])
        other._layers = list_layers(self.network, self._prepared(self.preprocess.probe))
        other._cut_at(layer)
        return other

    @cached_property
    def folded(self) -> SplitModel:
        """For the many patches of a fit: quicker, with each batch norm folded into its convolution where it can be."""
        other = self._copy()
        if not (isinstance(self._cut, GraphCut) and other._adopt(self._cut.folded)):
            other._cut = self._cut
        return other

    def logits(self, inputs: Tensor) -> Tensor:
        """f: the whole network."""
        self.expect(lambda: inputs[0].detach().cpu())
        return self.readout.logits(lambda: self.network(self._prepared(inputs)), len(inputs))

    def probabilities(self, logits: Tensor) -> Tensor:
        """images x `classes.outcomes`. A multi-label model judges each class by itself, with a sigmoid."""
        return logits.sigmoid() if self._is_multi_label else log_probabilities(logits).exp()

    @property
    def _is_multi_label(self) -> bool:
        problem = getattr(getattr(self.network, "config", None), "problem_type", None)
        return len(self.classes) > 1 and (self.readout.ends_in == "sigmoid" or problem == "multi_label_classification")

    def features(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """E: inputs to maps and what is carried beside them."""
        self.expect(lambda: inputs[0].detach().cpu())
        output, carried = self._cut.front(self._prepared(inputs))
        maps, tokens = self._layers[self.layer].to_map(output)
        return maps, tokens + carried

    def head(self, maps: Tensor, carried: Sequence[Tensor] = ()) -> Tensor:
        """C: maps to logits."""
        if maps.requires_grad and torch.is_grad_enabled() and not self._passes_gradients:
            raise ValueError(
                f"No gradient reaches layer {self.layer!r}. If forward uses no_grad or detach after it, freeze the "
                "backbone with requires_grad_(False) instead. If the model is quantised, pass the float one."
            )
        return self._head(maps, carried)

    def _head(self, maps: Tensor, carried: Sequence[Tensor]) -> Tensor:
        """It works on copies, since the next operation may be in place."""
        maps = maps.to(self.device).clone(memory_format=self._memory_format)
        copies = [item.to(self.device, copy=True) for item in carried]
        run = partial(self._cut.back, *self._layers[self.layer].from_map(maps, copies))
        return self.readout.logits(run, len(maps))

    @cached_property
    def _passes_gradients(self) -> bool:
        maps, carried = self._probed
        first = maps[:1].detach().clone().requires_grad_()
        total = self._head(first, [item[:1] for item in carried]).sum()
        return total.requires_grad and torch.autograd.grad(total, first, allow_unused=True)[0] is not None

    def _centred(self) -> SplitModel:
        """With the same probabilities, and logits that stay as they are if a constant is added to all of this one's."""
        if len(self.classes) == 1 or self._is_multi_label:  # there a constant does change the probabilities
            return self
        other = self._copy()
        other.readout = replace(self.readout, is_centred=True)
        other.probe_logits = self.probe_logits - self.probe_logits.mean(1, keepdim=True)
        return other

    def _copy(self) -> SplitModel:
        other = copy.copy(self)
        vars(other).pop("folded", None)
        other.notes = list(self.notes)
        return other

    def _prepared(self, inputs: Tensor) -> Tensor:
        return inputs.to(self.device).clone(memory_format=self._memory_format)

    def _note(self, note: str) -> None:
        self.notes.append(note)
        warnings.warn(note, stacklevel=2)

    def _set_up(self, preprocess: Preprocessing) -> None:
        self.preprocess, self.in_format_1, self._is_cut = preprocess, False, True
        try:
            self.readout, notes = self._first_run()
            self.probe_logits = self.logits(preprocess.probe)
            if self.probe_logits.isnan().any():
                raise ValueError("The model gives NaN for ordinary pictures: check its weights and transform.")
            n_logits = self.probe_logits.shape[1]
            self.classes = self._asked_classes or Classes([str(i) for i in range(n_logits)])
            if len(self.classes) != n_logits:
                raise ValueError(
                    f"The model gives {n_logits} logits, but class_names has {len(self.classes)}: one each."
                )
            self._layers = measure_layers(self.network, self._prepared(preprocess.probe))
            self._cut_at(self.asked_layer)
        except BaseException:
            self._is_cut = False  # a tensor of the right shape may still come
            raise
        if not self._judges_images_alone():
            notes.append(
                "An image's logits depend on the other images in its batch, as under a batch norm without running "
                "statistics. Every result will, too."
            )
        for note in notes:
            self._note(note)

    def _judges_images_alone(self) -> bool:
        beside_itself = self.logits(self.preprocess.probe[[0, 0]])
        return self._agree(beside_itself[:1], self.probe_logits[:1])

    def _first_run(self) -> tuple[Readout, list[str]]:
        require_one_input(self.network)
        n_classes = len(self._asked_classes) if self._asked_classes else None
        # channels_last is much faster, but a network that calls `.view` on a map cannot take it.
        for self._memory_format in (torch.channels_last, torch.contiguous_format):
            try:
                for module in self.network.modules():
                    if isinstance(module, nn.Conv2d):
                        module.to(memory_format=self._memory_format)  # type: ignore[call-overload]
                return find_readout(self.network, self._prepared(self.preprocess.probe), self._asked_output, n_classes)
            except torch.OutOfMemoryError:
                raise
            except (RuntimeError, AssertionError) as error:
                failure = error
        failed = f"of shape {tuple(self.preprocess.probe.shape[1:])} ({first_line(failure)})"
        if isinstance(self.preprocess, ReadyInputs):
            raise ValueError(f"The model fails on an input {failed}: give channels x height x width.") from failure
        raise ValueError(
            f"The model fails on the transform's output {failed}: make the transform resize to the size and channels "
            "that the model takes. Files are read as RGB; for other channels, pass tensors and no transform."
        ) from failure

    def _cut_at(self, layer: str | None) -> None:
        spatial = list(self.layers())
        if not spatial:
            raise ValueError(
                "No layer of this model gives a feature map: concepts need a CNN or a vision transformer "
                "that is built of modules, which torch.export's are not."
            )
        if layer is None:
            return self._cut_by_default()
        # Outermost first: those are the ones that people look for.
        spatial.sort(key=lambda name: name.count("."))
        if layer not in self._layers:
            raise ValueError(unknown("layer", layer, spatial))
        if layer not in spatial:
            raise ValueError(f"Layer {layer!r} is flat, with no positions to map. Choose from: {', '.join(spatial)}.")
        if not self._try_cut(layer):
            self._cut_by_default()
            raise ValueError(f"The logits do not depend on the map of layer {layer!r}: cut at {self.layer!r}.")

    def _cut_by_default(self) -> None:
        """At the last map that matters and that little goes round; failing that, at the last that matters."""
        last_that_matters = None
        for name in default_cut.candidates(self.network, self._layers):
            if self._try_cut(name):
                if self._share_going_round() <= default_cut.LITTLE:
                    return
                last_that_matters = last_that_matters or name
        if last_that_matters is None:
            raise ValueError("The logits depend on none of the model's feature maps: check its weights.")
        self._try_cut(last_that_matters)
        self._note(
            f"Other branches go round every layer, so the concepts of {self.layer!r} explain only part of a logit."
        )

    def _try_cut(self, name: str) -> bool:
        """Cut at a layer, check that the halves give the network's logits, and say whether the map matters."""
        self.layer, layer, probe = name, self._layers[name], self._prepared(self.preprocess.probe)

        def agree(run: Callable[[], Any]) -> bool:
            return self._agree(self.readout.logits(run, len(probe)), self.probe_logits)

        ways: list[Callable[[], Cut]] = [
            partial(GraphCut, self.network, layer),
            partial(ReplayCut, self.network, layer, probe, agree),
            partial(HookCut, self.network, layer),
        ]
        if not any(map(self._adopt, ways)):
            raise ValueError(f"Cut at {name!r}, the model does not give its own logits: is it random in eval mode?")
        maps, carried = self._probed
        self.bytes_an_image = sum(item[0].nbytes for item in [maps, *carried])
        noise = torch.randn(maps.shape, generator=torch.Generator().manual_seed(0)).to(self.device)
        shaken = maps + 3 * (maps.std() + 1) * noise
        self.head_is_linear = not carried and self._pools_then_is_affine(maps, shaken)
        return not torch.equal(self.head(shaken, carried), self.head(maps, carried))

    def _adopt(self, make: Callable[[], Cut]) -> bool:
        try:
            self._cut = make()
            vars(self).pop("_passes_gradients", None)
            self._probed = maps, carried = self.features(self.preprocess.probe)
            per_image = all(isinstance(item, Tensor) and len(item) == len(maps) for item in carried)
            return per_image and self._agree(self.head(maps, carried), self.probe_logits)
        except torch.OutOfMemoryError:
            raise
        except Exception:  # the user's code meets proxies or stand-ins, and can fail in any way
            return False

    def _share_going_round(self) -> float:
        """The size of what is carried and matters, against the map's. The layer's own extra tokens do not count."""
        (maps, carried), size = self._probed, 0
        for i in range(int(self.has_tokens), len(carried)):
            spoilt = [*carried[:i], carried[i] * torch.nan, *carried[i + 1 :]]
            with suppress(Exception):
                if self._agree(self.head(maps, spoilt), self.probe_logits):
                    continue
            size += carried[i].numel()
        return size / maps.numel()

    def _pools_then_is_affine(self, maps: Tensor, other: Tensor) -> bool:
        """Whether the head is an average over positions and then one affine map, as a ResNet's is."""
        first, second = (tensor.mean((2, 3), keepdim=True) for tensor in (maps, other))
        with suppress(RuntimeError, ValueError, IndexError):
            # An affine head would give this for 3·second − 4·first, a point that any ReLU would bend.
            affine = 3 * self.head(second) - 4 * self.head(first) + 2 * self.head(torch.zeros_like(first))
            return self._agree(self.head(second), self.head(other)) and self._agree(
                self.head(3 * second - 4 * first), affine
            )
        return False

    def _agree(self, actual: Tensor, expected: Tensor) -> bool:
        tolerance = 1e-2 if self.device.type == "cuda" else 1e-4  # cuDNN rounds to TF32
        limit = tolerance * expected.abs().max()
        return actual.shape == expected.shape and bool((actual - expected).abs().max() <= limit)
