"""What suspects are called: by their numbers, by the user's names, or by a model's suggestions."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ...concepts.naming import Vocabulary, name_galleries
from ...concepts.prototypes import Gallery
from ...models.encoders import NAMER, load_namer
from ...utils.torch_state import plain_torch
from ..result import AuditResult
from ..suspects import by_priority

MAX_NAMED = 16  # suspects, and as many mistakes. It bounds the time.


def suspect_name(number: int, gallery: Gallery) -> str:
    """A suggested name is marked as a model's."""
    if gallery.name:
        return f"{gallery.name} ({number})"
    if gallery.suggestion:
        return f"{gallery.suggestion}? ({number}, model-labelled)"
    return f"suspect {number}"


def named_galleries(result: AuditResult, numbers: Iterable[int]) -> list[Gallery]:
    """The galleries of these suspects, each under its suspect's name."""
    suspects = [result.suspects[number] for number in numbers]
    return [replace(result.scan.galleries[suspect.concept], name=suspect.name) for suspect in suspects]


@plain_torch()
def suggest_names(
    result: AuditResult, vocabulary: Vocabulary | None = None, most: int = MAX_NAMED, namer: str | Path = NAMER
) -> None:
    """Store a suggestion in the galleries of the leading suspects and of the confirmed mistakes."""
    leading = [result.suspects[number] for number in by_priority(result.suspects)[:most]]
    galleries = [result.scan.galleries[suspect.concept] for suspect in leading]
    galleries += [mistake.gallery for mistake in result.mistakes if mistake.is_confirmed][:most]
    if galleries:
        name_galleries(galleries, vocabulary, load_namer(str(namer), result.model.device))
