"""Running a network for the audit's detectors. The statistics of the pixels, and DINOv2, count as two more layers."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...images.decoding import from_jpeg, to_jpeg
from ...models import SplitModel
from ...models.activations import Images, as_set, read_batches
from ...models.depths import forward_with_features
from ...models.photos import THUMBNAIL_SIZE
from ..data.pictures import picture_of
from ..data.reader import Grids
from .backgrounds import ENCODER_BATCH_SIZE, encode
from .columns import ColumnDetector
from .detectors import Detectors
from .measurements import measure

# The names of those layers, whose grids have one cell.
PIXELS = "pixels"
EMBEDDING = "DINOv2"


def embeddings(thumbnails: Iterable[Image.Image], device: torch.device) -> np.ndarray:
    """For each: DINOv2's class token, and then the mean of its patch tokens."""
    squares = (
        np.asarray(each.resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.BICUBIC)) for each in thumbnails
    )
    parts = []
    while batch := list(islice(squares, ENCODER_BATCH_SIZE)):
        encoded = encode(batch, device)
        parts.append(np.hstack([encoded.class_tokens, encoded.tokens.mean(1)]))
    return np.concatenate(parts)


def grids_of(model: SplitModel, inputs: Tensor, layers: list[str]) -> Grids:
    """The activations of these layers. The network runs no further than the deepest of them."""
    grids = {}
    if network_layers := [layer for layer in dict.fromkeys(layers) if layer != PIXELS]:
        grids = forward_with_features(model, inputs, network_layers, stop_early=True).grids
    if PIXELS in layers:
        values = np.stack([measure(picture_of(model.preprocess, image)) for image in inputs])
        grids[PIXELS] = torch.from_numpy(values)[:, None, None].to(model.device)
    return grids


def strengths_in(model: SplitModel, detector: Detectors, inputs: Tensor) -> np.ndarray:
    """The strength of one concept of the network or of the pixels, in each input."""
    return detector.first_strengths(grids_of(model, inputs, detector.layers))


def strengths_in_images(model: SplitModel, detector: Detectors, given: Images) -> np.ndarray:
    """The strength of any one concept, in whatever `load_images` takes."""
    images = as_set(model, given)
    if isinstance(detector, ColumnDetector):
        return detector.in_images(images)
    batches = read_batches(model, images, None, None)
    if detector.layer != EMBEDDING:
        return np.concatenate([strengths_in(model, detector, inputs) for _, inputs in batches])
    # The scan embeds the thumbnails that it has kept as JPEG files.
    thumbnails = (from_jpeg(to_jpeg(Image.fromarray(photo.thumbnail))) for photos, _ in batches for photo in photos)
    grid = torch.from_numpy(embeddings(thumbnails, model.device))[:, None, None].to(detector.vectors.device)
    return detector.first_strengths({EMBEDDING: grid})
