"""Measurements that help a reader to judge a suspect. They prove nothing."""

from itertools import pairwise

import numpy as np
from PIL import Image

from ..intervene.real_groups import MIN_GROUP_SIZE
from ..scan import ScanResult
from ..suspects import Suspect

# These three are shares of the picture's side, set by hand on planted marks.
MAX_SAME_PLACE_DISTANCE = 0.15
PATCH_RADIUS = 0.09
SEARCH_RADIUS = 0.16  # of the window in which a patch is sought
N_COMPARED_CARRIERS = 10  # for time

# A hint is put in words from this value on. These are judgements.
HINT_THRESHOLDS = {"same_place": 0.8, "same_edge": 0.8, "same_pixels": 0.6, "same_direction": 0.6}
HINT_WORDS = {
    "same_place": "always in the same place",
    "same_edge": "always at the picture's edge",
    "same_pixels": "nearly the same pixels in every image",
    "same_direction": "the same effect on the features in several classes",
}


def measure_hints(scan: ScanResult, suspect: Suspect) -> dict[str, float]:
    """A hint that cannot be measured is NaN. `Audit.suspects` explains each."""
    carried = suspect.carried(scan) & scan.searched
    carriers = np.flatnonzero(carried & (scan.labels == suspect.label))
    hints = dict.fromkeys([*HINT_THRESHOLDS, "off_centre"], np.nan)
    hints["same_direction"] = _same_direction(scan, suspect.label, carried)
    if scan.detector(suspect.concept).are_local and len(carriers) >= MIN_GROUP_SIZE:
        peaks = scan.peaks[carriers, suspect.concept].astype(float)
        usual_place = np.median(peaks, axis=0)
        hints["same_place"] = float((np.abs(peaks - usual_place).max(1) <= MAX_SAME_PLACE_DISTANCE).mean())
        # In a coarse map, most cells touch the edge.
        if min(scan.top_images[suspect.concept].maps.shape[1:]) >= 1 / MAX_SAME_PLACE_DISTANCE:
            hints["same_edge"] = _same_edge(peaks)
        hints["off_centre"] = float(np.abs(usual_place - 0.5).max())
        hints["same_pixels"] = _same_pixels([scan.thumbnail(image) for image in carriers[:N_COMPARED_CARRIERS]], peaks)
    return hints


def in_words(hints: dict[str, float]) -> list[str]:
    return [words for name, words in HINT_WORDS.items() if _is_high(hints, name)]


def is_fixed_at_edge(hints: dict[str, float]) -> bool:
    """Whether a suspect lies where a camera or a scanner leaves its traces, and a subject seldom is."""
    return _is_high(hints, "same_edge")


def seems_overlaid(hints: dict[str, float]) -> bool:
    """Whether a suspect varies too little to be part of the scene. A subject is often central, so that is ignored."""
    has_fixed_place = _is_high(hints, "same_place") and hints["off_centre"] > MAX_SAME_PLACE_DISTANCE
    return has_fixed_place or _is_high(hints, "same_pixels")


def first_in_its_place(scan: ScanResult, suspects: list[Suspect]) -> list[int | None]:
    """For each suspect that seems overlaid: the first such suspect of its class that peaks in the same place.

    A mark that varies, such as a date, may be split among several concepts.
    """
    carried = {number: each.carried(scan) for number, each in enumerate(suspects) if seems_overlaid(each.hints)}

    def coincide(first: int, second: int) -> bool:
        if suspects[first].label != suspects[second].label:
            return False
        concepts = [suspects[first].concept, suspects[second].concept]
        peaks = scan.peaks[:, concepts][carried[first] & carried[second]].astype(float)
        distances = np.abs(peaks[:, 0] - peaks[:, 1]).max(1)
        return len(distances) >= MIN_GROUP_SIZE and bool(np.median(distances) <= MAX_SAME_PLACE_DISTANCE)

    firsts: list[int | None] = [None] * len(suspects)
    for number in carried:
        firsts[number] = next((earlier for earlier in carried if earlier < number and coincide(earlier, number)), None)
    return firsts


def _is_high(hints: dict[str, float], name: str) -> bool:
    return bool(hints.get(name, np.nan) >= HINT_THRESHOLDS[name])


def _same_edge(peaks: np.ndarray) -> float:
    """The share of the peaks that lie at the edge, in their usual place or in a mirror image of it, as corners do."""
    folded = np.abs(peaks - 0.5)
    is_in_place = np.abs(folded - np.median(folded, axis=0)).max(1) <= MAX_SAME_PLACE_DISTANCE
    return float((is_in_place & (folded.max(1) >= 0.5 - MAX_SAME_PLACE_DISTANCE)).mean())


def _same_pixels(thumbnails: list[Image.Image], peaks: np.ndarray) -> float:
    """The median correlation between the fine detail around one carrier's peak and that around the next one's."""
    from scipy.ndimage import gaussian_filter
    from skimage.feature import match_template

    def detail_around_peak(carrier: int, radius: float) -> np.ndarray:
        grey = np.asarray(thumbnails[carrier].convert("L"), float)
        detail = grey - gaussian_filter(grey, 2)
        half_side = max(round(radius * min(grey.shape)), 1)
        top, left = (peaks[carrier] * grey.shape).astype(int)
        return np.pad(detail, half_side)[top : top + 2 * half_side, left : left + 2 * half_side]

    correlations = [
        match_template(detail_around_peak(second, SEARCH_RADIUS), detail_around_peak(first, PATCH_RADIUS)).max()
        for first, second in pairwise(range(len(thumbnails)))
    ]
    return float(np.median(correlations))


def _same_direction(scan: ScanResult, label: int, carried: np.ndarray) -> float:
    """The mean cosine between how a suspect shifts the features in its own class and in each other class."""
    if not scan.features.size:
        return np.nan
    shifts = {}
    for each in scan.classes:
        members = (scan.labels == each) & scan.searched
        if min((members & carried).sum(), (members & ~carried).sum()) >= MIN_GROUP_SIZE:
            shift = scan.features[members & carried].mean(0) - scan.features[members & ~carried].mean(0)
            shifts[each] = shift / max(np.linalg.norm(shift), 1e-20)
    own_shift = shifts.pop(label, None)
    if own_shift is None or not shifts:
        return np.nan
    return float(np.mean([own_shift @ shift for shift in shifts.values()]))
