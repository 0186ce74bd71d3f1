"""One image's explanation."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image

from ._utils.torch_state import plain_torch
from .concepts._tracing import Pass, probe_of
from .concepts.bottleneck import Bottleneck
from .concepts.origin import neutral_row
from .concepts.prototypes import Gallery
from .concepts.record import Concepts
from .concepts.selection import concept_number
from .models import SplitModel
from .models.activations import Activations, to_maps

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """baseline + contributions.sum() + gap + residual = logit."""

    label: str  # of the class explained
    logit: float  # the network's own; with a rival class, the difference of the two
    baseline: float  # the logit with no concept present
    residual: float  # the logit minus what the reconstruction predicts
    contributions: np.ndarray  # similarity · weights, one a concept
    weights: np.ndarray
    maps: np.ndarray  # concepts x h x w
    picture: Image.Image  # as the network saw it
    galleries: list[Gallery]
    gap: float = 0.0  # what the concepts rebuild, but the path integral could not give to any of them
    evidence: np.ndarray = field(default_factory=lambda: np.empty(0))  # the real logit, by where the concepts lie
    predicted: str = ""  # the network's own top class,
    probability: float = float("nan")  # and how likely it finds that
    is_predicted: bool = True  # whether that is the class explained
    sharp_picture: Image.Image | None = None  # `picture` from the original file
    _sharpen: Callable[[list[int]], list[np.ndarray]] | None = None
    _sharp: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def similarity(self) -> np.ndarray:
        """The mean of each concept's map."""
        return self.maps.mean((1, 2))

    @property
    def ranking(self) -> np.ndarray:
        """The concepts, from the largest contribution of either sign to the smallest."""
        return np.argsort(-np.abs(self.contributions), kind="stable")

    def leading(self, count: int) -> list[int]:
        """The first of `ranking`, without the concepts that are absent from this image."""
        return [int(concept) for concept in self.ranking[:count] if self.maps[concept].any()] or [int(self.ranking[0])]

    @property
    def question(self) -> str:
        """What the explanation answers, which is "why" only of a class that the network predicts."""
        return f"Why “{self.label}”?" if self.is_predicted else f"What speaks for “{self.label}”?"

    def sharp_map(self, concept: int | str) -> np.ndarray:
        """The pixels that make a concept fire, from one backward pass.

        Parameters
        ----------
        concept : int or str
            Its number or its name.

        Returns
        -------
        numpy.ndarray
            height x width over the network's input, from 0 to 1. If it is 0 throughout, a warning says why.

        Examples
        --------
        >>> explanation = explainer.explain(images[0])
        >>> explanation.sharp_map(explanation.ranking[0]).shape
        (32, 32)
        """
        number = concept_number(concept, self.galleries)
        if self._sharpen is None:
            raise ValueError("A sharp map needs the image itself, and only its activations were kept.")
        (sharp,) = self._sharp_maps([number]).values()
        if not sharp.any():
            why = "no pixel raises it" if self.maps[number].max() > 0 else "it is not in this image"
            warnings.warn(f"The sharp map of {self.galleries[number].label} is empty: {why}.", stacklevel=2)
        return sharp.copy()

    def _sharp_maps(self, concepts: list[int]) -> dict[int, np.ndarray]:
        """Several share one forward pass. Empty where the image has gone."""
        if self._sharpen and (missing := [each for each in concepts if each not in self._sharp]):
            self._sharp.update(zip(missing, self._sharpen(missing)))
        return {each: self._sharp[each] for each in concepts if each in self._sharp}

    def table(self) -> "pd.DataFrame":
        """A row a concept, in the order of `ranking`."""
        import pandas as pd

        columns = {
            "name": [gallery.name for gallery in self.galleries],
            "similarity": self.similarity,
            "weight": self.weights,
            "contribution": self.contributions,
            **({"evidence": self.evidence} if len(self.evidence) else {}),
        }
        return pd.DataFrame(columns).rename_axis("concept").iloc[self.ranking]

    def plot(self, top: int = 4, view: str = "close-up") -> "Figure":
        """The `top` concepts, each in this image and in others. The view "bessel" is the paper's."""
        from .views.local import local_explanation

        return local_explanation(self, top, view)

    def __repr__(self) -> str:
        gap = f"+ gap {self.gap:.2f} " if self.gap else ""
        says = f"; the network says {self.predicted}, {self.probability:.0%}" if self.predicted else ""
        return (
            f"Explanation({self.label}: logit {self.logit:.2f} = baseline {self.baseline:.2f} "
            f"+ concepts {self.contributions.sum():.2f} {gap}+ residual {self.residual:.2f}{says})"
        )

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.plot().savefig(png, format="png", dpi=110)
        return png.getvalue()


def explain_image(bottleneck: Bottleneck, image: Activations, label: str, concepts: Concepts) -> Explanation:
    """Split the bottleneck's score of one image among the concepts."""
    codes = bottleneck.encode(image)
    shares, logit = bottleneck.shares(image, codes), float(bottleneck.score(image.logits))
    model, vectors = image.model, torch.from_numpy(concepts.vectors).to(codes)
    probability, outcome = model.probabilities(image.logits)[0].max(0)
    return Explanation(
        label=label,
        logit=logit,
        baseline=shares.baseline,
        residual=logit - float(bottleneck.score(bottleneck.predict(image, codes))),
        contributions=shares.contributions.numpy(),
        weights=shares.weights.numpy(),
        maps=to_maps(codes, image.maps.shape[2:])[0].cpu().numpy(),
        picture=image.picture(0),
        galleries=concepts.galleries,
        gap=shares.gap,
        evidence=bottleneck.evidence(image, codes, vectors, neutral_row(model)).cpu().numpy(),
        predicted=model.classes.outcomes[int(outcome)],
        probability=float(probability),
        is_predicted=int(outcome) == model.classes.outcome_of(bottleneck.target),
        sharp_picture=image.photos[0].view() if image.photos[0].origin else None,
        _sharpen=partial(_sharpened, image.model, image.inputs()[0], concepts) if image.photos[0].origin else None,
    )


@plain_torch()
def _sharpened(model: SplitModel, inputs: torch.Tensor, concepts: Concepts, chosen: list[int]) -> list[np.ndarray]:
    run, vectors = Pass(model, inputs, [model.layer]), torch.from_numpy(concepts.vectors).to(model.device)
    probes = (probe_of(concepts.reducer, run.rows(model.layer), each, vectors[each]) for each in chosen)
    return [run.follow(model.layer, probe)[0] for probe in probes]
