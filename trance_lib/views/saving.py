"""A box to save from, which never replaces a file unasked."""

import re
from collections.abc import Callable
from html import escape
from pathlib import Path

import ipywidgets as widgets

from .._utils.files import checked_destination


def file_name_for(label: str) -> str:
    """A class's name as the name of a file."""
    words = re.findall(r"\w+", label)
    return f"{'-'.join(words)[:60] or 'explainer'}.trance"


class SaveBar(widgets.HBox):
    """A file's name, a button, and beside them whatever there is to say."""

    def __init__(self, name: str, write: Callable[[Path], None]) -> None:
        self.path = widgets.Text(name, description="File")
        self.save = widgets.Button(description="Save with names")
        self.replace = widgets.Button(description="Replace it", layout={"display": "none"})
        self.message = widgets.HTML()
        self._write, self._written, self._offered = write, set[tuple[Path, int]](), name
        super().__init__([self.path, self.save, self.replace, self.message], layout={"flex_flow": "row wrap"})
        self.save.on_click(lambda _: self._attempt(may_replace=False))
        self.replace.on_click(lambda _: self._attempt(may_replace=True))
        self.path.observe(lambda _: self._say(""), "value")

    def forget(self, name: str) -> None:
        """From now on there is something else to save, which may not replace what was saved before."""
        self.path.value, self._offered = name if self.path.value == self._offered else self.path.value, name
        self._written.clear()
        self._say("")

    def _attempt(self, may_replace: bool) -> None:
        name = self.path.value.strip()
        try:
            path = checked_destination(name or ".")
            if path.exists() and not may_replace and (path, path.stat().st_mtime_ns) not in self._written:
                return self._say(f"{name} exists already. Type another name, or replace it.", asking=True)
            self._write(path)
            self._written.add((path, path.stat().st_mtime_ns))
            self._say(f"Saved to {name}.")
        except (OSError, ValueError) as error:
            self._say(f"Not saved: {getattr(error, 'strerror', None) or error}")

    def _say(self, text: str, asking: bool = False) -> None:
        self.message.value = text and f'<span role="status">{escape(text)}</span>'
        self.replace.layout.display = None if asking else "none"
