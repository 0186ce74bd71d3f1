"""Ranking fitted concepts for one class."""

import numpy as np
import torch

from ..concepts.bottleneck import Bottleneck, decodes_linearly
from ..concepts.record import Concepts
from ..concepts.sample import Summary
from ..models import SplitModel
from ..models.activations import Activations, Images
from ..models.photos import Photo
from .derivative import derivative
from .inputs import Importance, ImportanceInputs
from .sobol import sobol


def statistics(inputs: ImportanceInputs, importance: Importance, dead: np.ndarray) -> dict[str, np.ndarray]:
    """One number a concept under each of importance, weight, similarity and dead, and whatever the measure adds."""
    measured = importance(inputs) | {"weight": inputs.summary.weights, "similarity": inputs.summary.similarity.mean(0)}
    return {name: values.cpu().numpy() for name, values in measured.items()} | {"dead": dead}


def needs_activations(model: SplitModel, concepts: Concepts, importance: Importance) -> bool:
    """Behind a linear decoder and head, the maps' means are all that the derivative and Sobol indices depend on."""
    return not (model.head_is_linear and decodes_linearly(concepts.reducer) and importance in (derivative, sobol))


def remembered_inputs(
    model: SplitModel, concepts: Concepts, bottleneck: Bottleneck, importance: Importance, background: Images, seed: int
) -> ImportanceInputs:
    """From the images of the fit that are labelled as the target or its rival; from all if none is."""
    usage, needed = concepts.usage, needs_activations(model, concepts, importance)
    if usage is None or (needed and usage.reference is None):
        raise ValueError("These concepts were saved without what ranking them for a class needs: pass images= of it.")

    asked = [bottleneck.target] if bottleneck.versus is None else [bottleneck.target, bottleneck.versus]
    wanted = asked if np.isin(usage.classes, asked).any() else np.unique(usage.classes)
    chosen, remembered = np.isin(usage.classes, wanted), np.isin(usage.reference_classes, wanted)
    if not needed or usage.reference is None:
        activations = _blank_image(model)
    elif remembered.any():
        activations = usage.reference[remembered]
    else:
        raise ValueError("The dictionary has too many classes to remember images of this one: pass images= of it.")
    slopes = [bottleneck.gradients(batch, bottleneck.encode(batch)).sum((0, 1)) for batch in activations.batches()]
    summary = Summary(
        similarity=torch.from_numpy(usage.similarity[chosen]).to(model.device),
        weights=torch.stack(slopes).sum(0) / len(activations),
        peaks=torch.from_numpy(usage.peaks).to(model.device),
        mean_row=torch.from_numpy(concepts.mean_row).to(model.device),
        fingerprints=concepts.fingerprints[chosen],
        galleries=concepts.galleries,
        classes=usage.classes[chosen],
    )
    return ImportanceInputs(bottleneck, summary, activations, activations.rows, background, seed)


def _blank_image(model: SplitModel) -> Activations:
    maps = torch.zeros(1, *model.map_shape, device=model.device)
    return Activations(model, [Photo.absent()], maps, [], model.head(maps))
