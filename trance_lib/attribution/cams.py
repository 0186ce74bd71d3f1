"""The class activation maps, through grad-cam."""

import contextlib
import io

import torch
from torch import Tensor, nn

from ..models import Activations, SplitModel
from .full_grad import full_grad

METHODS = ("GradCAM", "GradCAM++", "HiResCAM", "FullGrad", "AblationCAM", "EigenCAM", "EigenGradCAM", "LayerCAM")


def class_activation_map(
    method: str, model: SplitModel, inputs: Tensor, target: int, activations: Activations | None = None
) -> Tensor:
    """height x width, for a batch of one image. Its `activations`, if they are at hand, save a forward pass."""
    import pytorch_grad_cam
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

    if method == "FullGrad":
        return full_grad(model, inputs, target)
    maps, carried = model.features(inputs) if activations is None else (activations.maps, activations.carried)
    if method == "AblationCAM" and model.head_is_linear and maps.min() == 0:
        return _ablation_under_a_linear_head(model, maps, target)
    head, start = _HeadAlone(model, carried), maps.detach().clone().requires_grad_()
    # Its ablation layer scans the whole batch once for each member, so small batches are the fast ones.
    options = {"batch_size": 2} if method == "AblationCAM" else {}
    cam = getattr(pytorch_grad_cam, method.replace("++", "PlusPlus"))(head, [head.cut], **options)
    with cam, torch.enable_grad(), contextlib.redirect_stderr(io.StringIO()):  # AblationCAM draws a bar an image
        return torch.from_numpy(cam(start, [ClassifierOutputTarget(target)])[0])


@torch.enable_grad()
def _ablation_under_a_linear_head(model: SplitModel, maps: Tensor, target: int) -> Tensor:
    """Zeroing a channel takes exactly its gradient times its activation off the logit, so none need be tried."""
    maps = maps.detach().clone().requires_grad_()
    logit = model.head(maps)[0, target]
    drops = (torch.autograd.grad(logit, maps)[0] * maps).sum((2, 3), keepdim=True)
    heat = (drops / logit * maps).sum(1)[0].relu().detach().cpu()
    return (heat - heat.min()) / (1e-7 + heat.max() - heat.min())


class _HeadAlone(nn.Module):
    """AblationCAM runs its model once a channel, and none of these methods needs more than the head."""

    def __init__(self, model: SplitModel, carried: list[Tensor]) -> None:
        super().__init__()
        self.cut = nn.Identity()
        self.device_marker = nn.Parameter(torch.empty(0, device=model.device))  # grad-cam asks a parameter
        self._model, self._carried = model, carried

    def forward(self, maps: Tensor) -> Tensor:
        return self._model.head(self.cut(maps), [torch.cat([item] * len(maps)) for item in self._carried])
