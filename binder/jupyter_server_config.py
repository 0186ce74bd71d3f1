"""For `make lab` and Binder. A widget dies with its kernel, and a saved one would reopen as an error."""

from typing import Any

VIEW = "application/vnd.jupyter.widget-view+json"


def without_widgets(model: dict[str, Any], **_: Any) -> None:
    """Changes what is saved, and not what is on the screen."""
    if model["type"] == "notebook":
        for output in (output for cell in model["content"]["cells"] for output in cell.get("outputs", [])):
            if VIEW in output.get("data", {}):
                output["data"] = {"text/plain": "Run this cell to use the widget."}


c.ContentsManager.pre_save_hook = without_widgets  # noqa: F821
