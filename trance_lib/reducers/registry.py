"""The one list of reducers, which both the methods' names and the saved files go by."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Class = TypeVar("Class", bound=type)


class Offer(NamedTuple):
    """A reducer that is a method by itself: fitted on positions, and ranked by derivative."""

    reducer: Callable[[int], Any]
    n_concepts: int


REDUCERS: dict[str, type] = {}
OFFERS: dict[str, Offer] = {}


def register(method: str | None = None, n_concepts: int = 32) -> Callable[[Class], Class]:
    """Let a reducer's saved files load by themselves. It must be a dataclass whose fields are its settings.

    With `method`, that name stands for it wherever a method is asked for, with `n_concepts` by default.
    """

    def registered(reducer: Class) -> Class:
        earlier = REDUCERS.get(reducer.__name__, reducer)
        if earlier.__module__ != reducer.__module__:  # the same module is a notebook's cell, run again
            raise ValueError(f"{earlier.__module__} has registered a {reducer.__name__} already: rename yours.")
        REDUCERS[reducer.__name__] = reducer
        if method is not None:
            OFFERS[method] = Offer(reducer, n_concepts)
        return reducer

    return registered
