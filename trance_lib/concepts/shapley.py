"""Shapley values, exactly: what each player adds as it joins the others, in the mean over all orders."""

from math import comb

import torch
from torch import Tensor


def coalitions(players: int) -> Tensor:
    """2ⁿ x players, true where a player takes part. The first has none of them, and the last has all."""
    return (torch.arange(2**players)[:, None] >> torch.arange(players)) % 2 == 1


def shapley_values(worths: Tensor) -> Tensor:
    """One value a player, from the worth of each of the `coalitions`."""
    players = len(worths).bit_length() - 1
    members = coalitions(players)
    chance_of_size = worths.new_tensor([1 / (players * comb(players - 1, size)) for size in range(players)])
    values = worths.new_zeros(players)
    for player, inside in enumerate(members.T):
        values[player] = chance_of_size[members[~inside].sum(1)] @ (worths[inside] - worths[~inside])
    return values
