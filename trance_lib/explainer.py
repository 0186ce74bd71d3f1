"""The two objects that most users need. Each leads to the other, and both reach ahead to scores and views."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Self

import numpy as np
import torch

from . import bundled, storage
from ._holder import ConceptHolder
from ._utils.torch_state import plain_torch
from .concepts.bottleneck import Bottleneck
from .concepts.sample import ImageSample
from .concepts.selection import Selection, concept_numbers
from .concepts.summary import summarise
from .explanation import Explanation, explain_image
from .importance import ImportanceInputs
from .importance.ranking import remembered_inputs, statistics
from .methods import Method
from .models import SplitModel
from .models.activations import Images, as_set, extract, stream
from .reducers import Reducer

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from .views.explorer import Explorer


class ConceptDictionary(ConceptHolder):
    """The concepts of one layer, for any mix of classes: to look at, score images with, and ask about any class.

    The arguments are those of `Explainer`.
    """

    def __init__(
        self,
        model: SplitModel,
        method: str | Method | Reducer = "sparse",
        n_concepts: int | str | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(model, method, n_concepts, seed)

    def __repr__(self) -> str:
        state = f"{self.n_concepts} concepts at {self.model.layer}" if self._concepts else "not fitted"
        return f"ConceptDictionary({self.method.name}, {state})"

    @plain_torch()
    def fit(self, images: Images, target: str | int | None = None) -> Self:
        """Find the concepts. Only the methods that are tied to a prediction need a `target`."""
        if target is None and getattr(self.method.reducer(self.n_concepts), "needs_target", False):
            raise ValueError(
                f"Method {self.method.name!r} is tied to the prediction of one class, so it needs a target: "
                "give fit a target=, or use method 'sparse'."
            )
        images = as_set(self.model, images)
        fit, _ = self._fit(images, None if target is None else self.model.classes.index(target), None)
        return self._hold(fit.concepts)

    @plain_torch()
    @torch.no_grad()
    def explainer(
        self,
        target: str | int,
        versus: str | int | None = None,
        images: Images | None = None,
        background: Images | None = None,
    ) -> Explainer:
        """An explainer of any class on these same concepts, with which it shares their names.

        Importance is measured on `images`: by default those of the fit that are labelled as the target or its rival,
        or all of them if none is.
        """
        concepts, importance = self.fitted, self.method.importance
        bottleneck = Bottleneck(concepts.reducer, *self._target_and_rival(target, versus))
        background = bundled.MONUMENTS if background is None else background
        if images is None:
            inputs = remembered_inputs(self.model, concepts, bottleneck, importance, background, self.seed)
        else:
            sample = ImageSample.of(self.model, images, self.seed)
            summary = summarise(concepts.reducer, sample, self.n_concepts, bottleneck)
            inputs = ImportanceInputs(bottleneck, summary, sample.kept, sample.kept.rows, background, self.seed)
        ranking = storage.Ranking(bottleneck.target, bottleneck.versus, statistics(inputs, importance, concepts.dead))
        explainer = Explainer(self.model, self.method, seed=self.seed)._hold(concepts)
        explainer._ranking, explainer._dictionary = ranking, self
        return explainer

    def plot(self, concepts: Selection | None = None, top: int = 12, view: str = "close-up") -> Figure:
        """The gallery: the given concepts, or the `top` that are most present in the images of the fit."""
        from .views.concepts import dictionary_gallery

        chosen = self.fitted.by_presence()[:top] if concepts is None else concept_numbers(concepts, self.galleries)
        return dictionary_gallery([self.galleries[concept] for concept in chosen], view)

    def save(self, path: str | os.PathLike[str], pictures: bool = True) -> None:
        """Write one file. `pictures=False` leaves out the training images' pictures, names and activations."""
        storage.write(path, storage.Saved(self.model, self.method, self.seed, self.fitted), pictures)

    @classmethod
    @plain_torch()
    def load(
        cls,
        path: str | os.PathLike[str],
        model: SplitModel | None = None,
        reducer: Reducer | None = None,
        method: Method | None = None,
    ) -> Self:
        """Open a saved dictionary, or the concepts of a saved explainer. The arguments are `Explainer.load`'s."""
        saved = storage.read(path, model, reducer, method)
        return cls(saved.model, saved.method, seed=saved.seed)._hold(saved.concepts)


class Explainer(ConceptHolder):
    """Finds concepts in a model's activations and explains a class's logit by them.

    `method` is a name from `METHODS`, a `Method`, or a reducer: any object with `fit`, `encode` and `decode`.
    `n_concepts` defaults to the method's published count, or to the reducer's own; "auto" chooses it on
    validation images.
    """

    _ranking: storage.Ranking | None = None
    _dictionary: ConceptDictionary | None = None

    def __repr__(self) -> str:
        state = f"{self.n_concepts} concepts for {self.label}" if self._concepts else "not fitted"
        return f"Explainer({self.method.name}, {state})"

    @plain_torch()
    @torch.no_grad()
    def fit(
        self, images: Images, target: str | int, versus: str | int | None = None, background: Images | None = None
    ) -> Self:
        """Find the concepts, and rank them for a class. With `versus`, explain the target's logit less that class's.

        `background` is where ACE draws its random images from; the bundled photographs by default.
        """
        images = as_set(self.model, images)
        index, rival = self._target_and_rival(target, versus)
        fit, kept = self._fit(images, index, rival)
        bottleneck = Bottleneck(fit.concepts.reducer, index, rival)
        background = bundled.MONUMENTS if background is None else background
        inputs = ImportanceInputs(bottleneck, fit.summary, kept, fit.rows, background, self.seed)
        self._ranking = storage.Ranking(index, rival, statistics(inputs, self.method.importance, fit.concepts.dead))
        return self._hold(fit.concepts)

    @plain_torch()
    def explain(self, image: Images) -> Explanation:
        """Split one image's logit among the concepts."""
        bottleneck, activations = self.bottleneck, extract(self.model, image)
        if len(activations) != 1:
            raise ValueError(f"explain takes one image, not {len(activations)}: pick one, or use predict.")
        return explain_image(bottleneck, activations, self.label, self.fitted)

    @plain_torch()
    def predict(self, images: Images) -> np.ndarray:
        """images x classes: the logits through the concepts alone."""
        bottleneck, batches = self.bottleneck, stream(self.model, images)
        return torch.cat([bottleneck.predict(batch, bottleneck.encode(batch)) for batch in batches]).cpu().numpy()

    @plain_torch()
    def without(self, concepts: Selection, images: Images) -> np.ndarray:
        """images x classes: the network's logits once these concepts are taken out of its activations.

        Concepts are given by number, by name, or as a mask such as a column of `concepts()`.
        """
        bottleneck, chosen = self.bottleneck, concept_numbers(concepts, self.galleries)
        logits = [bottleneck.without(batch, bottleneck.encode(batch), chosen) for batch in stream(self.model, images)]
        return torch.cat(logits).cpu().numpy()

    @plain_torch()
    def evaluate(self, images: Images) -> pd.Series:
        """Faith and its companions on 20 or more held-out images, with intervals and null controls."""
        from .metrics.evaluation import evaluate

        return evaluate(self, images)

    def concepts(self) -> pd.DataFrame:
        """One row a concept, the most important first."""
        import pandas as pd

        table = pd.DataFrame(self.statistics).rename_axis("concept")
        table.insert(0, "name", [gallery.name for gallery in self.galleries])
        return table.sort_values("importance", ascending=False, kind="stable")

    def plot(self, concepts: Selection | None = None, top: int = 6, view: str = "close-up") -> Figure:
        """The gallery: the given concepts, or the `top` that do most for or against the target."""
        from .views.concepts import concept_gallery

        chosen = top if concepts is None else concept_numbers(concepts, self.galleries)
        return concept_gallery(self, chosen, view=view)

    def plot_count_curve(self) -> Figure:
        """Why n_concepts="auto" chose its count."""
        from .views.concepts import count_curve

        if not self.fitted.count_curve:
            raise ValueError('The count was given, not chosen: fit with n_concepts="auto".')
        return count_curve(self.fitted.count_curve, self.n_concepts)

    def explore(self, images: Images | None = None) -> Explorer:
        """In JupyterLab: choose or upload an image, switch concepts off, and name them."""
        from .views.explorer import Explorer

        return Explorer(self, images)

    def save(self, path: str | os.PathLike[str], pictures: bool = True) -> None:
        """Write one file. `pictures=False` leaves out the training images' pictures and names."""
        storage.write(path, storage.Saved(self.model, self.method, self.seed, self.fitted, self._ranked), pictures)

    @classmethod
    @plain_torch()
    def load(
        cls,
        path: str | os.PathLike[str],
        model: SplitModel | None = None,
        reducer: Reducer | None = None,
        method: Method | None = None,
    ) -> Self:
        """Open a saved explainer. Pass `model`, a fresh `reducer` or `method` where it was made with your own."""
        saved = storage.read(path, model, reducer, method)
        if saved.ranking is None:
            raise ValueError(
                f"{path} is a dictionary, with no target: use ConceptDictionary.load(path).explainer(...)."
            )
        explainer = cls(saved.model, saved.method, seed=saved.seed)._hold(saved.concepts)
        explainer._ranking = saved.ranking
        return explainer

    @property
    def dictionary(self) -> ConceptDictionary:
        """These concepts without the target: the dictionary that they came from, unless it has been fitted anew."""
        if self._dictionary is None or self._dictionary.fitted is not self.fitted:
            self._dictionary = ConceptDictionary(self.model, self.method, seed=self.seed)._hold(self.fitted)
        return self._dictionary

    @property
    def bottleneck(self) -> Bottleneck:
        """The way from the concepts through the head to the explained logit."""
        return Bottleneck(self.reducer, self._ranked.target, self._ranked.versus)

    @property
    def statistics(self) -> dict[str, np.ndarray]:
        """The columns of `concepts()`, in the order of the concepts' numbers."""
        return {name: values.copy() for name, values in self._ranked.statistics.items()}

    @property
    def importance(self) -> np.ndarray:
        """One number a concept, by the method's own measure."""
        return self.statistics["importance"]

    @property
    def ranking(self) -> np.ndarray:
        """The concepts, from the largest importance of either sign to the smallest."""
        return np.argsort(-np.abs(self.importance), kind="stable")

    @property
    def target(self) -> int:
        """The index of the class that is explained."""
        return self.bottleneck.target

    @property
    def label(self) -> str:
        """What is explained, in words."""
        name, rival = self.model.classes.label, self.bottleneck.versus
        return name(self.target) + ("" if rival is None else f" versus {name(rival)}")

    @property
    def _ranked(self) -> storage.Ranking:
        if self._ranking is None:
            raise ValueError("The explainer has no concepts yet: call fit(images, target) first.")
        return self._ranking
