"""Training a network on edited images, from its own weights or from those that it began with."""

import copy
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...models import SplitModel
from ...models.checkpoints import read_checkpoint
from ...models.hugging_face import as_in_memory
from ...models.probabilities import log_probabilities
from ...models.training import train_on_batches
from ...models.weights import network_state
from ...utils.progress import progress
from ..data.labelled import stratified_order
from ..intervene.evaluation import Classifier
from ..result import AuditResult
from ..suspects import Suspect
from .augmentation import Augmentation
from .refitting import Head, class_balancing_weights, fit_probe
from .training_inputs import TrainingInputs

# These are usual values for fine-tuning, or bound the time, unless a comment says otherwise.
EPOCHS = 4
BATCH_SIZE = 16
MAX_GRADIENT_NORM = 1.0
PATIENCE = 2  # epochs without a better validation loss
LEARNING_RATE = 1e-4
LEARNING_RATE_FOR_TOKENS = 3e-5
CONSISTENCY_WEIGHT = 5.0  # the best of 0, 5 and 20 on the demo
VALIDATION_SHARE = 0.15
MAX_VALIDATION_IMAGES = 500
PENALTIES = (1.0, 30.0, 1000.0)  # on a new last layer; the validation images choose
MAX_PROBED_IMAGES = 5000
MIN_SHARED_WEIGHTS = 0.8  # the share of the network's numbers that a start must have; a judgement

Start = nn.Module | SplitModel | Mapping[str, Any] | str | os.PathLike[str]


def started_from(result: AuditResult, start: Start | None) -> nn.Module:
    """A copy of the audited network with the weights of `start`, whose last layer may have other classes."""
    scan = result.scan
    network = copy.deepcopy(result.model.network)
    if start is None:
        return network
    start = start.network if isinstance(start, SplitModel) else start
    if not isinstance(start, nn.Module | Mapping | str | os.PathLike):
        raise ValueError(f"start is a module, a state dict or a file of weights, not {type(start).__name__}.")
    own = network.state_dict()
    last = f"{scan.last_layer}."
    given = start.state_dict() if isinstance(start, nn.Module) else read_checkpoint(start)
    state = as_in_memory(network, network_state(given, network, "start", False, []))
    state = {name: value for name, value in state.items() if name in own and value.shape == own[name].shape}
    body = {name: value.numel() for name, value in own.items() if not name.startswith(last)}
    if sum(body[name] for name in body if name in state) < MIN_SHARED_WEIGHTS * sum(body.values()):
        raise ValueError(f"start does not fit {result.model.architecture}: give weights of the same architecture.")
    if len(scan.classes) < len(scan.data.class_names) and f"{last}weight" not in state:
        raise ValueError("start has other classes, and some of the model's have no images to learn from: add those.")
    own.update(state)
    network.load_state_dict(own)
    return network


class Tuning:
    """Fits a new last layer, and then trains the whole network. It keeps the state with the best validation loss.

    The validation images are searched ones, so the held-out images stay new to the verdict. The `suspects` are
    those of the `augmentation`. `weights` has one for each image, which is multiplied by the weight of its class.
    """

    def __init__(
        self, result: AuditResult, augmentation: Augmentation, suspects: list[Suspect], weights: np.ndarray
    ) -> None:
        scan = result.scan
        labels = scan.labels
        self._scan = scan
        self._reader = result.reader
        self._inputs = TrainingInputs.of(result, augmentation, suspects, np.flatnonzero(scan.searched))
        self._image_weights = weights
        self._seed = result.settings.seed
        self._labels = labels
        fitting = np.random.default_rng(self._seed).permutation(np.flatnonzero(scan.searched))
        usual = fitting[weights[fitting] <= 2]  # the rare images that break a pattern are too few to spare
        share = min(VALIDATION_SHARE, MAX_VALIDATION_IMAGES / len(usual))
        by_class = [usual[labels[usual] == label] for label in scan.classes]
        self._validation = np.concatenate([own[: math.ceil(share * len(own))] for own in by_class])
        self._training = fitting[~np.isin(fitting, self._validation)]

    def run(self, network: nn.Module, epochs: int | None, rate: float | None, keep_head: bool = False) -> nn.Module:
        """A tuned copy. With `keep_head`, training begins from the network's own last layer."""
        model = self._reader.model.with_network(network)
        if self._scan.last_layer is not None and not keep_head:
            self._fit_last_layer(model, self._scan.last_layer)
        if epochs != 0:
            default_rate = LEARNING_RATE_FOR_TOKENS if model.has_tokens else LEARNING_RATE
            self._train(model, epochs or EPOCHS, rate or default_rate)
        return model.network

    def _features(self, classifier: Classifier, images: np.ndarray) -> np.ndarray:
        batches = classifier.model.loader.split(images)
        loaded = progress(self._inputs.batches(batches, 0, with_twins=False), "A new last layer", len(batches))
        return classifier.predict(versions[0] for batch in loaded for versions in batch).features

    def _weights(self, images: np.ndarray) -> np.ndarray:
        return class_balancing_weights(self._labels[images]) * self._image_weights[images] * len(images)

    def _loss(self, probabilities: np.ndarray) -> float:
        own = probabilities[np.arange(len(probabilities)), self._labels[self._validation]]
        return float(-self._weights(self._validation) @ np.log(own + 1e-4))

    def _fit_last_layer(self, model: SplitModel, name: str) -> None:
        """Training through a random last layer would distort the features (Kumar et al., 2022)."""
        from scipy.special import softmax

        images = self._training[stratified_order(self._labels[self._training], self._seed)][:MAX_PROBED_IMAGES]
        classifier = Classifier(model, name)
        features = self._features(classifier, images)
        validation = self._features(classifier, self._validation)
        layer: Any = model.network.get_submodule(name)
        start = Head.of(layer)
        labels = self._labels[images]
        weights = self._weights(images)
        has_bias = layer.bias is not None
        heads = [fit_probe(start, features, labels, weights, penalty, has_bias) for penalty in PENALTIES]
        best = min(heads, key=lambda head: self._loss(softmax(head.logits(validation), 1)))
        best.copy_into(layer)

    @torch.enable_grad()
    def _train(self, model: SplitModel, epochs: int, rate: float) -> None:
        """In evaluation mode: batches this small would only spoil a batch norm's statistics."""
        network = model.network
        parameters = [each.requires_grad_() for each in network.parameters() if each.is_floating_point()]
        optimiser = torch.optim.AdamW(parameters, rate, fused=True)
        steps = math.ceil(len(self._training) / BATCH_SIZE)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / steps, 1) * (1 - step / (epochs * steps))
        )
        weights = np.zeros(len(self._labels), np.float32)
        for images in self._training, self._validation:
            weights[images] = self._weights(images)
        generator = np.random.default_rng(self._seed)
        validation = generator.permutation(self._validation)
        validation_batches = np.array_split(validation, math.ceil(len(validation) / BATCH_SIZE))

        def loaded(batches: list[np.ndarray], epoch: int) -> Iterator[tuple[Tensor, np.ndarray]]:
            return zip(self._inputs.batches(batches, epoch, bool(self._inputs.twin_edits)), batches)

        def batch_loss(batch: tuple[Tensor, np.ndarray]) -> Tensor:
            inputs, images = batch
            return self._paired_loss(model, inputs, self._labels[images], weights[images])

        @torch.no_grad()
        def validation_loss() -> float:
            return float(sum(map(batch_loss, loaded(validation_batches, 0))))

        best_loss = validation_loss()
        best_epoch = 0
        best_state = copy.deepcopy(network.state_dict())
        for epoch in range(1, epochs + 1):
            batches = np.array_split(generator.permutation(self._training), steps)
            train_on_batches(
                optimiser,
                loaded(batches, epoch),
                batch_loss,
                f"Epoch {epoch}",
                schedule,
                MAX_GRADIENT_NORM,
                n_batches=steps,
            )
            if (loss := validation_loss()) < best_loss:
                best_loss = loss
                best_epoch = epoch
                best_state = copy.deepcopy(network.state_dict())
            elif epoch - best_epoch >= PATIENCE:
                break
        network.load_state_dict(best_state)

    def _paired_loss(self, model: SplitModel, inputs: Tensor, labels: np.ndarray, weights: np.ndarray) -> Tensor:
        """Cross-entropy, plus the distance between twins (Heinze-Deml and Meinshausen's conditional variance penalty).

        Without that penalty, a network learns that a pasted mark stands for the classes that it was pasted into.
        """
        has_twins = inputs.shape[1] == 2
        last_layer = self._scan.last_layer
        outputs: list[Tensor] = []
        with ExitStack() as stack:
            if last_layer is not None:
                layer = model.network.get_submodule(last_layer)
                stack.enter_context(layer.register_forward_pre_hook(lambda _, given: outputs.append(given[0])))
            logs = log_probabilities(model.logits(inputs.to(model.device).transpose(0, 1).flatten(0, 1)))
        outputs.append(logs - logs.mean(1, keepdim=True))
        errors = F.nll_loss(logs[: len(labels)], torch.from_numpy(labels).to(model.device), reduction="none")
        loss = (errors * torch.from_numpy(weights).to(model.device)).mean()
        for output in outputs if has_twins else []:
            first, second = output.flatten(1).chunk(2)
            distance = (first - second).square().sum(1).mean()
            loss = loss + CONSISTENCY_WEIGHT * distance / output.flatten(1).var(0).sum().clamp(min=1e-12)
        return loss
