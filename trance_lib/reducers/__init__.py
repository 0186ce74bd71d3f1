"""Reducers turn rows of activations into concept codes and back.

rows     n x c    X, one activation vector a row
codes    n x k    Z, how much of each of k concepts a row holds
vectors  k x c    W, the concepts of a linear reducer: X ≈ Z W
"""

import importlib
import pkgutil

from .aligned_nmf import AlignedNMF
from .aligned_vae import AlignedVAE
from .base import Context, FitWarning, LinearReducer, Reducer
from .face import FACE
from .kmeans import KMeans
from .merged import Merged
from .nmf import NMF
from .null import ConstantMean, RandomVectors
from .pca import PCA
from .registry import register
from .sae import SAE
from .sparse import Sparse
from .vae import VAE

# A new file in this folder registers its reducer without being listed here.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = [
    "FACE",
    "NMF",
    "PCA",
    "SAE",
    "VAE",
    "AlignedNMF",
    "AlignedVAE",
    "ConstantMean",
    "Context",
    "FitWarning",
    "KMeans",
    "LinearReducer",
    "Merged",
    "RandomVectors",
    "Reducer",
    "Sparse",
    "register",
]
