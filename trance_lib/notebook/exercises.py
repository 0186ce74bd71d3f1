"""The supplied tests of the exercises. Their cases, worked out on paper, are in data/exercises.yaml."""

from collections.abc import Callable
from typing import Any

import numpy as np
import yaml

from .. import bundled
from ..utils.messages import unknown

TOLERANCE = 1e-3  # the expected values are written with four decimals


def check(function: Callable[..., Any]) -> None:
    """Test a reader's function, and print either that it passes or the first case that it fails, with a hint.

    Parameters
    ----------
    function : callable
        Its name says which exercise it answers.
    """
    exercises = yaml.safe_load((bundled.DATA / "exercises.yaml").read_bytes())
    name = getattr(function, "__name__", repr(function))
    if name not in exercises:
        raise ValueError(unknown("exercise", name, exercises) + " Keep the name that the notebook gives the function.")
    cases = exercises[name]
    for number, case in enumerate(cases, 1):
        try:
            fault = _fault(function, case["given"], np.array(case["expected"], dtype=float))
        except NotImplementedError:
            print(f"{name} is not written yet. Fill in its body, and run this cell again.")
            return
        if fault:
            arguments = ", ".join(f"{key}={value}" for key, value in case["given"].items())
            print(f"Case {number} of {len(cases)} fails: {name}({arguments})\n{fault}\nHint: {case['hint']}")
            return
    print(f"{name} passes all {len(cases)} cases.")


def _fault(function: Callable[..., Any], given: dict[str, Any], expected: np.ndarray) -> str | None:
    """What is wrong with the function's result for these arguments, if anything."""
    arguments = [np.array(value) if isinstance(value, list) else value for value in given.values()]
    try:
        with np.errstate(all="ignore"):  # A NaN is reported below, with the case's hint.
            result = function(*arguments)
    except NotImplementedError:
        raise
    except Exception as error:
        return f"It raises {type(error).__name__}: {error}"
    if result is None:
        return "It returns nothing. Is `return` missing?"
    for (key, value), argument in zip(given.items(), arguments):
        if not np.array_equal(value, argument):
            return f"It changes its argument `{key}`. Work on a copy."
    try:
        result = np.array(result, dtype=float)
    except (TypeError, ValueError):
        return f"It returns {result!r}, which is neither a number nor an array of numbers."
    if result.shape != expected.shape:
        return f"It returns the shape {result.shape}, and should return {expected.shape}."
    if not np.allclose(result, expected, rtol=0, atol=TOLERANCE):
        return f"It returns {result.round(4).tolist()}, and should return {expected.tolist()}."
    return None
