"""What stands for "no concept" in a network that ignores the scale of its activations.

Layer norm makes a faint copy of a map count as much as the map. The logit then jumps as soon as a path leaves zero,
and no integral along it can say which concept did that. Such a layer's concepts start from the median row of
unrelated photographs instead. The mean would follow the few tokens that are ten times as long as the rest.
"""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from .. import bundled
from ..images import load_images
from ..models import SplitModel, extract

N_PHOTOGRAPHS = 16

_found: WeakKeyDictionary[SplitModel, Tensor | None] = WeakKeyDictionary()


@torch.no_grad()
def neutral_row(model: SplitModel) -> Tensor | None:
    """None where zero serves."""
    if model not in _found:
        _found[model] = _median_row(model) if _ignores_scale(model) else None
    return _found[model]


def _ignores_scale(model: SplitModel) -> bool:
    if model.head_is_linear or model.in_format_1:
        return False
    if model.has_tokens:
        return True
    maps, carried = model.features(model.preprocess.probe)
    nothing, faint, whole = (model.head(scale * maps, carried) for scale in (0, 0.05, 1))
    return bool(maps.min() < 0 and (faint - whole).norm() < 0.5 * (nothing - whole).norm())


def _median_row(model: SplitModel) -> Tensor:
    everything = load_images(bundled.MONUMENTS)
    photographs = everything[:: len(everything) // N_PHOTOGRAPHS][:N_PHOTOGRAPHS]
    return (
        extract(model, [model.preprocess.stand_in(picture) for picture in photographs])
        .rows.cpu()
        .median(0)
        .values.to(model.device)
    )
