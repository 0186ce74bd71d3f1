"""Whether a concept's maps lie on a planted mark."""

import numpy as np
import torch
from torch.nn import functional as F

from ..images.planting import ChequeredSquare


def localisation_scores(maps: np.ndarray, mark: ChequeredSquare, input_shape: tuple[int, ...]) -> dict[str, float]:
    """From one concept's maps (images x h x w) of images that all have the mark, and the input's height and width.

    "peak_on_mark" is the share of images in which the map's peak lies on the mark, and "chance" is that share for a
    random peak. "overlap" is the mean intersection over union of the mark and equally many of the hottest pixels.
    """
    area = mark.size**2
    signed = torch.from_numpy(maps)[:, None]
    heat = F.interpolate(signed * signed.mean().sign(), input_shape, mode="bilinear").flatten(1)
    masks = torch.stack([mark.mask(index, input_shape) for index in range(len(maps))]).flatten(1)
    hottest = heat.topk(area).indices
    is_present = heat.amax(1) > 0
    is_inside = masks.gather(1, hottest) & is_present[:, None]
    intersection = is_inside.sum(1)
    union = 2 * area - intersection
    return {
        "peak_on_mark": float(is_inside[:, 0].cpu().double().mean()),
        "overlap": float((intersection / union).mean()),
        "chance": area / masks.shape[1],
    }
