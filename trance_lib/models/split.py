"""The split f = C∘E of a network at one layer.

inputs   images x colours x height x width, preprocessed
maps     images x channels x h x w, the layer's activations
carried  whatever else crosses the cut, one entry an image: a skip connection, a class token
"""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import torch
from torch import Tensor, nn

from .._utils.copying import independent_copy
from .._utils.messages import first_line, unknown
from .classes import Classes
from .cuts import GraphCut, HookCut
from .layers import Layer, list_layers, main_tensor
from .preprocessing import Preprocessing, Transform


class SplitModel:
    """A frozen copy of a network in evaluation mode, cut at `layer`. The network handed in is never touched."""

    def __init__(
        self,
        network: nn.Module,
        transform: Transform,
        layer: str | None = None,
        classes: Classes | None = None,
        device: str | torch.device | None = None,
        name: str | None = None,
    ) -> None:
        self.name = name  # what load_model needs to build it again; None for a user's module
        self.device = choose_device(device)
        self.preprocess = Preprocessing(transform)
        self.network = _frozen_copy(network).to(self.device)
        self.probe_logits = self._first_run()
        n_logits = self.probe_logits.shape[1]
        self.classes = classes or Classes([str(i) for i in range(n_logits)])
        if len(self.classes) != n_logits:
            raise ValueError(f"The model gives {n_logits} logits, but class_names has {len(self.classes)}: one each.")
        self._layers = list_layers(self.network, self._prepared(self.preprocess.probe))
        self._cut_at(None if layer is None else str(layer))  # a Sequential's layers are numbers

    def __repr__(self) -> str:
        shape = " x ".join(map(str, self.map_shape))
        return f"SplitModel({self.name or type(self.network).__name__}, cut at {self.layer}: {shape})"

    @property
    def class_names(self) -> list[str]:
        """One for each logit."""
        return list(self.classes.names)

    @property
    def map_shape(self) -> tuple[int, ...]:
        """Channels, height and width at the cut."""
        return self._layers[self.layer].map_shape

    @property
    def has_tokens(self) -> bool:
        """Whether the map is a transformer's patch tokens."""
        return self._layers[self.layer].grid is not None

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

    def at(self, layer: str) -> SplitModel:
        """The same network, cut elsewhere."""
        other = copy.copy(self)
        vars(other).pop("folded", None)
        other._cut_at(layer)
        return other

    @cached_property
    def folded(self) -> SplitModel:
        """For the many patches of a fit: quicker, with each batch norm folded into its convolution where it can be."""
        other = copy.copy(self)
        with suppress(Exception):  # as in _adopt_graph_cut
            if isinstance(self._cut, GraphCut) and other._adopt(self._cut.folded()):
                return other
        other._cut = self._cut
        return other

    def logits(self, inputs: Tensor) -> Tensor:
        """f: the whole network."""
        return _as_logits(self.network(self._prepared(inputs)))

    def features(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """E: inputs to maps and what is carried beside them."""
        output, carried = self._cut.front(self._prepared(inputs))
        maps, tokens = self._layers[self.layer].to_map(output)
        return maps, tokens + carried

    def head(self, maps: Tensor, carried: Sequence[Tensor] = ()) -> Tensor:
        """C: maps to logits. It works on copies, since the next operation may be in place."""
        maps = maps.to(self.device).clone(memory_format=self._memory_format)
        copies = [item.to(self.device, copy=True) for item in carried]
        return _as_logits(self._cut.back(*self._layers[self.layer].from_map(maps, copies)))

    def _prepared(self, inputs: Tensor) -> Tensor:
        return inputs.to(self.device).clone(memory_format=self._memory_format)

    def _first_run(self) -> Tensor:
        # channels_last is much faster, but a network that calls `.view` on a map cannot take it.
        for self._memory_format in (torch.channels_last, torch.contiguous_format):
            try:
                for module in self.network.modules():
                    if isinstance(module, nn.Conv2d):
                        module.to(memory_format=self._memory_format)  # type: ignore[call-overload]
                return self.logits(self.preprocess.probe)
            except (RuntimeError, AssertionError) as error:
                failure = error
        raise ValueError(
            f"The model fails on the transform's output of shape {tuple(self.preprocess.probe.shape[1:])} "
            f"({first_line(failure)}): make the transform resize to the size and channels that the model takes."
        ) from failure

    def _cut_at(self, layer: str | None) -> None:
        spatial = list(self.layers())
        if not spatial:
            raise ValueError("No layer of this model gives a feature map: concepts need a CNN or a vision transformer.")
        if layer is None:
            # Among tokens, only whole blocks: the projections inside a block are no feature maps.
            blocks = [name for name in spatial if not self._layers[name].grid or name.split(".")[-1].isdigit()]
            if not any(self._try_cut(name) for name in reversed(blocks or spatial)):
                raise ValueError("The logits depend on none of the model's feature maps: check its weights.")
            return
        # Outermost first: those are the ones that people look for.
        spatial.sort(key=lambda name: name.count("."))
        if layer not in self._layers:
            raise ValueError(unknown("layer", layer, spatial))
        if layer not in spatial:
            raise ValueError(f"Layer {layer!r} is flat, with no positions to map. Choose from: {', '.join(spatial)}.")
        if not self._try_cut(layer):
            self._cut_at(None)
            raise ValueError(f"The logits do not depend on the map of layer {layer!r}: cut at {self.layer!r}.")

    def _try_cut(self, name: str) -> bool:
        """Cut at a layer, check that the halves give the network's logits, and say whether the map matters."""
        self.layer, layer = name, self._layers[name]
        if not (self._adopt_graph_cut(layer) or self._adopt(HookCut(self.network, layer))):
            raise ValueError(f"Cut at {name!r}, the model does not give its own logits: is it random in eval mode?")
        maps, carried = self.features(self.preprocess.probe)
        self.bytes_an_image = sum(item[0].nbytes for item in [maps, *carried])
        noise = torch.randn(maps.shape, generator=torch.Generator().manual_seed(0)).to(self.device)
        shaken = maps + 3 * (maps.std() + 1) * noise
        self.head_is_linear = not carried and self._pools_then_is_affine(maps, shaken)
        return not torch.equal(self.head(shaken, carried), self.head(maps, carried))

    def _adopt_graph_cut(self, layer: Layer) -> bool:
        with suppress(Exception):  # tracing runs the user's code on proxies, which can fail in any way
            return self._adopt(GraphCut(self.network, layer))
        return False

    def _adopt(self, cut: GraphCut | HookCut) -> bool:
        self._cut = cut
        maps, carried = self.features(self.preprocess.probe)
        per_image = all(isinstance(item, Tensor) and len(item) == len(maps) for item in carried)
        return per_image and self._agree(self.head(maps, carried), self.probe_logits)

    def _pools_then_is_affine(self, maps: Tensor, other: Tensor) -> bool:
        """Whether the head is an average over positions and then one affine map, as a ResNet's is."""
        first, second = (tensor.mean((2, 3), keepdim=True) for tensor in (maps, other))
        with suppress(RuntimeError, ValueError):
            same = self._agree(self.head(second), self.head(other))
            return same and self._agree(self.head(3 * second - 4 * first), _affine(self, first, second))
        return False

    def _agree(self, actual: Tensor, expected: Tensor) -> bool:
        tolerance = 1e-2 if self.device.type == "cuda" else 1e-4  # cuDNN rounds to TF32
        limit = tolerance * expected.abs().max()
        return actual.shape == expected.shape and bool((actual - expected).abs().max() <= limit)


def _affine(model: SplitModel, first: Tensor, second: Tensor) -> Tensor:
    """What an affine head would give for 3·second − 4·first, a point that any ReLU would bend."""
    return 3 * model.head(second) - 4 * model.head(first) + 2 * model.head(torch.zeros_like(first))


def choose_device(device: str | torch.device | None) -> torch.device:
    """The device that was asked for, once it has been tried; by default CUDA when present."""
    try:
        chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=chosen)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"Device {device!r} cannot be used ({first_line(error)}): try device='cpu'.") from error
    return chosen


def _frozen_copy(network: nn.Module) -> nn.Module:
    return independent_copy(network).float().eval().requires_grad_(False)


def _as_logits(output: object) -> Tensor:
    logits = main_tensor(output)
    if not isinstance(logits, Tensor) or logits.shape[2:].numel() != 1:
        raise ValueError("The model must give logits, images x classes, or an object with .logits: add its classifier.")
    return logits.reshape(len(logits), -1) if logits.ndim else logits.reshape(1, 1)
