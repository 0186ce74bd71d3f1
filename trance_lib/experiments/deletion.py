"""A test that Fidelity does not stand in for: do contributions predict what blurring a concept does?"""

import pandas as pd

from ..methods import Method
from ..metrics.deletion import deletion_scores, tile_scores
from ..metrics.evaluation import measure
from .concepts import both_fidelities
from .fitting import IMAGE_LIMITS, METHODS_AND_VARIANTS, VARIANTS, fit, limit_images
from .registry import experiment
from .trial import HeldOutTrial, Record


@experiment("deletion", varied="method", values=METHODS_AND_VARIANTS, extra=IMAGE_LIMITS)
def deletion(
    trial: HeldOutTrial, method: str | Method, n_concepts: int = 32, images: int = 20, seed: int = 0, **caps: int
) -> list[Record]:
    """The mean of `deletion_scores` over the first held-out images."""
    explainer = fit(trial, limit_images(VARIANTS.get(str(method), method), **caps), n_concepts, seed)
    scores = pd.DataFrame([deletion_scores(explainer, trial.held[i]) for i in range(min(images, len(trial.held)))])
    measured = measure(explainer.bottleneck, trial.held)
    record = {"method": explainer.method.name, "images": len(scores)} | both_fidelities(trial, measured)
    return [record | scores.mean().to_dict() | {"deletion_error": float(scores["deletion"].sem())} | measured.scores]


@experiment("tiles", varied="method", values=METHODS_AND_VARIANTS, extra=IMAGE_LIMITS)
def tiles(
    trial: HeldOutTrial, method: str | Method, n_concepts: int = 32, images: int = 20, seed: int = 0, **caps: int
) -> list[Record]:
    """The mean of `tile_scores` over the first held-out images, with its standard error."""
    explainer = fit(trial, limit_images(VARIANTS.get(str(method), method), **caps), n_concepts, seed)
    scores = pd.DataFrame([tile_scores(explainer, trial.held[i]) for i in range(min(images, len(trial.held)))])
    errors = scores.sem().add_suffix("_error")
    return [{"method": explainer.method.name, "images": len(scores)} | scores.mean().to_dict() | errors.to_dict()]
