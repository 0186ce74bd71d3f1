"""Checks on the sections of a profile."""

from typing import Any

from .messages import unknown


def checked_mapping(section: Any, where: str, keys: list[str] | None = None) -> dict[str, Any]:
    """The section as a dictionary, with no key beyond `keys`. An empty one is allowed."""
    if not isinstance(section, dict | None):
        raise ValueError(f"The {where} must be lines of `key: value`, not {section!r}.")
    for key in section or {}:
        if keys is not None and key not in keys:
            raise ValueError(f"In the {where}: {unknown('key', key, keys)}")
    return {str(key): value for key, value in (section or {}).items()}


def check_like(name: str, value: Any, default: Any) -> None:
    """Refuse a value of another kind than its default, such as a number in quotes."""
    kinds = {int: (int,), float: (int, float), list: (list,), tuple: (list,), bool: (bool,)}.get(type(default))
    if kinds and type(value) not in kinds:
        example = list(default) if isinstance(default, tuple) else default
        raise ValueError(f"The profile gives {name!r} as {value!r}, but it must be like its default, {example!r}.")
