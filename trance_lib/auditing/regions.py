"""Where a concept lies in a picture, and hiding it there.

inputs   images x colours x height x width
regions  images x 1 x height x width, from 0 outside to 1 inside
"""

import torch
from torch import Tensor
from torch.nn import functional as F

LEVEL = 0.5  # of its peak: down to where a concept is cut out
MARGIN = 0.04  # of the picture's side, all round


def regions_of(maps: list[Tensor], thresholds: list[float], size: torch.Size) -> Tensor:
    """Where a concept's map is high, or that of one of its parts passes its threshold; with a margin.

    Each of `maps` is images x 1 x height x width. The first is the concept's own, and the others have a threshold.
    """
    own, *parts = (F.interpolate(each, size, mode="bilinear") for each in maps)
    peaks, floors = own.amax((2, 3), keepdim=True), own.amin((2, 3), keepdim=True)
    inside = own >= torch.where(peaks > 0, LEVEL * peaks, torch.lerp(floors, peaks, LEVEL))
    for part, threshold in zip(parts, thresholds, strict=True):
        inside |= part > threshold
    return _widened(inside, MARGIN)


def _widened(inside: Tensor, share: float) -> Tensor:
    from scipy.ndimage import maximum_filter

    width = 2 * max(round(share * min(inside.shape[2:])), 1) + 1
    return torch.from_numpy(maximum_filter(inside.cpu().numpy(), (1, 1, width, width))).to(inside.device).float()


def hidden(inputs: Tensor, regions: Tensor) -> Tensor:
    """The regions filled in smoothly from their surroundings, which leaves no edge for the network to see."""
    return torch.lerp(inputs, _filled(inputs * (1 - regions), 1 - regions), regions)


def _filled(weighted: Tensor, known: Tensor) -> Tensor:
    """What is not known at one size is taken from half that size."""
    if max(known.shape[2:]) == 1:
        return weighted / known.clamp(min=1e-6)
    half = [max(side // 2, 1) for side in known.shape[2:]]
    coarse = _filled(*(F.adaptive_avg_pool2d(part, (half[0], half[1])) for part in (weighted, known)))
    return weighted + (1 - known) * F.interpolate(coarse, known.shape[2:], mode="bilinear")
