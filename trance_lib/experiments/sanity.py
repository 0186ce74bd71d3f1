"""TraNCE's Figs. 9 to 11, and the test of Adebayo et al. (2018): an explanation must change when the weights do."""

import copy

import numpy as np
import torch

from ..concepts.bottleneck import Bottleneck
from ..explainer import Explainer
from ..methods import METHODS
from ..metrics.deletion import rank_agreement
from ..metrics.evaluation import measure
from ..metrics.relations import stability
from ..models import SplitModel
from ..models.activations import Activations, extract
from ..reducers import ConstantMean
from .concepts import both_fidelities, held_out_record
from .distortions import LEVELS, distortion
from .fitting import fit
from .published import with_uncentred_faith
from .registry import Figures, ModelResults, experiment
from .trial import TRIAL_LIMITS, HeldOutTrial, Record

_DISTORTIONS = (("none", 0), *((kind, level) for kind, levels in LEVELS.items() for level in levels))


def distorted(trial: HeldOutTrial, kind: str, level: float, seed: int = 0) -> HeldOutTrial:
    """Both the images to fit on and the held-out ones are distorted, as in the paper."""
    fit_images = extract(trial.model, trial.fit, distortion(kind, level, 2 * seed))
    held_images = extract(trial.model, trial.held, distortion(kind, level, 2 * seed + 1))
    return HeldOutTrial(trial.model, fit_images, held_images, trial.target, trial.labelled)


def distortion_record(clean: HeldOutTrial, changed: HeldOutTrial, n_concepts: int = 32, seed: int = 0) -> Record:
    """TraNCE on the changed images, and the similarity of its concepts to those of the clean images."""
    before = fit(clean, METHODS["trance"], n_concepts, seed)
    after = fit(changed, METHODS["trance"], n_concepts, seed)
    labels = clean.target if clean.labelled else clean.held.logits.argmax(1)
    top_concept = after.concepts().iloc[0]
    return held_out_record(changed, after.bottleneck) | {
        "seed": seed,
        "accuracy": float((changed.held.logits.argmax(1) == labels).cpu().double().mean()),
        "similarity": float(top_concept["similarity"]),
        "weight": float(top_concept["weight"]),
        "likeness_to_clean": stability([before.concept_vectors, after.concept_vectors]),
    }


def _plot(results: ModelResults) -> Figures:
    from ..views import studies

    table = results.tables["distortions"]
    if (table["kind"] == "none").all():
        return {}
    return {"fig09_11_distortions": studies.distortions(with_uncentred_faith(table), results.model)}


@experiment(
    "distortions", varied="distortion", values=_DISTORTIONS, extra=TRIAL_LIMITS, faith_by=("kind", "level"), plot=_plot
)
def distortion_scores(
    trial: HeldOutTrial, distortion: tuple[str, float], n_concepts: int = 32, seed: int = 0, **caps: int
) -> list[Record]:
    """One distortion, given as its kind and level."""
    kind, level = distortion
    trial = trial.limited(**caps)
    changed = trial if kind == "none" else distorted(trial, kind, level, seed)
    constant_mean = Bottleneck(ConstantMean().fit(changed.fit.rows), trial.target)
    control = measure(constant_mean, changed.held)
    record = {"kind": kind, "level": level, "fidelity_constant": both_fidelities(changed, control)["fidelity"]}
    return [record | distortion_record(trial, changed, n_concepts, seed)]


def weighted_parts(model: SplitModel) -> list[str]:
    """The network's top-level parts that have weights, from the output down."""
    return [name for name, part in model.network.named_children() if list(part.parameters())][::-1]


def randomised(model: SplitModel, parts: list[str], seed: int = 0) -> SplitModel:
    """A copy with the weights of these parts shuffled within each tensor, which keeps their scale."""
    network = copy.deepcopy(model.network)
    generator = torch.Generator().manual_seed(seed)
    for part in parts:
        for weights in network.get_submodule(part).parameters():
            order = torch.randperm(weights.numel(), generator=generator)
            weights.copy_(weights.flatten()[order].view(weights.shape))
    return model.with_network(network)


def weighted_maps(explainer: Explainer, activations: Activations) -> np.ndarray:
    """images x positions: every concept's map times its weight, summed."""
    codes = explainer.bottleneck.encode(extract(explainer.model, activations))
    return codes.cpu().numpy() @ explainer.statistics["weight"]


def map_agreement(maps: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Spearman's correlation for each image; 0 where a map is flat."""
    return np.array(list(map(rank_agreement, maps, others)))
