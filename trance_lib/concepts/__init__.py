"""What lies between a reducer and a dictionary: the rows to fit on, the examples, and the way through the head."""

from .bottleneck import Bottleneck
from .prototypes import Example, Gallery
from .record import Concepts
from .samplers import Patches, Positions, Sampler, Segments
from .subconcepts import Subconcepts, split_concept

__all__ = [
    "Bottleneck",
    "Concepts",
    "Example",
    "Gallery",
    "Patches",
    "Positions",
    "Sampler",
    "Segments",
    "Subconcepts",
    "split_concept",
]
