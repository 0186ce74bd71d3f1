"""The attribution rows of Tables II and III."""

import torch

from .._utils.memory import release_memory
from ..attribution import METHODS, RANDOM_MAP, Budget, cams, heat_map
from .concepts import mean_logits, plot_faith
from .registry import experiment
from .trial import HeldOutTrial, Record, timed


@experiment(
    "attribution",
    varied="method",
    values=(*METHODS, RANDOM_MAP),
    extra=("samples", "superpixels", "steps"),
    faith_by=("method",),
    plot=plot_faith,
)
def masked_logits(trial: HeldOutTrial, method: str, images: int = 20, **budget: int) -> list[Record]:
    """The target logit of each held-out image multiplied by its map, beside that of the whole image."""
    held, model = trial.held[:images], trial.model
    inputs = held.inputs()
    record: Record = {"method": method, "seed": 0, "reference": held.logits[:, trial.target].tolist()}
    record["mean_logit"] = mean_logits(held)
    with timed(record, "explain_seconds"):
        maps = [
            heat_map(method, model, image, trial.target, Budget(**budget), i, held[i]) for i, image in enumerate(inputs)
        ]
    masked = inputs * torch.stack(maps)[:, None]
    record["predicted"] = torch.cat([model.logits(batch) for batch in masked.split(4)])[:, trial.target].tolist()
    release_memory()
    record["explain_seconds"] /= len(held)
    if method in cams.METHODS and method != "FullGrad":  # these began at the activations, which a user pays for too
        with timed(record, "forward_seconds"):
            model.features(inputs[:1])
        record["explain_seconds"] += record.pop("forward_seconds")
    return [record]
