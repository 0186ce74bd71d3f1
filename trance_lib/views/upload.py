"""An upload button that takes large files.

Jupyter's server closes the kernel's socket on a message of over 10 MiB, so the browser sends a file in pieces.
"""

from typing import Any

import anywidget
import traitlets

MAX_UPLOAD_BYTES = 200_000_000
PIECE_BYTES = 2_000_000

_SCRIPT = """
function render({ model, el }) {
  const input = Object.assign(document.createElement("input"), { type: "file", accept: "image/*", hidden: true });
  const button = Object.assign(document.createElement("button"), { textContent: "Upload" });
  button.className = "jupyter-widgets jupyter-button widget-upload";
  button.title = `An image of up to ${MOST / 1e6} MB`;
  button.onclick = () => input.click();
  input.onchange = async () => {
    const [file] = input.files;
    if (!file) return;
    const about = { name: file.name, size: file.size };
    const sent = file.size > MOST ? 0 : file.size;
    for (let start = 0; start === 0 || start < sent; start += PIECE) {
      const piece = await file.slice(start, Math.min(start + PIECE, sent)).arrayBuffer();
      model.send({ ...about, first: start === 0, last: start + PIECE >= sent }, undefined, [piece]);
    }
    input.value = "";
  };
  el.append(button, input);
}
export default { render };
"""


class Upload(anywidget.AnyWidget):
    """`value` is as for ipywidgets' FileUpload. A file past the limit has its `size`, and no content."""

    _esm = f"const MOST = {MAX_UPLOAD_BYTES}, PIECE = {PIECE_BYTES};{_SCRIPT}"
    value = traitlets.Tuple()

    def __init__(self) -> None:
        super().__init__()
        self._received = bytearray()
        self.on_msg(self._receive)

    def _receive(self, _widget: Any, about: dict[str, Any], buffers: list[Any]) -> None:
        if about["first"]:
            self._received = bytearray()
        self._received += b"".join(buffers)
        if about["last"]:
            self.value = ()  # so that the same file counts again
            self.value = ({"name": about["name"], "size": about["size"], "content": bytes(self._received)},)
            self._received = bytearray()
