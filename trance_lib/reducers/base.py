"""The interface of a reducer, a base class for linear ones, and the checks that they share."""

import numbers
from dataclasses import dataclass
from typing import Any, Protocol, cast, runtime_checkable

import torch
from torch import Tensor

from ..models.activations import Activations
from ..utils.torch_state import off_mps
from ..utils.validation import checked_count

MAX_RELATIVE_LENGTH = 1.5  # of a row, as a multiple of the median length; see `LinearReducer.centred`


class FitWarning(UserWarning):
    """A fit collapsed or did not converge, or its results need care."""


@dataclass(frozen=True)
class Context:
    """What a reducer may use besides the rows."""

    image_of_row: Tensor
    seed: int = 0
    target: int | None = 0  # None for a dictionary, which serves every class
    versus: int | None = None
    source: Activations | None = None  # None for rows that come from no network
    origin: Tensor | None = None  # the row that means "no concept", if that is not zero

    @property
    def device(self) -> torch.device:
        """The device of the rows."""
        return self.image_of_row.device

    @property
    def activations(self) -> Activations:
        """The activations of the whole images that the rows come from."""
        if self.source is None:
            raise ValueError("This reducer needs the network's head. Create the Context with source=activations.")
        return self.source

    def head(self, rows: Tensor) -> Tensor:
        """The logits for each row, as if it filled the whole map of its image."""
        model = self.activations.model
        size = (1, 1) if model.head_is_linear else self.activations.maps.shape[2:]
        carried = [item[self.image_of_row] for item in self.activations.carried]
        return model.head(rows[:, :, None, None].expand(-1, -1, *size), carried)


@runtime_checkable
class Reducer(Protocol):
    """To be saved, a reducer also needs `state_dict` and `load_state_dict`, which use a dict of tensors."""

    def fit(self, rows: Tensor, context: Context) -> Any:
        """Find the concepts in rows x channels."""

    def encode(self, rows: Tensor) -> Tensor:
        """Return rows x concepts."""

    def decode(self, codes: Tensor) -> Tensor:
        """Return rows x channels. It must be differentiable."""


@dataclass
class LinearReducer:
    """X ≈ Z W + offset. A subclass sets `vectors` and `offset` in `fit`, and may override `encode`."""

    n_concepts: int

    max_length = cast(Tensor | None, None)  # It has no annotation, because it is learned and so must not be a field.

    def __post_init__(self) -> None:
        self.n_concepts = checked_count(self.n_concepts)
        self.vectors = torch.empty(0)
        self.offset = torch.zeros(())

    def fit_origin(self, rows: Tensor, context: Context) -> Tensor:
        """Set the offset to the context's origin, and return the `centred` rows."""
        if context.origin is None:
            self.offset = torch.zeros(())
            self.max_length = None
            return rows
        self.offset = context.origin
        self.max_length = MAX_RELATIVE_LENGTH * (rows - context.origin).norm(dim=1).median()
        return self.centred(rows)

    def centred(self, rows: Tensor) -> Tensor:
        """The rows minus the offset. If the context had an origin, very long rows are also shortened.

        A transformer has a few such tokens. At full length their codes would dominate, and cancel one another.
        """
        rows = rows - self.offset
        if self.max_length is None:
            return rows
        factors = self.max_length / rows.norm(dim=1, keepdim=True)
        return rows * factors.nan_to_num(1).clamp(max=1)

    def encode(self, rows: Tensor) -> Tensor:
        """Least squares. The codes may be negative."""
        return self.centred(rows) @ torch.linalg.pinv(off_mps(self.vectors).double()).to(rows.dtype).to(rows.device)

    def decode(self, codes: Tensor) -> Tensor:
        return codes @ self.vectors + self.offset

    def state_dict(self) -> dict[str, Tensor]:
        state = {"vectors": self.vectors, "offset": self.offset}
        if self.max_length is not None:
            state["reach"] = self.max_length
        return state

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.vectors = state["vectors"]
        self.offset = state["offset"]
        self.max_length = state.get("reach")


def state_of(reducer: Any) -> dict[str, Tensor]:
    """The tensors to save. A reducer that could not be loaded again is refused."""
    if hasattr(reducer, "state_dict") and hasattr(reducer, "load_state_dict"):
        state = reducer.state_dict()
        if all(isinstance(value, Tensor) for value in state.values()):
            return state
    raise ValueError(
        f"{type(reducer).__name__} cannot be saved. Give it state_dict and load_state_dict, on a dict of tensors."
    )


def under_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors whose names start with the prefix, with the prefix removed."""
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def checked_active(active: int | None, n_concepts: int) -> int:
    """How many concepts one position may hold. The default grows with the number of concepts."""
    if active is None:
        if n_concepts <= 16:
            return 1
        return 3 if n_concepts <= 64 else 4
    if not isinstance(active, numbers.Integral) or active < 1:
        raise ValueError(f"active must be a whole number, 1 or more, not {active!r}.")
    return min(active, n_concepts)


def require_rank(rows: Tensor, n_concepts: int) -> None:
    """Refuse more concepts than there are channels or rows."""
    if n_concepts > rows.shape[1]:
        raise ValueError(
            f"{n_concepts} concepts are more than the layer's {rows.shape[1]} channels. "
            "Lower n_concepts, choose a wider layer, or use method 'sparse'."
        )
    require_rows(rows, n_concepts)


def require_rows(rows: Tensor, n_concepts: int) -> None:
    if n_concepts > len(rows):
        raise ValueError(
            f"Too few images for {n_concepts} concepts: they give only {len(rows)} activation vectors. "
            "Add images, or lower n_concepts."
        )


def require_non_negative(rows: Tensor) -> None:
    if rows.min() < 0:
        raise ValueError(
            "This layer has negative activations, which NMF cannot factorise. "
            "Choose a layer after a ReLU, or use method 'aligned-nmf', 'trance' or 'ice-pca'."
        )
