"""The layers of TraNCE's VAE (Section V-A)."""

import torch
from torch import Tensor, nn

NARROWEST = 32  # a hidden layer of a few ReLUs dies, and one narrower than the code would waste concepts


class Network(nn.Module):
    """Encoder c, c/2, c/4, c′ and its mirror, with the scaling of Algorithm 1's steps 3 and 15."""

    shift: Tensor
    scale: Tensor

    def __init__(self, channels: int, n_concepts: int) -> None:
        super().__init__()
        half, quarter = (max(channels // divisor, n_concepts, NARROWEST) for divisor in (2, 4))
        self.encoder = _perceptron(channels, half, quarter, 2 * n_concepts)  # a mean and a log variance a concept
        self.decoder = _perceptron(n_concepts, quarter, half, channels)
        # A posterior as wide as the prior would drown the codes in noise for the first dozens of epochs.
        nn.init.constant_(self.encoder[-1].get_parameter("bias")[n_concepts:], -6)
        self.register_buffer("shift", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(()))

    def posterior(self, rows: Tensor) -> list[Tensor]:
        """Each concept's mean and log variance."""
        return self.encoder((rows - self.shift) / self.scale).chunk(2, dim=-1)

    def decode(self, codes: Tensor) -> Tensor:
        """rows x channels"""
        return self.decoder(codes) * self.scale + self.shift

    def change_basis(self, basis: Tensor, shift: Tensor) -> None:
        """From now on take and give `(rows − self.shift) @ basis.T + shift` in the place of the rows."""
        first, last = self.encoder[0], self.decoder[-1]
        first.weight = nn.Parameter(first.get_parameter("weight") @ basis.T)
        last.weight, last.bias = (nn.Parameter(basis @ last.get_parameter(name)) for name in ("weight", "bias"))
        self.shift = shift


def _perceptron(*widths: int) -> nn.Sequential:
    layers = [layer for pair in zip(widths, widths[1:]) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])
