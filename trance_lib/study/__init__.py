"""Experiments over a grid of models and classes: the runs too long for a notebook."""

from .inventory import Inventory
from .plan import Plan, read_plan
from .runner import Results, prepare_study, run_study

__all__ = ["Inventory", "Plan", "Results", "prepare_study", "read_plan", "run_study"]
