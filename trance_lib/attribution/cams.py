"""The eight class activation maps, through grad-cam."""

import contextlib
import io
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..models import SplitModel

METHODS = ("GradCAM", "GradCAM++", "HiResCAM", "FullGrad", "AblationCAM", "EigenCAM", "EigenGradCAM", "LayerCAM")


def class_activation_map(method: str, model: SplitModel, inputs: Tensor, target: int) -> Tensor:
    """height x width, for a batch of one image."""
    import pytorch_grad_cam
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

    if method == "FullGrad":
        cam, start = _full_grad(model.readout.around(model.network)), inputs.clone()
    else:
        maps, carried = model.features(inputs)
        head, start = _HeadAlone(model, carried), maps.detach().clone().requires_grad_()
        # Its ablation layer scans the whole batch once for each member, so small batches are the fast ones.
        options = {"batch_size": 2} if method == "AblationCAM" else {}
        cam = getattr(pytorch_grad_cam, method.replace("++", "PlusPlus"))(head, [head.cut], **options)
    with cam, torch.enable_grad(), contextlib.redirect_stderr(io.StringIO()):  # AblationCAM draws a bar an image
        return torch.from_numpy(cam(start, [ClassifierOutputTarget(target)])[0])


class _HeadAlone(nn.Module):
    """AblationCAM runs its model once a channel, and none of these methods needs more than the head."""

    def __init__(self, model: SplitModel, carried: list[Tensor]) -> None:
        super().__init__()
        self.cut = nn.Identity()
        self.device_marker = nn.Parameter(torch.empty(0, device=model.device))  # grad-cam asks a parameter
        self._model, self._carried = model, carried

    def forward(self, maps: Tensor) -> Tensor:
        return self._model.head(self.cut(maps), [torch.cat([item] * len(maps)) for item in self._carried])


def _full_grad(network: nn.Module) -> Any:
    from pytorch_grad_cam import FullGrad

    class SumThenResize(FullGrad):
        """The same map without enlarging every channel first, which takes gigabytes on a ResNet-50."""

        def compute_cam_per_layer(self, inputs: Tensor, *_: Any) -> np.ndarray:
            assert inputs.grad is not None
            gradients = zip(self.bias_data, self.activations_and_grads.gradients, strict=True)
            terms = [(inputs.grad * inputs).detach().cpu()]
            terms += [torch.from_numpy(bias)[:, None, None] * gradient for bias, gradient in gradients]
            maps = [F.interpolate(_sum_of_scaled(term.abs()), inputs.shape[2:], mode="bilinear") for term in terms]
            return torch.cat(maps, dim=1).numpy()

    return SumThenResize(network, [])


def _sum_of_scaled(channels: Tensor) -> Tensor:
    lifted = channels - channels.amin((2, 3), keepdim=True)
    return (lifted / (1e-7 + lifted.amax((2, 3), keepdim=True))).sum(1, keepdim=True)
