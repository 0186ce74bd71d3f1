"""TraNCE's VAE as a correction to aligned NMF."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from .aligned_nmf import AlignedNMF
from .alignment import aligned_codes
from .base import Context
from .registry import register
from .vae import VAE
from .vae_network import Network

REFINEMENTS = 4


class CorrectingNetwork(Network):
    """The paper's encoder and decoder, each added to a linear path. Both start at zero."""

    vectors: Tensor
    tie: Tensor
    offset: Tensor

    def __init__(self, channels: int, n_concepts: int) -> None:
        super().__init__(channels, n_concepts)
        nn.init.zeros_(self.encoder[-1].get_parameter("weight"))
        nn.init.zeros_(self.encoder[-1].get_parameter("bias")[:n_concepts])
        nn.init.zeros_(self.decoder[-1].get_parameter("weight"))
        self.register_buffer("vectors", torch.zeros(n_concepts, channels))
        self.register_buffer("tie", torch.zeros(0, channels))
        self.register_buffer("offset", torch.zeros(channels))

    def posterior(self, rows: Tensor, linear_codes: Tensor | None = None) -> list[Tensor]:
        """The mean is a correction to the linear codes, which may be given ready."""
        mean, log_variance = super().posterior(rows)
        return [mean + (self.linear_codes(rows) if linear_codes is None else linear_codes), log_variance]

    def linear_codes(self, rows: Tensor) -> Tensor:
        """Those of aligned NMF."""
        return aligned_codes(rows - self.offset, self.vectors, self.tie)

    def decode(self, codes: Tensor) -> Tensor:
        """rows x channels"""
        return self.linear_rows(codes) + self.correction(codes)

    def linear_rows(self, codes: Tensor) -> Tensor:
        """What the linear path alone rebuilds."""
        return codes @ self.vectors + self.offset

    def correction(self, codes: Tensor) -> Tensor:
        """Nothing at the zero code, which keeps the baseline on the head's bias."""
        return (self.decoder(codes) - self.decoder(codes.new_zeros(1, codes.shape[1]))) * self.scale


@register("aligned-vae", n_concepts=32)
@dataclass
class AlignedVAE(VAE):
    """Trained on the aligned cost. In encoding, the posterior's mean is refined under that cost too."""

    alignment: float = 10.0
    learning_rate: float = 5e-4
    max_steps: int | None = 400

    needs_target = True
    network_type = CorrectingNetwork

    def fit(self, rows: Tensor, context: Context) -> Self:
        """Fit aligned NMF on the training images, and train the correction from there."""
        self._linear = AlignedNMF(self.n_concepts, self.alignment)
        validating = self._validation_rows(context.image_of_row, torch.Generator().manual_seed(context.seed))
        self._linear.fit(rows[~validating], context)
        return super().fit(rows, context)

    def encode(self, rows: Tensor) -> Tensor:
        """Solve for the linear path with the correction held fixed, and keep each step that lowers the cost."""
        network = self.network
        codes = super().encode(rows)
        correction = network.correction(codes)
        cost = self._cost(network.linear_rows(codes) + correction - rows)
        for step in range(REFINEMENTS):
            proposed = codes.lerp(network.linear_codes(rows - correction), 1 - step % 2 / 2)
            new_correction = network.correction(proposed)
            new_cost = self._cost(network.linear_rows(proposed) + new_correction - rows)
            better = (new_cost < cost)[:, None]
            codes, correction = torch.where(better, proposed, codes), torch.where(better, new_correction, correction)
            cost = torch.minimum(cost, new_cost)
        return codes

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Undo `state_dict`."""
        no_offset = {"offset": torch.zeros_like(state["shift"])}  # format 1 has none
        super().load_state_dict(no_offset | state | {"tie": state["tie"][:0]})
        self.network.tie = state["tie"]

    def _start(self, train: Tensor, seed: int) -> None:
        super()._start(train, seed)
        # The prior is a standard normal, so the codes are brought to about its size.
        sizes = self._linear.encode(train).square().mean(0).sqrt()
        self.network.vectors, self.network.tie = self._linear.vectors * sizes[:, None], self._linear.tie
        self.network.offset += self._linear.offset

    def _principal_components(self, train: Tensor, seed: int) -> None:
        """Never: what the head reads need not lie among them."""

    def _inputs(self, rows: Tensor) -> list[Tensor]:
        return [rows, self.network.linear_codes(rows)]

    def _cost(self, errors: Tensor) -> Tensor:
        return super()._cost(errors) + super()._cost(errors @ self.network.tie.T)
