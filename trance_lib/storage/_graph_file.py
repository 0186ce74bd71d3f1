"""What a saved graph holds: a dictionary's parts for each of its layers."""

import os
from pathlib import Path

from .._utils.files import checked_destination
from ..concepts.record import Concepts
from ..models import SplitModel
from ..reducers.base import under_prefix
from ._audit_parts import prefixed
from .concepts_file import _add_concepts, _concepts
from .container import Arrays, Format, read_container, write_container
from .model_check import describe_model, matching_model

GRAPH = Format("trance-graph", 1, "a saved graph")


def write_graph(
    path: str | os.PathLike[str], model: SplitModel, seed: int, dictionaries: dict[str, Concepts], pictures: bool
) -> None:
    """Write the file whole, or leave the old one."""
    checked_destination(path, model.files)
    header, arrays = describe_model(model)
    header |= {"seed": seed, "layers": [{"layer": layer} for layer in dictionaries]}
    for i, (about, concepts) in enumerate(zip(header["layers"], dictionaries.values())):
        _add_concepts(about, own := Arrays(), concepts, pictures, with_reference=False)
        arrays |= prefixed(f"layers/{i}/", own)
    write_container(path, header, arrays, GRAPH)


def read_graph(path: str | os.PathLike[str], model: SplitModel | None) -> tuple[SplitModel, int, dict[str, Concepts]]:
    """Undo `write_graph`. Without a `model`, the one that the file names is loaded."""
    contents = read_container(Path(path).expanduser(), GRAPH)
    model = matching_model(path, contents, model)
    dictionaries = {
        about["layer"]: _concepts(about, under_prefix(f"layers/{i}/", contents.tensors), model, None)
        for i, about in enumerate(contents.header["layers"])
    }
    return model, contents.header["seed"], dictionaries
