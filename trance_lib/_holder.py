"""What a dictionary and an explainer have in common."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import torch

from ._utils.listeners import announce
from ._utils.torch_state import plain_torch
from .concepts.bottleneck import encode
from .concepts.fitting import Fit, fit_concepts
from .concepts.naming import Vocabulary, embedded_close_ups, name_galleries, read_vocabulary
from .concepts.prototypes import Gallery
from .concepts.record import Concepts
from .concepts.sample import ImageSample
from .concepts.selection import Concept, Selection, concept_number, concept_numbers
from .concepts.table import score_table
from .methods import Method, as_method
from .models import SplitModel
from .models.activations import Activations, Images, stream, to_maps
from .models.encoders import NAMER, load_namer
from .reducers import Reducer
from .reducers.base import checked_count

if TYPE_CHECKING:
    import pandas as pd

MAX_NAME_LENGTH = 200


class ConceptHolder:
    """What a dictionary and an explainer share: how the concepts are found, and once fitted, the concepts."""

    def __init__(
        self, model: SplitModel, method: str | Method | Reducer, n_concepts: int | str | None = None, seed: int = 0
    ) -> None:
        if not isinstance(model, SplitModel):
            raise ValueError("The model must be split first: pass what load_model returns.")
        self.model: SplitModel = model
        self.method: Method = as_method(method)
        self.seed: int = checked_seed(seed)
        self._chooses_count = n_concepts == "auto"
        if self._chooses_count and not self.method.n_concepts:
            raise ValueError("A reducer object has a count of its own: leave n_concepts out, or name a method.")
        # 0 stands for a reducer object's own count, which is known once it is fitted.
        self.n_concepts: int = self.method.n_concepts if n_concepts in (None, "auto") else checked_count(n_concepts)
        self._concepts: Concepts | None = None

    @property
    def fitted(self) -> Concepts:
        """All that the fit found, as one record. A new fit makes a new one."""
        if self._concepts is None:
            raise ValueError(f"The {type(self).__name__} has no concepts yet: call fit first.")
        return self._concepts

    @property
    def reducer(self) -> Reducer:
        """The fitted reducer: a copy, if an object was passed as the method."""
        return self.fitted.reducer

    @property
    def concept_vectors(self) -> np.ndarray:
        """concepts x channels; for a non-linear decoder, its mean Jacobian."""
        return self.fitted.vectors.copy()

    @property
    def galleries(self) -> list[Gallery]:
        """Each concept's name, prototypes and criticisms."""
        return self.fitted.galleries

    def name_concept(self, concept: Concept, name: str) -> None:
        """The name shows in every figure, stands for the number, and is saved. An empty one takes it back."""
        self.galleries[concept_number(concept, self.galleries)].name = checked_name(name)

    def suggest_names(
        self, vocabulary: Vocabulary | None = None, concepts: Selection | None = None, model: str | Path = NAMER
    ) -> pd.DataFrame:
        """Let a model such as SigLIP pick a phrase for each concept, or for some. Needs the `names` extra.

        Suggestions are model-labelled. They show, so marked, where a concept has no name of yours, and are withheld
        where its close-ups do not agree. `vocabulary` is a list of phrases, or a file with one on each line.
        """
        import pandas as pd

        phrases, galleries = read_vocabulary(vocabulary), self.galleries
        chosen = range(len(galleries)) if concepts is None else concept_numbers(concepts, galleries)
        # A phrase is judged against how well it fits other concepts, so a dozen are always looked at.
        others = [concept for concept in self.fitted.by_presence() if concept not in chosen][: max(12 - len(chosen), 0)]
        named, beside = ([galleries[concept] for concept in part] for part in (chosen, others))
        agreements = name_galleries(named, phrases, load_namer(str(model), self.model.device), beside)
        rows = {
            gallery.concept: {"name": gallery.name, "model_labelled": gallery.suggestion, "agreement": agreement}
            for gallery, agreement in zip(named, agreements)
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("concept")

    def search(self, phrase: str, model: str | Path = NAMER) -> pd.DataFrame:
        """The concepts, from the one whose close-ups look most like the phrase. Needs the `names` extra.

        `match` only ranks: some concept comes first even if none shows the thing.
        """
        import pandas as pd

        if not isinstance(phrase, str) or not phrase.strip():
            raise ValueError('Search for a few words, such as "a watermark".')
        galleries, namer = self.galleries, load_namer(str(model), self.model.device)
        # Some pictures match every phrase well, so the match with an average phrase is taken off.
        sought = namer.embed_phrases([phrase.strip()])[0] - namer.embed_phrases(read_vocabulary(None)).mean(0)
        matches = {
            concept: float((own @ sought).mean()) for concept, own in embedded_close_ups(galleries, namer).items()
        }
        table = pd.DataFrame({"name": {concept: galleries[concept].name for concept in matches}, "match": matches})
        return table.rename_axis("concept").sort_values("match", ascending=False, kind="stable")

    @plain_torch()
    def maps(self, images: Images) -> np.ndarray:
        """images x concepts x height x width: how much of each concept is where."""
        reducer = self.reducer
        parts = [to_maps(encode(reducer, batch), batch.maps.shape[2:]).cpu() for batch in stream(self.model, images)]
        return torch.cat(parts).numpy()

    @plain_torch()
    def scores(self, images: Images) -> pd.DataFrame:
        """A row an image: path, label, predicted, probability, and the mean of each concept's map."""
        return score_table(self.model, self.fitted, stream(self.model, images))

    def _fit(self, images: Images, target: int | None, versus: int | None) -> tuple[Fit, Activations]:
        """Changes nothing, so that a fit that fails leaves the last one whole."""
        sample = ImageSample.of(self.model, images, self.seed)
        count = None if self._chooses_count else self.n_concepts
        return fit_concepts(self.method, sample, count, self.seed, target, versus), sample.kept

    def _hold(self, concepts: Concepts) -> Self:
        self._concepts, self.n_concepts = concepts, len(concepts.vectors)
        announce(self)
        return self

    def _target_and_rival(self, target: str | int, versus: str | int | None) -> tuple[int, int | None]:
        index = self.model.classes.index(target)
        rival = None if versus is None else self.model.classes.index(versus)
        if rival == index:
            raise ValueError("target and versus are the same class: name another rival.")
        return index, rival


def checked_seed(seed: object) -> int:
    """A seed that every generator in use accepts."""
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**31:
        raise ValueError(f"The seed must be a whole number from 0 to {2**31 - 1}, not {seed!r}.")
    return int(seed)


def checked_name(name: object) -> str:
    """On one line."""
    if not isinstance(name, str) or len(name) > MAX_NAME_LENGTH:
        raise ValueError(f"A concept's name is text of at most {MAX_NAME_LENGTH} characters.")
    return " ".join(name.split())
