"""The proof: change a suspect's pixels in held-out images, and see what the network does."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..images.decoding import packed
from ..models.activations import BATCH_SIZE
from .labelled import in_turns
from .readings import Readings
from .regions import elsewhere, hidden, pasted, regions_of
from .suspects import Suspect

RELIED_ON, NOT_RELIED_ON, INCONCLUSIVE, NOT_TESTED = "relied on", "not relied on", "inconclusive", "not tested"
NO_PLACE = "It is a look of the whole picture, with no place to cut out."

LEAST_IMAGES, MOST_IMAGES = 10, 40  # in one test
DONORS = 16
EVERYWHERE = 0.5  # of the picture: a region so large leaves no room for a control
CONFIDENCE = 0.975  # each of two intervals, so that both hold 95 times in 100
DOUBT = 0.25
MOST_PASSES = 5 * MOST_IMAGES + 3 * DONORS  # of the network, for one suspect


class Interval(NamedTuple):
    """A mean, with its limits."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Change:
    """One edit of some held-out images. Probabilities are those of the suspect's class."""

    images: np.ndarray
    edited: np.ndarray  # each image's probability after the edit,
    control: np.ndarray  # and after the same edit of a control region
    predicted: np.ndarray  # after the edit
    features: np.ndarray  # what the last layer read after the edit
    pictures: list[bytes]  # a typical image: as it is, edited, and its control

    def effect(self) -> Interval:
        """What the edit does to the probability, beyond what the control does."""
        return interval(self.edited - self.control)


@dataclass(frozen=True, eq=False)
class PixelTest:
    """A suspect hidden where it is, and pasted where it was not. A part that could not be done is None."""

    hide: Change | None = None
    paste: Change | None = None
    move: np.ndarray | None = None  # what pasting it adds to the last layer's inputs, in images that were fitted on
    note: str = ""
    passes: int = 0

    def verdict(self, least_effect: float) -> str:
        """Hiding what is relied on lowers the class's probability, and pasting it raises that."""
        hide, paste = (change and change.effect() for change in (self.hide, self.paste))
        if (hide and hide.high < -least_effect) or (paste and paste.low > least_effect):
            return RELIED_ON
        if hide and paste and all(-least_effect < each.low and each.high < least_effect for each in (hide, paste)):
            return NOT_RELIED_ON
        return INCONCLUSIVE if hide or paste else NOT_TESTED


def interval(differences: np.ndarray) -> Interval:
    """Student's. Probabilities stick at 0 and 1, and a few images that all stay put show little about the next.
    So two made-up differences of ±`DOUBT` widen it."""
    from scipy.stats import t

    n, mean = len(differences), float(np.mean(differences))
    spread = np.sqrt((np.square(differences - mean).sum() + 2 * DOUBT**2) / (n - 1))
    reach = float(t.ppf((1 + CONFIDENCE) / 2, n - 1) * spread / np.sqrt(n))
    return Interval(mean, mean - reach, mean + reach)


@torch.no_grad()
def run_pixel_test(readings: Readings, suspect: Suspect, seed: int) -> PixelTest:
    """It takes at most `MOST_PASSES` forward passes."""
    if not readings.detector(suspect.concept).are_local:
        return PixelTest(note=NO_PLACE)
    bench = _Bench(readings, suspect, seed)
    carried, own, held = suspect.carried(readings), readings.labels == suspect.label, readings.held
    donors = bench.some(carried & own & ~held, DONORS)
    if not len(donors):
        return PixelTest(note="None of its class's images that were fitted on carries it.")
    patches = bench.patches(donors, bench.some(~carried & own & ~held, DONORS))
    if patches.regions.mean((1, 2, 3)).median() > EVERYWHERE:
        return PixelTest(note="It lies all over the picture, with no place to cut out.", passes=bench.passes)

    carriers, others = bench.some(carried & own & held, MOST_IMAGES), bench.some(~carried & ~own & held, MOST_IMAGES)
    needs = {
        "Hiding it": (carriers, "of its class that carry it"),
        "Pasting it": (others, "of other classes without it"),
    }
    lacks = [
        f"{what} needs {LEAST_IMAGES} held-out images {which}, and there are {len(images)}."
        for what, (images, which) in needs.items()
        if len(images) < LEAST_IMAGES
    ]
    hide = bench.hide(carriers) if len(carriers) >= LEAST_IMAGES else None
    paste = bench.paste(others, patches) if len(others) >= LEAST_IMAGES else None
    move = bench.move(bench.some(~carried & ~held, DONORS), patches)
    return PixelTest(hide, paste, move, " ".join(lacks), bench.passes)


class _Patches(NamedTuple):
    """What is pasted: a region of a carrier, or as its control that region of a picture that has no suspect there."""

    carriers: Tensor
    controls: Tensor
    regions: Tensor

    def into(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        turns = torch.arange(len(inputs)) % len(self.regions)
        regions = self.regions[turns]
        return pasted(inputs, self.carriers[turns], regions), pasted(inputs, self.controls[turns], regions)


class _Result(NamedTuple):
    probabilities: np.ndarray
    predicted: np.ndarray
    features: np.ndarray


class _Bench:
    """Runs one suspect's edits, and counts the passes."""

    def __init__(self, readings: Readings, suspect: Suspect, seed: int) -> None:
        self._readings, self._label, self._thresholds = readings, suspect.label, [part[1] for part in suspect.parts]
        self._detectors = [readings.detector(concept) for concept in [suspect.concept, *dict(suspect.parts)]]
        self._order, self._generator = in_turns(readings.labels, seed), np.random.default_rng(seed)
        self.passes = 0

    def some(self, among: np.ndarray, most: int) -> np.ndarray:
        return self._order[among[self._order]][:most]

    def patches(self, donors: np.ndarray, plain: np.ndarray) -> _Patches:
        """The control comes from the same class, since what lies around a mark is pasted with it."""
        carriers = self._readings.inputs(donors)
        regions = self._regions(carriers)
        if len(plain):
            return _Patches(carriers, self._readings.inputs(np.resize(plain, len(donors))), regions)
        shifted = [each.roll(elsewhere(region, self._generator), (1, 2)) for each, region in zip(carriers, regions)]
        return _Patches(carriers, torch.stack(shifted), regions)

    def hide(self, images: np.ndarray) -> Change:
        inputs = self._readings.inputs(images)
        regions = self._regions(inputs)
        controls = torch.stack([region.roll(elsewhere(region, self._generator), (1, 2)) for region in regions])
        return self._change(images, inputs, hidden(inputs, regions), hidden(inputs, controls))

    def paste(self, images: np.ndarray, patches: _Patches) -> Change:
        inputs = self._readings.inputs(images)
        return self._change(images, inputs, *patches.into(inputs))

    def move(self, images: np.ndarray, patches: _Patches) -> np.ndarray | None:
        if not (len(images) and self._readings.features.size):
            return None
        edited, control = map(self._run, patches.into(self._readings.inputs(images)))
        return (edited.features - control.features).mean(0)

    def _change(self, images: np.ndarray, inputs: Tensor, edited: Tensor, control: Tensor) -> Change:
        result, of_control = self._run(edited), self._run(control)
        typical = np.argsort(result.probabilities - of_control.probabilities)[len(images) // 2]
        pictures = [
            packed(self._readings.model.preprocess.picture(each[typical])) for each in (inputs, edited, control)
        ]
        return Change(
            images, result.probabilities, of_control.probabilities, result.predicted, result.features, pictures
        )

    def _regions(self, inputs: Tensor) -> Tensor:
        self.passes += len(inputs)
        layers = list({detector.layer for detector in self._detectors})
        seen = [self._readings.look(batch, layers).grids for batch in inputs.split(BATCH_SIZE)]
        maps = [torch.cat([each.maps(grids[each.layer]) for grids in seen]).cpu() for each in self._detectors]
        return regions_of(maps, self._thresholds, inputs.shape[2:])

    def _run(self, inputs: Tensor) -> _Result:
        self.passes += len(inputs)
        seen = [self._readings.look(batch, []) for batch in inputs.split(BATCH_SIZE)]
        probabilities = self._readings.model.probabilities(torch.cat([each.logits for each in seen])).cpu().numpy()
        features = torch.cat([each.features for each in seen]).cpu().numpy()
        return _Result(probabilities[:, self._label], probabilities.argmax(1), features)
