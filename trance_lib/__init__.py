"""Concept explanations of image classifiers: a companion to TraNCE and FACE."""

from . import _compat
from .audit import Audit
from .explainer import ConceptDictionary, Explainer
from .images import load_images
from .models import load_model

__all__ = ["Audit", "ConceptDictionary", "Explainer", "load_images", "load_model"]
__version__ = "0.1.0"
__getattr__ = _compat.old_names(__name__)
