"""The object that both wrote a notebook's files and checked its numbers."""

from ..notebook import Outputs, StoredRun


class Page(Outputs, StoredRun):
    def __init__(self, name: str, out: str | None) -> None:
        Outputs.__init__(self, out)
        StoredRun.__init__(self, name)
