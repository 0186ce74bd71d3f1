"""The loop that trains a network."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import torch
from torch import Tensor, nn

from ..utils.progress import progress

Batch = TypeVar("Batch")


@torch.enable_grad()
def train_on_batches(
    optimiser: torch.optim.Optimizer,
    batches: Iterable[Batch],
    batch_loss: Callable[[Batch], Tensor],
    description: str = "Training",
    schedule: torch.optim.lr_scheduler.LRScheduler | None = None,
    max_gradient_norm: float | None = None,
    n_batches: int | None = None,
) -> None:
    """Take one optimiser step for each batch. The caller draws the batches and sets the network's mode."""
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    for batch in progress(batches, description, n_batches):
        optimiser.zero_grad()
        batch_loss(batch).backward()
        if max_gradient_norm is not None:
            nn.utils.clip_grad_norm_(parameters, max_gradient_norm)
        optimiser.step()
        if schedule is not None:
            schedule.step()
    optimiser.zero_grad()
