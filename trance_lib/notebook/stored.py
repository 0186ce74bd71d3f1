"""Holding a notebook's numbers to those of a stored run, and its sentences to its numbers."""

import json
import os
from typing import Any

import numpy as np
import torch
from IPython.display import display

from .. import bundled
from ..utils.files import write_atomically

TF32_TOLERANCE = 0.02  # cuDNN rounds to ten bits, so on CUDA this is added to the relative and absolute tolerance


class StoredRun:
    """The numbers that a notebook gave with its default parameters, which are kept in data/expected.

    $TRANCE_STORED_RUN selects another stored run, such as "smoke". If $TRANCE_STORE_EXPECTED is set, this run's
    numbers replace the stored ones that they do not match.

    Attributes
    ----------
    changed : list of str
        The parameters that differ from those of the stored run.
    """

    def __init__(self, name: str, parameters: dict[str, Any] | None = None) -> None:
        self._variant = os.environ.get("TRANCE_STORED_RUN", "")
        self._file = bundled.DATA / "expected" / self._variant / f"{name}.json"
        self._stored = json.loads(self._file.read_bytes()) if self._file.exists() else {}
        self._is_storing = bool(os.environ.get("TRANCE_STORE_EXPECTED"))
        self._has_reported_change = False
        if self._is_storing and parameters is not None:
            self._stored["parameters"] = parameters
        stored_parameters = self._stored.get("parameters", {})
        self.changed = [key for key, value in (parameters or {}).items() if value != stored_parameters.get(key, value)]

    def expect(self, tolerance: float, **values: Any) -> None:
        """Compare numbers with the stored ones, and print a line for each.

        Training gives other digits on another processor, and nbval compares text exactly. So the line holds no
        digits of the result, and changes only when a number leaves the tolerance.
        """
        if self.changed:
            if not self._has_reported_change:
                print(f"Not compared with the stored run, which has other values of: {', '.join(self.changed)}.")
                self._has_reported_change = True
            return
        for name, value in values.items():
            measured = np.asarray(value, dtype=float)
            if self._is_storing and self._mismatch(name, measured, tolerance):
                self._stored[name] = measured.round(5).tolist()
            verdict = self._mismatch(name, measured, tolerance) or f"within {tolerance} of the stored run"
            print(f"{name}: {verdict}")
        if self._is_storing:
            write_atomically(self._file, json.dumps(self._stored, indent=1).encode() + b"\n")

    def claims(self, statements: dict[str, Any]) -> None:
        """Show sentences about this run as a paragraph. Each comes with the condition under which it is true.

        A false one is struck out where it stands. If $TRANCE_STRICT is set, as in the tests, it is an error in a run
        with the default parameters.
        """
        false_statements = [statement for statement, holds in statements.items() if not holds]
        is_default_run = not self.changed and not self._variant
        if false_statements and is_default_run and os.environ.get("TRANCE_STRICT"):
            raise AssertionError(f"These statements do not hold in this run: {' '.join(false_statements)}")
        sentences = []
        for statement in statements:
            if statement in false_statements:
                sentences.append(f"**True of the stored run, but not of this one:** <del>{statement}</del>")
            else:
                sentences.append(statement)
        paragraph = " ".join(sentences)
        display({"text/markdown": paragraph, "text/plain": paragraph}, raw=True)

    def _mismatch(self, name: str, measured: np.ndarray, tolerance: float) -> str | None:
        stored = np.asarray(self._stored.get(name, np.nan))
        if stored.shape != measured.shape:
            return f"CHANGED, from the stored run's shape {stored.shape} to {measured.shape}"
        extra_tolerance = TF32_TOLERANCE if torch.cuda.is_available() else 0
        if np.allclose(measured, stored, rtol=extra_tolerance, atol=tolerance + extra_tolerance):
            return None
        worst = np.abs(measured - stored).argmax()
        return f"CHANGED by more than {tolerance}, from {stored.flat[worst]:.3f} to {measured.flat[worst]:.3f}"
