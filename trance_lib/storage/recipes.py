"""Reducers and methods as JSON. Code is never stored: a part that is the user's own must be passed in again."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from ..concepts.fitting import own_copy
from ..concepts.samplers import Patches, Positions, Segments
from ..importance import derivative, sobol, tcav
from ..methods import Method, as_method, known_methods
from ..reducers import Reducer
from ..reducers.registry import REDUCERS

Recipe = dict[str, Any]

_SAMPLERS: dict[str, type] = {sampler.__name__: sampler for sampler in (Positions, Patches, Segments)}
_IMPORTANCES = {importance.__name__: importance for importance in (derivative, sobol, tcav)}


def describe_reducer(reducer: Any) -> Recipe:
    """Its class's name and its settings, which are None unless the class is registered."""
    name = type(reducer).__name__
    if REDUCERS.get(name) is not type(reducer):
        return {"reducer": name, "settings": None}
    settings = {field.name: getattr(reducer, field.name) for field in dataclasses.fields(reducer)}  # type: ignore[arg-type]
    inner = {key: describe_reducer(value) for key, value in settings.items() if isinstance(value, Reducer)}
    return {"reducer": name, "settings": settings | inner}


def build_reducer(recipe: Recipe, own: Reducer | None) -> Reducer:
    """A new, unfitted reducer. `own` stands in for one that is not registered."""
    if recipe["settings"] is None or recipe["reducer"] not in REDUCERS:
        if own is None:
            raise ValueError(f"The file was made with your own reducer: pass a new {recipe['reducer']} as reducer=.")
        return own
    settings = dict(recipe["settings"])
    for key, value in settings.items():
        if isinstance(value, dict) and "reducer" in value:
            settings[key] = build_reducer(value, own)
    return REDUCERS[recipe["reducer"]](**settings)


def describe_method(method: Method) -> Recipe:
    """What a method has besides its reducer. The user's own sampler or importance is None."""
    sampler: Any = method.sampler
    known_sampler = type(sampler) in _SAMPLERS.values()
    return {
        "n_concepts": method.n_concepts,
        "as_published": method == known_methods().get(method.name),
        "sampler": {"kind": type(sampler).__name__, **dataclasses.asdict(sampler)} if known_sampler else None,
        "importance": next((name for name, known in _IMPORTANCES.items() if known is method.importance), None),
    }


def build_method(name: str, recipe: Recipe | None, reducer: Reducer) -> Method:
    """The method around a loaded reducer. Format 1 has no `recipe`, so there the name decides."""
    if name in known_methods() and (recipe is None or recipe["as_published"]):
        return known_methods()[name]
    if recipe is None:
        return as_method(reducer)
    sampler: Any = _absent("sampler")
    if recipe["sampler"] is not None:
        settings = {key: tuple(value) if isinstance(value, list) else value for key, value in recipe["sampler"].items()}
        sampler = _SAMPLERS[str(settings.pop("kind"))](**settings)
    importance = _IMPORTANCES.get(recipe["importance"], _absent("importance"))
    return Method(name, partial(_another, reducer), recipe["n_concepts"], sampler, importance)


def _another(reducer: Any, n_concepts: int) -> Reducer:
    """A reducer with the same settings, to be fitted anew."""
    fields = {field.name for field in dataclasses.fields(reducer)} if dataclasses.is_dataclass(reducer) else set()
    if n_concepts and "n_concepts" in fields:
        return dataclasses.replace(reducer, n_concepts=n_concepts)
    return own_copy(reducer, sharing=[])


def _absent(part: str) -> Callable[..., Any]:
    def refuse(*_arguments: Any) -> NoReturn:
        raise ValueError(f"This was saved with your own {part}, and no file holds code: load it with method=.")

    return refuse
