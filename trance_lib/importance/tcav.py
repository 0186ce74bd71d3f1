"""ACE's importance: TCAV (Kim et al., 2018), with its test against random concepts."""

import warnings

import numpy as np
import torch
from torch import Tensor

from .. import bundled
from ..images import load_images
from ..models.activations import Activations, extract, to_rows
from ..reducers import KMeans
from .inputs import ImportanceInputs

RANDOM_SETS = 20
SET_SIZE = 40
SIGNIFICANCE = 0.01


def tcav(evidence: ImportanceInputs) -> dict[str, Tensor]:
    """A concept's score is the share of images whose logit rises along the direction that parts the concept's
    segments from random images, averaged over the random sets. Its importance is 0 unless that is significant."""
    reducer = evidence.bottleneck.reducer
    if not (isinstance(reducer, KMeans) and reducer.examples):
        raise ValueError("TCAV needs each concept's examples, which the KMeans reducer keeps: fit with that.")
    model, others = evidence.activations.model, evidence.background
    if others is bundled.MONUMENTS:
        others = [model.preprocess.stand_in(picture) for picture in load_images(others)]
    background = extract(model, others).maps.mean((2, 3)).cpu().numpy()
    if len(background) < 10:
        raise ValueError(f"TCAV draws its random sets from background=, which has {len(background)} images: give 10.")
    gradients = torch.cat([_gradients(evidence, batch) for batch in evidence.activations.batches()]).cpu().numpy()
    concepts = [rows.cpu().numpy() for rows in reducer.examples]
    scores, p_values = tcav_scores(concepts, background, gradients, evidence.seed)
    results = {"importance": scores * (p_values < SIGNIFICANCE), "tcav": scores, "p_value": p_values}
    return {name: torch.from_numpy(values) for name, values in results.items()}


def tcav_scores(
    concepts: list[np.ndarray], background: np.ndarray, gradients: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each concept's score and p-value, from its examples, random rows and the images' gradients, each as rows."""
    from scipy.stats import ttest_ind

    def score(examples: np.ndarray, others: np.ndarray) -> float:
        return float((gradients @ _direction(examples, others, seed) > 0).mean()) if len(examples) else 0.5

    generator, size = np.random.default_rng(seed), min(SET_SIZE, len(background) // 2)
    shuffles = [generator.permutation(background) for _ in range(RANDOM_SETS)]
    chance = [score(shuffle[-size:], shuffle[:size]) for shuffle in shuffles]
    scores = np.array([[score(examples, shuffle[:size]) for shuffle in shuffles] for examples in concepts])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # under a linear head all twenty scores may be the same
        return scores.mean(1), np.nan_to_num(ttest_ind(scores, [chance], axis=1, equal_var=False).pvalue, nan=1)


@torch.enable_grad()
def _gradients(evidence: ImportanceInputs, batch: Activations) -> Tensor:
    maps = batch.maps.clone().requires_grad_()
    return torch.autograd.grad(evidence.bottleneck.score(batch.head(to_rows(maps))).sum(), maps)[0].sum((2, 3))


def _direction(examples: np.ndarray, others: np.ndarray, seed: int) -> np.ndarray:
    from sklearn.linear_model import SGDClassifier

    labels = np.arange(len(examples) + len(others)) < len(examples)
    classifier = SGDClassifier(alpha=0.01, class_weight="balanced", random_state=seed)
    return classifier.fit(np.vstack([examples, others]), labels).coef_[0]
