"""Running the notebooks, and a profile's study, from start to end."""

from .profiles import Profile, load_profile
from .series import all_notebooks, find_notebook

__all__ = ["Profile", "all_notebooks", "find_notebook", "load_profile"]
