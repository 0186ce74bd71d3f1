"""The package's shape: imports follow the flow of data, and whatever is public says what it is."""

import ast
import graphlib
import importlib
from pathlib import Path

import pytest

import trance_lib

ROOT = Path(trance_lib.__file__).parent
FILES = [path for path in sorted(ROOT.rglob("*.py")) if "_compat" not in path.parts]


def part_of(path):
    return path.relative_to(ROOT).parts[0].removesuffix(".py")


def imports(node):
    """At the top, inside a function, or for type checkers alone."""
    return (each for each in ast.walk(node) if isinstance(each, ast.ImportFrom) and each.level)


def imported_files(path):
    for node in imports(ast.parse(path.read_bytes())):
        start = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
        for name in node.names:
            places = [start / f"{name.name}.py", start / name.name / "__init__.py", start.with_suffix(".py")]
            found = next((place for place in places if place.is_file()), start / "__init__.py")
            if name.name != "__version__":
                yield found


def test_there_is_no_import_cycle_among_the_files_or_among_the_packages():
    files = {path: set(imported_files(path)) for path in FILES}
    packages = {}
    for path, imported in files.items():
        packages.setdefault(part_of(path), set()).update({part_of(other) for other in imported} - {part_of(path)})
    assert {"metrics", "views", "storage"} <= packages["explainer"]
    graphlib.TopologicalSorter(files).prepare()
    graphlib.TopologicalSorter(packages).prepare()


def test_the_top_is_small_and_each_package_lists_what_it_offers():
    assert len(list(ROOT.glob("[!_]*.py"))) <= 10
    for path in ROOT.glob("[!_]*/__init__.py"):
        package = importlib.import_module(f"trance_lib.{path.parent.name}")
        assert vars(package)["__all__"] and all(hasattr(package, name) for name in package.__all__)


def undocumented(node, prefix=""):
    for child in node.body:
        if isinstance(child, ast.FunctionDef | ast.ClassDef) and not child.name.startswith("_"):
            if not ast.get_docstring(child):
                yield prefix + child.name
            if isinstance(child, ast.ClassDef) and "Protocol" not in map(ast.unparse, child.bases):
                yield from undocumented(child, f"{child.name}.")


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_everything_public_has_a_docstring(path):
    tree = ast.parse(path.read_bytes())
    assert ast.get_docstring(tree) and not list(undocumented(tree))
