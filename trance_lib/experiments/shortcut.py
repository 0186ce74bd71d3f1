"""A test that Fidelity does not stand in for: does a method find a planted shortcut?"""

import numpy as np

from ..auditing.marks import CLASS_NAMES, Mark, on_the_mark
from ..methods import Method
from ..models.new_head import rerun_head, train_head
from .fitting import IMAGE_LIMITS, METHODS_AND_VARIANTS, VARIANTS, fit, limit_images
from .registry import experiment
from .trial import HeldOutTrial, Record


def shortcut_trials(trial: HeldOutTrial, size: int, seed: int = 0) -> dict[str, HeldOutTrial]:
    """Two heads on one backbone, each to be explained on the same photographs, plain and marked.

    "reliant" is trained to tell marked from plain. "innocent" never sees a mark: it tells the images that the
    network scores above its median for the trial's target from the rest.
    """
    if (key := ("shortcut", size, seed)) not in trial.fitted:
        marked, held = Mark(size, 2 * seed).stamp(trial.fit), Mark(size, 2 * seed + 1).stamp(trial.held)
        n, logits = len(marked), trial.fit.logits[:, trial.target]
        both = marked + trial.fit
        heads = {
            "reliant": train_head(trial.model, both, [1] * n + [0] * n, CLASS_NAMES),
            "innocent": train_head(trial.model, trial.fit, (logits > logits.median()).int().tolist(), ("low", "high")),
        }
        mixed = both[np.arange(n) + n * (np.arange(n) % 2)]  # every other photograph marked
        trial.fitted[key] = {
            name: HeldOutTrial(head, rerun_head(head, mixed), rerun_head(head, held), 1) for name, head in heads.items()
        }
        for own in trial.fitted[key].values():
            own.background = rerun_head(own.model, trial.background)
    return trial.fitted[key]


@experiment("shortcut", varied="method", values=METHODS_AND_VARIANTS, extra=IMAGE_LIMITS)
def shortcut(
    trial: HeldOutTrial, method: str | Method, n_concepts: int = 10, size: int = 48, seed: int = 0, **caps: int
) -> list[Record]:
    """For each head: how much the mark moves its held-out probability, and whether the top concept is on the mark."""
    records = []
    for head, own in shortcut_trials(trial, size, seed).items():
        explainer = fit(own, limit_images(VARIANTS.get(str(method), method), **caps), n_concepts, seed)
        marked, plain = (
            logits.softmax(1)[:, 1] for logits in (own.held.logits, rerun_head(own.model, trial.held).logits)
        )
        found = on_the_mark(explainer, own.held, Mark(size, 2 * seed + 1), int(explainer.importance.argmax()))
        records.append(
            {"method": explainer.method.name, "size": size, "head": head, "dependence": float((marked - plain).mean())}
            | found
        )
    return records
