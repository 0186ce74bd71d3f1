"""ACE's clustering."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from .base import Context, LinearReducer, require_room, under_prefix
from .registry import register

MOST_EXAMPLES = 40


@register()
@dataclass
class KMeans(LinearReducer):
    """A concept is the mean of the rows nearest to a cluster's centre. ACE has no decoder: as in ICE's
    comparison, a row is rebuilt as its nearest concept."""

    kept: int | None = 40  # None: all of a cluster's rows make its mean, as in ICE's comparison

    def fit(self, rows: Tensor, context: Context) -> Self:
        """Afterwards `examples` has each concept's rows, and `members` their positions."""
        from sklearn.cluster import KMeans

        require_room(rows, self.n_concepts)
        clusters = KMeans(self.n_concepts, n_init=3, random_state=context.seed).fit(rows.cpu().numpy())
        centres = torch.from_numpy(clusters.cluster_centers_).to(rows)
        distance, cluster = torch.cdist(rows, centres).min(dim=1)
        nearest_first = distance.argsort(stable=True)
        clusters_rows = [nearest_first[cluster[nearest_first] == i] for i in range(self.n_concepts)]
        self.members = [own[: self.kept or MOST_EXAMPLES] for own in clusters_rows]
        self.examples = [rows[members] for members in self.members]
        means = [own.mean(0) if len(own) and self.kept else centre for own, centre in zip(self.examples, centres)]
        self.vectors = self.centred(torch.stack(means), context)
        return self

    def encode(self, rows: Tensor) -> Tensor:
        """1 for the nearest concept, and 0 for the others."""
        return F.one_hot(torch.cdist(rows - self.offset, self.vectors).argmin(dim=1), self.n_concepts).to(rows.dtype)

    def state_dict(self) -> dict[str, Tensor]:
        """With each concept's examples, which TCAV needs for any other class."""
        return super().state_dict() | {f"examples/{i}": rows for i, rows in enumerate(self.examples)}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Undo `state_dict`."""
        super().load_state_dict(state)
        examples = under_prefix("examples/", state)
        self.examples = [examples[str(i)] for i in range(len(examples))]
