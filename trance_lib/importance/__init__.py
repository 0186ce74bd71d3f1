"""How much each concept matters over a whole class: by derivative, Sobol index or TCAV."""

from .derivative import derivative
from .inputs import Importance, ImportanceInputs
from .sobol import sobol
from .tcav import tcav

__all__ = ["ImportanceInputs", "Importance", "derivative", "sobol", "tcav"]
