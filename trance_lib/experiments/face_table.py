"""The table of FACE's slides, with controls. As in the slides, concepts are ranked by their Sobol indices."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from ..concepts.samplers import Positions
from ..explainer import Explainer
from ..importance import sobol
from ..importance.sobol import halton_indices
from ..methods import METHODS, Method
from ..metrics.evaluation import measure
from ..metrics.ranking import ranking_scores, scores_with_errors
from ..models import Activations
from ..models.probabilities import top_class
from ..reducers import FACE, RandomVectors
from ..utils.messages import unknown
from .concepts import held_out_record, split_half_stability
from .fitting import correctly_classified, fit, limit_images
from .registry import Figures, ModelResults, experiment
from .trial import HeldOutTrial, Record

ROWS = ("ICE", "CRAFT", "FACE", "FACE without KL", "FACE untrained", "mean plus noise")


def recipe(row: str, patch_images: int | None = None, patches_per_image: int | None = None) -> Method:
    """The method behind one of `ROWS`."""
    face = limit_images("face", patch_images=patch_images, patches_per_image=patches_per_image)
    craft = limit_images("craft", patch_images=patch_images, patches_per_image=patches_per_image)
    recipes = {
        "ICE": replace(METHODS["ice-nmf"], importance=sobol),
        "CRAFT": craft,
        "FACE": face,
        "FACE without KL": replace(face, reducer=partial(FACE, kl_weight=0)),
        "FACE untrained": replace(face, reducer=partial(FACE, max_steps=0, tolerance=0)),
        "mean plus noise": Method(row, partial(RandomVectors, with_mean=True), 25, importance=sobol),
    }
    if row not in recipes:
        raise ValueError(unknown("row of FACE's table", row, ROWS))
    return replace(recipes[row], name=row)


def _plot(results: ModelResults) -> Figures:
    from ..views import scores, studies

    figures = {}
    for dataset, rows in results.tables["face"].groupby("dataset"):
        figures[f"face_{dataset.lower()}"] = studies.over_classes(rows, scores.RANKING, results.model)
    return figures


@experiment("face", varied="method", values=ROWS, faith_by=("method",), plot=_plot)
def face_scores(
    trial: HeldOutTrial,
    method: str,
    n_concepts: int = 25,
    seeds: Sequence[int] = (0,),
    patch_images: int | None = None,
    patches_per_image: int | None = None,
    as_authors: bool = False,
) -> list[Record]:
    """One row of the table, with a record for each seed.

    `as_authors` gives ICE every position, and records the scores of the authors' demo instead of the stability.
    """
    chosen = recipe(method, patch_images, patches_per_image)
    trial = _on_correct_images(trial)
    if as_authors and isinstance(chosen.sampler, Positions):
        chosen = replace(chosen, sampler=Positions(len(trial.fit.image_of_row)))
    records = [{"method": method} | _scores(trial, chosen, n_concepts, seed, as_authors) for seed in seeds]
    if not as_authors:
        records[0]["stability_halves"] = split_half_stability(trial, chosen, n_concepts, seeds[0])
    return records


@experiment("kl_sweep", varied="kl_weight", values=(0, 1e-5, 1e-2, 1), faith_by=("kl_weight",))
def kl_sweep(
    trial: HeldOutTrial,
    kl_weight: float,
    n_concepts: int = 25,
    steps: int = 300,
    seed: int = 0,
    patch_images: int | None = None,
    patches_per_image: int | None = None,
    as_authors: bool = False,
) -> list[Record]:
    """FACE at one weight λ of its KL term, trained for exactly `steps` steps.

    `as_authors` trains until the authors' stopping rule is met instead, and also records the scores of their demo.
    """
    if as_authors:
        reducer = partial(FACE, kl_weight=kl_weight)
        trial = _on_correct_images(trial)
    else:
        reducer = partial(FACE, kl_weight=kl_weight, max_steps=steps, tolerance=0)
    method = replace(recipe("FACE", patch_images, patches_per_image), name=f"FACE {kl_weight} {steps}", reducer=reducer)
    return [{"kl_weight": kl_weight} | _scores(trial, method, n_concepts, seed, as_authors)]


def _on_correct_images(trial: HeldOutTrial) -> HeldOutTrial:
    """FACE's authors fit it and its rivals on the correctly classified images."""
    if not trial.labelled:
        return trial
    if "correct" not in trial.fitted:
        correct = correctly_classified(trial, trial.fit)
        trial.fitted["correct"] = HeldOutTrial(trial.model, correct, trial.held, trial.target, labelled=True)
    return trial.fitted["correct"]


def _scores(trial: HeldOutTrial, method: Method, n_concepts: int, seed: int, as_authors: bool) -> Record:
    explainer = fit(trial, method, n_concepts, seed)
    held = correctly_classified(trial, trial.held)
    steps = len(explainer.reducer.losses) if isinstance(explainer.reducer, FACE) else 0
    record: Record = {"seed": seed, "steps": steps}
    record |= ranking_scores(explainer, held)
    record |= held_out_record(trial, explainer.bottleneck)
    if as_authors:
        record |= scores_with_errors(explainer, held, explainer.importance)
        record |= _as_in_the_demo(explainer, trial.fit)
        record |= {"fitted_on": len(trial.fit), "held_correct": len(held)}
    return record


def _as_in_the_demo(explainer: Explainer, images: Activations) -> Record:
    """Scores on the fitted images: `fitted_…` with our exact Sobol indices, `authors_…` with their estimate."""
    bottleneck = explainer.bottleneck
    if not bottleneck.is_linear(images):
        raise ValueError("`as_authors` needs a head that pools and is then linear. Cut the model at its last layer.")
    similarity = bottleneck.encode(images).mean(1).cpu()
    contributions = similarity * torch.from_numpy(explainer.statistics["weight"])
    estimated = halton_indices(contributions).mean(0).numpy()
    record = {"fitted_kl": measure(bottleneck, images).scores["kl"]}
    for prefix, importance in {"fitted": explainer.importance, "authors": estimated}.items():
        scores = scores_with_errors(explainer, images, importance)
        record |= {f"{prefix}_{name}": value for name, value in scores.items()}
    if isinstance(explainer.reducer, FACE):
        record["authors_recovered_accuracy"] = _accuracy_by_dot_products(explainer.reducer, images)
        del record["authors_recovered_accuracy_error"]
    return record


def _accuracy_by_dot_products(face: FACE, images: Activations) -> float:
    """For this one score, the demo does not solve for FACE's codes. It uses A Wᵀ, with W at its fitted length."""
    vectors = face.vectors * face.lengths[:, None]
    rebuilt = images.maps.mean((2, 3)) @ vectors.T @ vectors
    logits = images.model.head(rebuilt[:, :, None, None])
    return float((top_class(logits) == top_class(images.logits)).cpu().double().mean())
