"""The site: the README, the stored notebooks, the manual and the docstrings. `make docs` builds it."""

import json
import re
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx

project, copyright, root_doc = "trance-lib", "the trance-lib contributors", "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "notebooks/*.ipynb", "figures/README.md"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx-mathjax-offline"]
myst_enable_extensions, myst_heading_anchors, nb_execution_mode = ["dollarmath"], 3, "off"
autodoc_default_options = {"members": True, "inherited-members": "object,Sequence", "member-order": "bysource"}
autodoc_typehints, add_module_names, default_role = "none", False, "literal"
napoleon_use_ivar, napoleon_use_rtype = True, False
html_theme, html_title, html_static_path, html_css_files = "furo", project, ["static"], ["site.css"]
html_js_files = ["tables.js"]
html_copy_source = False
html_show_search_summary = False  # a site that is opened from a file may not fetch its own pages

CONTENTS = {
    "The series": ["notebooks/*"],
    "Your model": [f"docs/{name}" for name in ("inputs", "audit", "why", "own-model", "library", "api")],
    "Results": [
        "docs/reproduction",
        "figures/README",
        *(f"docs/{name}" for name in ("comparisons", "audit-benchmark", "performance", "independence")),
    ],
    "Look-up": [f"docs/{name}" for name in ("glossary", "methods", "audit-methods", "running", "file-format")],
    "The code": ["docs/tour", "docs/developing", "CHANGELOG"],
}
WIDGET = "Run this cell to use the widget."


def _site_cells(cell: dict[str, Any]) -> list[dict[str, Any]]:
    """The cell's code, and then a cell for each output.

    A run's sentences become prose. A figure gets its description, which MyST-NB reads only from a whole cell.
    """
    outputs = cell.get("outputs")
    if not outputs or "remove-cell" in cell["metadata"].get("tags", []):
        return [cell]
    parts = [cell | {"outputs": []}]
    for number, output in enumerate(outputs):
        identifier = f"{cell['id']}-{number}"
        if sentences := output.get("data", {}).get("text/markdown"):
            parts.append({"cell_type": "markdown", "id": identifier, "metadata": {}, "source": sentences})
            continue
        metadata: dict[str, Any] = {"tags": ["remove-input"]}
        for of_image in output.get("metadata", {}).values():
            metadata["mystnb"] = {"image": {"alt": of_image["alt"]}}
        parts.append(cell | {"id": identifier, "metadata": metadata, "outputs": [output]})
    return parts


def _for_the_site(_app: Sphinx, name: str, source: list[str]) -> None:
    if name == root_doc:
        for caption, pages in CONTENTS.items():
            source[0] += "\n".join(["\n```{toctree}", ":hidden:", ":glob:", f":caption: {caption}", *pages, "```\n"])
    elif name.startswith("notebooks/"):
        # JupyterLab keeps the case of a heading in its anchor, and the site does not.
        notebook = json.loads(re.sub(r"\.md#[\w-]+", lambda link: link[0].lower(), source[0]))
        notebook["metadata"]["language_info"] = {"name": "python", "pygments_lexer": "ipython3"}
        for cell in notebook["cells"]:
            if WIDGET in str(cell.get("outputs")):
                del cell["outputs"], cell["execution_count"]
                cell.update(cell_type="markdown", source="```{tip}\nIn JupyterLab, a widget lets you try this.\n```")
        notebook["cells"] = [part for cell in notebook["cells"] for part in _site_cells(cell)]
        source[0] = json.dumps(notebook)


def _add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        Path(app.outdir, "index.html").write_bytes(Path(app.outdir, f"{root_doc}.html").read_bytes())


def setup(app: Sphinx) -> None:
    app.connect("source-read", _for_the_site)
    app.connect("build-finished", _add_index)
