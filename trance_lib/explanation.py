"""One image's explanation."""

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from .concepts.bottleneck import Bottleneck
from .concepts.prototypes import Gallery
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

    @property
    def similarity(self) -> np.ndarray:
        """The mean of each concept's map."""
        return self.maps.mean((1, 2))

    @property
    def ranking(self) -> np.ndarray:
        """The concepts, from the largest contribution of either sign to the smallest."""
        return np.argsort(-np.abs(self.contributions), kind="stable")

    def table(self) -> "pd.DataFrame":
        """A row a concept, in the order of `ranking`."""
        import pandas as pd

        columns = {
            "name": [gallery.name for gallery in self.galleries],
            "similarity": self.similarity,
            "weight": self.weights,
            "contribution": self.contributions,
        }
        return pd.DataFrame(columns).rename_axis("concept").iloc[self.ranking]

    def plot(self, top: int = 4) -> "Figure":
        """The `top` concepts, each in this image and in its prototypes."""
        from .views.concepts import local_explanation

        return local_explanation(self, top)

    def __repr__(self) -> str:
        gap = f"+ gap {self.gap:.2f} " if self.gap else ""
        return (
            f"Explanation({self.label}: logit {self.logit:.2f} = baseline {self.baseline:.2f} "
            f"+ concepts {self.contributions.sum():.2f} {gap}+ residual {self.residual:.2f})"
        )

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.plot().savefig(png, format="png", dpi=110)
        return png.getvalue()


def explain_image(bottleneck: Bottleneck, image: Activations, label: str, galleries: list[Gallery]) -> Explanation:
    """Split the bottleneck's score of one image among the concepts."""
    codes = bottleneck.encode(image)
    shares, logit = bottleneck.shares(image, codes), float(bottleneck.score(image.logits))
    return Explanation(
        label=label,
        logit=logit,
        baseline=shares.baseline,
        residual=logit - float(bottleneck.score(bottleneck.predict(image, codes))),
        contributions=shares.contributions.numpy(),
        weights=shares.weights.numpy(),
        maps=to_maps(codes, image.maps.shape[2:])[0].cpu().numpy(),
        picture=image.picture(0),
        galleries=galleries,
        gap=shares.gap,
    )
