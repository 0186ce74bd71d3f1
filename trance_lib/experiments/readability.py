"""Can the concepts be read? The intruder test, beside what reading well costs in Fidelity."""

from collections.abc import Sequence

import numpy as np

from ..methods import Method
from ..metrics.evaluation import measure
from ..metrics.intruder import intruder_scores
from ..metrics.relations import map_correlations
from .concepts import both_fidelities
from .fitting import IMAGE_LIMITS, METHODS_AND_VARIANTS, VARIANTS, fit, limit_images
from .registry import experiment
from .trial import HeldOutTrial, Record


@experiment("intruder", varied="method", values=METHODS_AND_VARIANTS, extra=IMAGE_LIMITS)
def intruder(
    trial: HeldOutTrial, method: str | Method, n_concepts: int = 32, seeds: Sequence[int] = (0,), **caps: int
) -> list[Record]:
    """A record for each seed. `nearest` is a concept's highest correlation with another's map, in the mean."""
    records = []
    for seed in seeds:
        explainer = fit(trial, limit_images(VARIANTS.get(str(method), method), **caps), n_concepts, seed)
        measured = measure(explainer.bottleneck, trial.held)
        with_others = map_correlations(explainer, trial.held) - 2 * np.eye(n_concepts)
        record = {"method": explainer.method.name, "n_concepts": n_concepts, "seed": seed}
        record |= intruder_scores(explainer, trial.held) | both_fidelities(trial, measured)
        records.append(record | {"nearest": float(with_others.max(1).mean())})
    return records
