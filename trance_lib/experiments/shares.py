"""Behind a head that is not linear: are the contributions the concepts' fair shares of the logit?"""

import numpy as np
import torch

from ..concepts import Bottleneck
from ..methods import Method
from ..models import Activations
from .concepts import NAMES, held_out_record
from .fitting import CONTROLS, fit, limit_images
from .registry import experiment
from .trial import HeldOutTrial, Record, timed


@torch.no_grad()
def shapley_values(bottleneck: Bottleneck, image: Activations, pairs: int = 4, seed: int = 0) -> np.ndarray:
    """What each concept adds as it joins the others, in the mean over random orders and their reverses."""
    codes, generator = bottleneck.encode(image), np.random.default_rng(seed)
    count = codes.shape[2]
    values = np.zeros(count)
    for drawn in (generator.permutation(count) for _ in range(pairs)):
        for order in drawn, drawn[::-1]:
            present = torch.from_numpy(order.argsort() < np.arange(count + 1)[:, None]).to(codes)
            scores = bottleneck.score(bottleneck.logits(image, present[:, None] * codes))
            values[order] += scores.diff().cpu().numpy() / (2 * pairs)
    return values


@experiment("shares", varied="method", values=NAMES, faith_by=("method",))
def shares(
    trial: HeldOutTrial, method: str | Method, n_concepts: int = 10, images: int = 5, seed: int = 0
) -> list[Record]:
    """Faith on all the held-out images. On the first few, unless the method is a control:

    shapley         the correlation of the contributions with Shapley values: its mean, and its least
    size, gap       the contributions' absolute sum, and what the path integral missed, over the absolute logit
    forward_passes  what one explanation costs, its own forward pass included
    """
    explainer = fit(trial, limit_images(CONTROLS.get(str(method), method)), n_concepts, seed)
    record = {"method": explainer.method.name, "seed": seed} | held_out_record(trial, explainer.bottleneck)
    if method in CONTROLS:
        return [record]
    correlations, results, seconds = [], [], []
    for image in (trial.held[i] for i in range(min(images, len(trial.held)))):
        inputs, cost = image.inputs(), dict[str, float]()
        with timed(cost, "forward"):
            trial.model.logits(inputs)
        with timed(cost, "explain"):
            results.append(explainer.explain(inputs))
        seconds.append(cost["explain"] / cost["forward"])
        correlations.append(np.corrcoef(results[-1].contributions, shapley_values(explainer.bottleneck, image))[0, 1])
    logits = sum(abs(result.logit) for result in results)
    record |= {"shapley": float(np.mean(correlations)), "shapley_least": float(np.min(correlations))}
    record["size"] = float(sum(np.abs(result.contributions).sum() for result in results) / logits)
    record["gap"] = sum(abs(result.gap) for result in results) / logits
    return [record | {"forward_passes": float(np.median(seconds))}]
