"""Phrases that several error messages share."""

import difflib
from collections.abc import Iterable


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """Say that `name` is no known `kind`, with the likeliest intention and the valid names."""
    names = list(valid)
    close = difflib.get_close_matches(str(name), names, n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return f"Unknown {kind} {name!r}.{guess} Choose from: {', '.join(names)}."


def first_line(text: object) -> str:
    """Of an error's message, to fit in one of ours."""
    return str(text).strip().partition("\n")[0]
