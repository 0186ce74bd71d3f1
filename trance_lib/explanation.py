"""One image's explanation."""

import io
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image

from .concepts.bottleneck import Bottleneck
from .concepts.origin import neutral_row
from .concepts.prototypes import Gallery
from .concepts.record import Concepts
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
    )
