"""A suspect is a concept that is more common in one class's images than in the others."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .detect.statistics import carrier_threshold
from .intervene.edits import ImageEdit
from .intervene.pixel_tests import PixelTest
from .scan import ScanResult

# The kinds of suspect. Saved audits hold these words, and `OWN_EDIT`.
MARK = "mark"  # nearly the same pixels in every carrier, such as a stamp
LOOK = "look"  # an adjustment of the whole picture, such as a tint
BACKGROUND = "background"
PART = "part"  # any other concept that has a location
ATTRIBUTE = "attribute"  # any other concept of the whole picture
COLUMN = "group"  # some groups of a column in the user's table
OWN_EDIT = "an edit of your own"  # the `about` of a suspect that `Audit.add_edit` made

# A prevalence gap is the share of a class that carries a suspect, minus the share of the other images that do.
MIN_PREVALENCE_GAP = 0.1  # a judgement: the rarest shortcut that is sought
# These two decide every claim that the model fails on a group of real images.
FALSE_DISCOVERY_RATE = 0.05  # by convention
MIN_ACCURACY_LOSS = 0.15  # a judgement: about the least that a hundred held-out images of a group can show


class Association(NamedTuple):
    """What `confirm` measured."""

    correlation: float  # with the model's margin, within classes
    p_value: float  # adjusted for the number of suspects
    loss: float  # of accuracy, on the images that break the suspect's pattern


@dataclass(eq=False)
class Suspect:
    """One concept, as a possible shortcut for one class."""

    label: int  # the class, as an index into the model's outcomes
    concept: int
    threshold: float  # Images in which the concept is stronger than this are its carriers.
    separation: float  # Suspects are ranked by this.
    layers: list[str]  # the layers in which the same thing was detected
    hints: dict[str, float] = field(default_factory=dict)
    test: PixelTest | None = None
    parts: list[tuple[int, float]] = field(default_factory=list)  # other concepts of the same thing, and thresholds
    kind: str = PART
    name: str = ""
    about: str = ""  # a description in a few words
    edit: ImageEdit | None = None  # made when it is first needed, unless the detector supplied it
    outlines: dict[int, np.ndarray] = field(default_factory=dict, repr=False)  # its region, by image
    association: Association | None = None  # None for most parts and backgrounds, and in an audit of an earlier release

    @property
    def is_confirmed(self) -> bool:
        """Whether the model surely does worse where the pattern breaks, and by enough to matter."""
        if self.association is None:
            return False
        correlation, p_value, loss = self.association
        return correlation > 0 and p_value < FALSE_DISCOVERY_RATE and loss >= MIN_ACCURACY_LOSS

    def importance(self, scan: ScanResult) -> float:
        """From 0 to 1: how strongly it goes both with its class and with the model's output."""
        correlation = self.association.correlation if self.association else 0.0
        return max(correlation, 0.0) * max(self.prevalence_gap(scan), 0.0)

    def carried(self, scan: ScanResult) -> np.ndarray:
        """Whether each image is a carrier."""
        return scan.strengths[:, self.concept] > self.threshold

    def follows_pattern(self, scan: ScanResult) -> np.ndarray:
        """Whether each image is a carrier of its class, or a non-carrier of another."""
        return self.carried(scan) == (scan.labels == self.label)

    def prevalence_gap(self, scan: ScanResult, among: np.ndarray | slice = slice(None)) -> float:
        carried = self.carried(scan)[among]
        in_class = scan.labels[among] == self.label
        return float(carried[in_class].mean() - carried[~in_class].mean())


def suspect_of(scan: ScanResult, label: int, concept: int) -> Suspect:
    """Make a concept a suspect of a class, with a threshold from the searched images."""
    strengths = scan.strengths[scan.searched, concept]
    threshold, separability = carrier_threshold(strengths, scan.labels[scan.searched] == label)
    detector = scan.detector(concept)
    suspect = Suspect(label, concept, threshold, 0.0, [detector.layer], kind=PART if detector.are_local else ATTRIBUTE)
    # A concept that is either present or absent, as a mark is, ranks above one that varies gradually, as fur does.
    suspect.separation = suspect.prevalence_gap(scan, scan.searched) * separability
    return suspect


def ranks_in_class(suspects: list[Suspect]) -> list[int]:
    """Each suspect's place among those of its class, from 1."""
    counts = Counter[int]()
    ranks = []
    for suspect in suspects:
        counts[suspect.label] += 1
        ranks.append(counts[suspect.label])
    return ranks


def by_priority(suspects: list[Suspect]) -> list[int]:
    """The suspects' numbers: marks, looks and confirmed ones, then each class's first, its second, and so on."""
    ranks = ranks_in_class(suspects)

    def priority(number: int) -> tuple[bool, int, float]:
        suspect = suspects[number]
        return not (suspect.kind in (MARK, LOOK) or suspect.is_confirmed), ranks[number], -suspect.separation

    return sorted(range(len(suspects)), key=priority)
