"""Duplicate concepts joined into one, as TraNCE's Section VI-C proposes."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from .base import Context, Reducer, state_of, under_prefix
from .registry import register


@register()
@dataclass(eq=False)
class Merged:
    """Wraps a fitted reducer. A group's code is its members' sum, which `decode` deals out in their usual shares."""

    fitted: Reducer
    groups: list[list[int]]

    @property
    def inner(self) -> Reducer:
        """The reducer whose concepts are merged."""
        return self.fitted

    @torch.no_grad()
    def fit(self, rows: Tensor, context: Context) -> Self:
        """Learn each member's usual share of its group."""
        usual = self.fitted.encode(rows).abs().mean(0) + 1e-12
        self.members = usual.new_zeros(len(self.groups), len(usual))
        for row, group in zip(self.members, self.groups):
            row[group] = 1
        self.shares = self.members * usual / (self.members @ usual)[:, None]
        return self

    def encode(self, rows: Tensor) -> Tensor:
        """rows x groups"""
        return self.fitted.encode(rows) @ self.members.T

    def decode(self, codes: Tensor) -> Tensor:
        """rows x channels"""
        return self.fitted.decode(codes @ self.shares)

    def state_dict(self) -> dict[str, Tensor]:
        """The groups' tensors, and those of the reducer inside."""
        inside = {f"fitted/{name}": value for name, value in state_of(self.fitted).items()}
        return inside | {"members": self.members, "shares": self.shares}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Undo `state_dict`."""
        self.fitted.load_state_dict(under_prefix("fitted/", state))  # type: ignore[attr-defined]
        self.members, self.shares = state["members"], state["shares"]
