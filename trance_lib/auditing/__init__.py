"""Shortcuts: planting one whose place is known, and checking that a concept finds it."""

from .marks import Mark, on_the_mark

__all__ = ["Mark", "on_the_mark"]
