"""What a report says of one folder of images."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ..explainer import Explainer
from ..explanation import Explanation
from ..images import ImageSet, image_files, load_images
from ..metrics import faith
from ..metrics.evaluation import measure, null_controls, scorecard
from ..models import SplitModel
from ..models.activations import Activations, extract
from ..reducers import FitWarning

MOST_IMAGES = 400  # of one folder; a seeded sample of a larger one
LEAST_TO_FIT = 9
EXAMPLES = 3

Example = tuple[str, Explanation]


@dataclass(frozen=True)
class Section:
    """One class on the page."""

    title: str
    explainer: Explainer
    why_this_target: str
    n_images: int
    n_fit: int
    n_held: int
    scores: pd.DataFrame | None
    typical: list[Example]
    worst: list[Example]
    notes: list[str]


def class_groups(folder: Path) -> dict[str, ImageSet]:
    """A group for each subfolder with images, if there are several; otherwise one group of everything."""
    folder = folder.expanduser().absolute()
    everything, title = load_images(folder), folder.resolve().name
    subfolders = (
        sorted(path for path in folder.iterdir() if path.is_dir() and path.name[0] != ".") if folder.is_dir() else []
    )
    groups = {path.name: files for path in subfolders if (files := sorted(image_files(path)))}
    if len(groups) < 2:
        return {title: everything}
    loose = [path for path in everything.paths if path and path.parent == folder]
    return {name: ImageSet(files) for name, files in (groups | {f"{title} (in no subfolder)": loose}).items() if files}


def held_out_count(n_images: int) -> int:
    """A quarter; but Coherence's twenty where the rest is still enough to fit on."""
    if n_images >= faith.MIN_IMAGES + 2 * LEAST_TO_FIT:
        return max(faith.MIN_IMAGES, n_images // 4)
    return n_images // 4 if n_images - n_images // 4 >= LEAST_TO_FIT else 0


def explain_group(
    model: SplitModel,
    title: str,
    images: ImageSet,
    target: tuple[int, str] | None,
    method: str,
    n_concepts: int | str | None,
    seed: int,
) -> Section:
    """`target` is a class with the reason for it; None takes the one predicted most often."""
    activations = extract(model, images[np.random.default_rng(seed).permutation(len(images))[:MOST_IMAGES]])
    n_held = held_out_count(len(activations))
    held, fit = activations[:n_held], activations[n_held:]
    if target is None:
        votes = np.bincount(activations.logits.argmax(1).cpu().numpy())
        target = (
            int(votes.argmax()),
            f"the class that the model predicts most often, for {votes.max()} of {len(activations)} images",
        )
    explainer = Explainer(model, method, n_concepts, seed)
    if n_concepts is None:  # a default that a narrow layer cannot hold is no fault of the user's
        explainer.n_concepts = min(explainer.n_concepts, model.map_shape[0])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FitWarning)
        explainer.fit(fit, target[0])
        shown = held if n_held else fit
        reference, predicted, _ = measure(explainer.bottleneck, shown)
        typical, worst = (
            [(shown.photos[i].name, explainer.explain(shown[i])) for i in np.argsort(-key)[:EXAMPLES]]
            for key in (reference, np.abs(reference - predicted))
        )
    notes = list(dict.fromkeys(str(warning.message) for warning in caught if warning.category is FitWarning))
    scores = _scores(explainer, held) if n_held else None
    return Section(title, explainer, target[1], len(images), len(fit), n_held, scores, typical, worst, notes)


def _scores(explainer: Explainer, held: Activations) -> pd.DataFrame:
    if len(held) >= faith.MIN_IMAGES:
        return scorecard({explainer.method.name: explainer}, held)
    rows = {}
    for name, bottleneck in ({explainer.method.name: explainer.bottleneck} | null_controls(explainer)).items():
        reference, predicted, others = measure(bottleneck, held)
        rows[name] = {"fidelity": float(faith.fidelity(reference, predicted)), **others}
    return pd.DataFrame(rows).T
