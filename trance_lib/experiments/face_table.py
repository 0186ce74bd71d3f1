"""The table of FACE's slides, with controls. Every row is ranked by Sobol indices, as there."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from .._utils.messages import unknown
from ..importance import sobol
from ..methods import METHODS, Method
from ..metrics.ranking import ranking_scores
from ..reducers import FACE, RandomVectors
from .concepts import held_out_record, split_half_stability
from .fitting import correctly_classified, fit, limit_images
from .registry import Figures, ModelResults, experiment
from .trial import HeldOutTrial, Record

ROWS = ("ICE", "CRAFT", "FACE", "FACE without KL", "FACE untrained", "mean plus noise")


def recipe(row: str, patch_images: int | None = None, patches_per_image: int | None = None) -> Method:
    """The method behind one of `ROWS`."""
    face, craft = (limit_images(name, None, patch_images, patches_per_image) for name in ("face", "craft"))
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

    datasets = results.tables["face"].groupby("dataset")
    return {f"face_{name.lower()}": studies.over_classes(own, scores.RANKING, results.model) for name, own in datasets}


@experiment("face", varied="method", values=ROWS, faith_by=("method",), plot=_plot)
def face_scores(
    trial: HeldOutTrial,
    method: str,
    n_concepts: int = 25,
    seeds: Sequence[int] = (0,),
    patch_images: int | None = None,
    patches_per_image: int | None = None,
) -> list[Record]:
    """A record for each seed, of one row of the table."""
    chosen, trial = recipe(method, patch_images, patches_per_image), _on_correct_images(trial)
    records = [{"method": method} | _scores(trial, chosen, n_concepts, seed) for seed in seeds]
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
) -> list[Record]:
    """Every λ gets the same number of steps: the authors' stopping rule would end the small ones at once."""
    reducer = partial(FACE, kl_weight=kl_weight, max_steps=steps, tolerance=0)
    method = replace(recipe("FACE", patch_images, patches_per_image), name=f"FACE {kl_weight} {steps}", reducer=reducer)
    return [{"kl_weight": kl_weight} | _scores(trial, method, n_concepts, seed)]


def _on_correct_images(trial: HeldOutTrial) -> HeldOutTrial:
    """FACE is fitted on the images that the model gets right, and so are its rivals, as in its authors' comparison."""
    if trial.labelled and "correct" not in trial.fitted:
        correct = correctly_classified(trial, trial.fit)
        trial.fitted["correct"] = HeldOutTrial(trial.model, correct, trial.held, trial.target, labelled=True)
    return trial.fitted.get("correct", trial)


def _scores(trial: HeldOutTrial, method: Method, n_concepts: int, seed: int) -> Record:
    explainer = fit(trial, method, n_concepts, seed)
    record = {"seed": seed, "steps": len(getattr(explainer.reducer, "losses", []))}
    ranking = ranking_scores(explainer, correctly_classified(trial, trial.held))
    return record | ranking | held_out_record(trial, explainer.bottleneck)
