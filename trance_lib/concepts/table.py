"""Every image's concepts as a table."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from ..models import SplitModel
from ..models.activations import Activations
from .bottleneck import encode
from .record import Concepts

if TYPE_CHECKING:
    import pandas as pd


def score_table(model: SplitModel, concepts: Concepts, batches: Iterable[Activations]) -> "pd.DataFrame":
    """A row an image: its path, label, prediction and that prediction's probability, then each map's mean."""
    import pandas as pd

    about, means = [], []
    for batch in batches:
        means.append(encode(concepts.reducer, batch).mean(1).cpu().numpy())
        probabilities, predictions = model.probabilities(batch.logits).max(1)
        for photo, probability, prediction in zip(batch.photos, probabilities.tolist(), predictions.tolist()):
            path = None if photo.path is None else str(photo.path.absolute())
            about.append((path, model.classes.name_of(photo.label), model.classes.outcomes[prediction], probability))
    columns = ["path", "label", "predicted", "probability"]
    strengths = pd.DataFrame(np.concatenate(means), columns=_column_names(concepts, taken=columns))
    return pd.concat([pd.DataFrame(about, columns=columns), strengths], axis=1)


def _column_names(concepts: Concepts, taken: list[str]) -> list[str]:
    """A concept's name stands for its number, with the number added where the name alone would be ambiguous."""
    numbered = [f"concept_{gallery.concept}" for gallery in concepts.galleries]
    uses = Counter([*taken, *numbered, *(gallery.name for gallery in concepts.galleries)])
    return [
        number if gallery.name in ("", number) else gallery.name if uses[gallery.name] == 1 else gallery.label
        for number, gallery in zip(numbered, concepts.galleries)
    ]
