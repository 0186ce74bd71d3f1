"""FullGrad (Srinivas and Fleuret, 2019): the gradient times the input, and times every bias on the way.

grad-cam's version looks for biases by the type of a module. It misses a batch norm that includes its activation,
and fails on a branch that never runs. Here they are found as they are added.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ..models import SplitModel


@torch.enable_grad()
def full_grad(model: SplitModel, inputs: Tensor, target: int) -> Tensor:
    """height x width, for a batch of one image. Each channel is scaled from 0 to 1 before the sum, as in grad-cam."""
    maps = [_sum_of_scaled(term.abs()) for term in terms(model, inputs, target)]
    return torch.cat([F.interpolate(each, inputs.shape[2:], mode="bilinear") for each in maps]).sum((0, 1)).cpu()


@torch.enable_grad()
def terms(model: SplitModel, inputs: Tensor, target: int) -> list[Tensor]:
    """The input's, then each bias's. In a network of ReLUs they add up to the logit, less the last layer's bias."""
    inputs = inputs.detach().clone().requires_grad_()
    with _Biases() as added:
        logit = model.logits(inputs)[0, target]
    gradients = torch.autograd.grad(logit, [inputs, *added.outputs], allow_unused=True)
    factors = [inputs.detach(), *(bias[:, None, None] for bias in added.biases)]
    return [factor * gradient for factor, gradient in zip(factors, gradients) if gradient is not None]


class _Biases(TorchFunctionMode):
    """Notes each bias that a convolution or a batch norm adds to a map, and the map."""

    def __init__(self) -> None:
        super().__init__()
        self.biases: list[Tensor] = []
        self.outputs: list[Tensor] = []

    def __torch_function__(self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        output = function(*args, **kwargs or {})
        if function not in (F.conv2d, F.batch_norm) or output.ndim != 4 or not output.requires_grad:
            return output
        if function is F.conv2d and len(args) > 2 and args[2] is None:  # it has no bias to look for
            return output
        with torch.no_grad():  # a bias is what the operation makes of nothing
            bias = function(torch.zeros_like(args[0][:1]), *args[1:], **kwargs or {})[0, :, 0, 0]
        if bias.any():
            self.biases.append(bias)
            self.outputs.append(output)
        return output.clone()  # the activation after it may work in place


def _sum_of_scaled(channels: Tensor) -> Tensor:
    lifted = channels - channels.amin((2, 3), keepdim=True)
    return (lifted / (1e-7 + lifted.amax((2, 3), keepdim=True))).sum(1, keepdim=True)
