"""The ways in which a user points at concepts: by number, by name, or with a mask."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .prototypes import Gallery

Concept = int | str
Selection = Concept | Iterable[Concept] | Iterable[bool]


def concept_number(concept: Concept, galleries: Sequence[Gallery], kind: str = "concept") -> int:
    """The number of one concept."""
    if isinstance(concept, str):
        named = [gallery.concept for gallery in galleries if gallery.name and gallery.name == " ".join(concept.split())]
        if len(named) > 1:
            raise ValueError(f"{kind.capitalize()}s {named} are all called {concept!r}: give the number.")
        if not named:
            names = ", ".join(repr(gallery.name) for gallery in galleries if gallery.name) or "none yet"
            raise ValueError(f"There is no {kind} {concept!r}: give a number, or one of the names ({names}).")
        return named[0]
    if isinstance(concept, bool) or not isinstance(concept, numbers.Integral) or not 0 <= concept < len(galleries):
        raise ValueError(f"There is no {kind} {concept!r}: they run from 0 to {len(galleries) - 1}.")
    return int(concept)


def concept_numbers(selection: Selection, galleries: Sequence[Gallery], kind: str = "concept") -> list[int]:
    """The numbers of one concept or several. A pandas mask goes by its index, since the tables are sorted."""
    plain: Any = selection.tolist() if hasattr(selection, "tolist") else selection
    items = list(plain) if isinstance(plain, Iterable) and not isinstance(plain, str) else [plain]
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if hasattr(selection, "iloc"):
            items = [concept for concept, chosen in selection.items() if chosen]  # type: ignore[union-attr]
        elif len(items) == len(galleries):
            items = np.flatnonzero(items).tolist()
        else:
            raise ValueError(f"A mask needs an entry for each of the {len(galleries)} {kind}s, not {len(items)}.")
    return [concept_number(item, galleries, kind) for item in items]
