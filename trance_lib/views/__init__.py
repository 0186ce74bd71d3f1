"""Figures. Each function returns a matplotlib Figure and leaves pyplot and its global style alone."""

from . import bessel, concepts, curves, diagrams, export, pictures, scores, studies, style

__all__ = ["bessel", "concepts", "curves", "diagrams", "export", "pictures", "scores", "studies", "style"]
