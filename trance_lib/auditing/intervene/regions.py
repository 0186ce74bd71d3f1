"""Where a suspect lies in an image. Regions are images x height x width over the network's input, with 1 inside."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..data.pictures import picture_of
from ..data.reader import Grids, ImageReader
from ..detect.backgrounds import SubjectSegmenter
from ..detect.layers import grids_of
from ..detect.mark_search import MarkDetector, outlines
from ..scan import ScanResult
from ..suspects import BACKGROUND, Suspect

# These three were set by eye, on planted marks.
PEAK_SHARE = 0.5  # A part's region is where its map exceeds this share of its peak.
PART_MARGIN = 0.04  # Regions are widened by these shares of the picture's side.
MARK_MARGIN = 0.022
OUTLINE_SIDE = 64  # of the outlines that a suspect keeps, for the size of a saved audit
OUTLINES_AT_ONCE = 512  # Their regions take 100 MB at 224 px.
N_SUBJECT_PICTURES = 64  # With 32, the outlines on HAM10000 varied widely with the draw.


def regions_in_inputs(scan: ScanResult, reader: ImageReader, suspect: Suspect, inputs: Tensor) -> np.ndarray:
    """For a background, or a suspect that has a location."""
    model = reader.model
    if suspect.kind == BACKGROUND:
        subjects = subject_segmenter(scan, reader)
        pictures = [picture_of(model.preprocess, image) for image in inputs]
        subjects.are_sound(pictures, model.device)  # outlines them all at once
        return 1 - np.array(list(map(subjects.mask, pictures)), np.float32)
    return _local_regions(scan, suspect, grids_of(model, inputs, _layers(scan, suspect)), inputs.shape[2:])


def regions_in_images(scan: ScanResult, reader: ImageReader, suspect: Suspect, images: np.ndarray) -> np.ndarray:
    """For a mark or a part, in some of the audit's images."""
    size = reader.model.preprocess.probe.shape[2:]
    batches = reader.batches(images, _layers(scan, suspect))
    return np.concatenate([_local_regions(scan, suspect, grids, size) for _, grids in batches])


def outlines_of(scan: ScanResult, reader: ImageReader, suspect: Suspect, images: list[int]) -> list[np.ndarray]:
    """The small regions in which the suspect's edit is to hide it. The suspect keeps them."""
    if not (suspect.edit and suspect.edit.needs_outline):
        return [np.ones((1, 1), bool)] * len(images)
    missing = [image for image in images if image not in suspect.outlines]
    for start in range(0, len(missing), OUTLINES_AT_ONCE):
        part = missing[start : start + OUTLINES_AT_ONCE]
        regions = torch.from_numpy(regions_in_images(scan, reader, suspect, np.array(part)))
        small = F.adaptive_max_pool2d(regions, min(OUTLINE_SIDE, regions.shape[1])).numpy() > 0.5
        suspect.outlines.update(zip(part, small))
    return [suspect.outlines[image] for image in images]


def subject_segmenter(scan: ScanResult, reader: ImageReader) -> SubjectSegmenter:
    """It is fitted once, on pictures of all classes, and kept in the scan."""
    if scan.subjects is None:
        pictures = [reader.picture(image) for image in subject_sample(scan)]
        scan.subjects = SubjectSegmenter.of(pictures, reader.model.device)
    return scan.subjects


def subject_sample(scan: ScanResult) -> np.ndarray:
    return scan.shuffled(scan.searched, 0)[:N_SUBJECT_PICTURES]


def part_regions(maps: list[Tensor], thresholds: list[float], size: torch.Size) -> Tensor:
    """Where the first map is near its peak, or any further map exceeds its threshold; with a margin.

    The maps and the result are images x 1 x height x width.
    """
    main, *further = (F.interpolate(each, size, mode="bilinear") for each in maps)
    peaks = main.amax((2, 3), keepdim=True)
    floors = main.amin((2, 3), keepdim=True)
    inside = main >= torch.where(peaks > 0, PEAK_SHARE * peaks, torch.lerp(floors, peaks, PEAK_SHARE))
    for each, threshold in zip(further, thresholds, strict=True):
        inside |= each > threshold
    return _widened(inside, PART_MARGIN)


def _layers(scan: ScanResult, suspect: Suspect) -> list[str]:
    concepts = [suspect.concept, *(concept for concept, _ in suspect.parts)]
    return list(dict.fromkeys(layer for concept in concepts for layer in scan.detector(concept).layers))


def _local_regions(scan: ScanResult, suspect: Suspect, grids: Grids, size: torch.Size) -> np.ndarray:
    """A mark's region is empty in an image that does not carry it."""
    detector = scan.detector(suspect.concept)
    maps = detector.maps_from(grids).cpu()
    if not isinstance(detector, MarkDetector):
        part_maps = [scan.detector(concept).maps_from(grids).cpu() for concept, _ in suspect.parts]
        return part_regions([maps, *part_maps], [threshold for _, threshold in suspect.parts], size)[:, 0].numpy()
    is_carrier = detector.strengths(maps) > suspect.threshold
    cells = torch.from_numpy(outlines(maps[:, 0], detector.usual_cells))[:, None] & is_carrier[..., None, None]
    return _widened(F.interpolate(cells.float(), size, mode="bilinear") > 0.5, MARK_MARGIN)[:, 0].numpy()


def _widened(inside: Tensor, margin: float) -> Tensor:
    from scipy.ndimage import maximum_filter

    width = 2 * max(round(margin * min(inside.shape[2:])), 1) + 1
    return torch.from_numpy(maximum_filter(inside.cpu().numpy(), (1, 1, width, width))).to(inside.device).float()
