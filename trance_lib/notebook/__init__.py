"""What all notebooks share: their photographs, figures and tables, stored numbers, and the exercises' tests."""

from .data import five_classes, photographs
from .exercises import check
from .outputs import Outputs, readable, show
from .parameters import begin, require_count
from .stored import StoredRun

__all__ = [
    "Outputs",
    "StoredRun",
    "begin",
    "check",
    "five_classes",
    "photographs",
    "readable",
    "require_count",
    "show",
]
