"""Dictionaries and explainers as safetensors files. docs/file-format.md describes them. Nothing is pickled."""

from .concepts_file import Ranking, Saved, read, write
from .container import FORMAT, VERSION

__all__ = ["FORMAT", "VERSION", "Ranking", "Saved", "read", "write"]
