"""Shortcuts: planting one whose place is known, and checking that a concept finds it."""

from .marks import Mark, on_the_mark
from .planting import Planted

__all__ = ["Mark", "Planted", "on_the_mark"]
