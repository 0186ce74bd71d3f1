"""For `make lab` and Binder: notebooks open without a change, and are saved without their widgets."""

from typing import Any

from ipykernel.ipkernel import IPythonKernel
from jupyter_client.kernelspec import get_kernel_spec
from jupyter_server.services.contents.largefilemanager import AsyncLargeFileManager

VIEW = "application/vnd.jupyter.widget-view+json"
KERNEL = "python3"


class ContentsForThisKernel(AsyncLargeFileManager):
    """JupyterLab writes its kernel's name and version into a notebook, and then counts the notebook as changed.

    So the notebook is handed over with those already in it. The file is not touched.
    """

    async def get(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        model = await super().get(*args, **kwargs)
        if model["type"] == "notebook" and model["content"]:
            metadata = model["content"]["metadata"]
            if metadata.get("kernelspec", {}).get("name") == KERNEL:
                metadata["kernelspec"]["display_name"] = get_kernel_spec(KERNEL).display_name
                metadata["language_info"] = IPythonKernel.language_info
        return model


def without_widgets(model: dict[str, Any], **_: Any) -> None:
    """A widget dies with its kernel, and a saved one would reopen as an error. What is on the screen stays."""
    if model["type"] == "notebook":
        for output in (output for cell in model["content"]["cells"] for output in cell.get("outputs", [])):
            if VIEW in output.get("data", {}):
                output["data"] = {"text/plain": "Run this cell to use the widget."}


c.ServerApp.contents_manager_class = ContentsForThisKernel  # noqa: F821
c.ContentsManager.pre_save_hook = without_widgets  # noqa: F821
