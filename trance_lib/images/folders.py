"""The images in a folder, and the class that each one's path gives it."""

import re
from collections.abc import Iterator
from pathlib import Path

from .labels import Label

# HEIC and DICOM cannot be read, but are listed so that they get a message and are not skipped.
EXTENSIONS = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif", ".dcm", ".dicom"}
)
_SPLIT = re.compile(
    r"(.*[ _-])?(train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval|holdout)([ _-]?(\d+|set|data))?", re.I
)


def image_files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """In the folder and its subfolders. Hidden ones are skipped, and so is a link to any folder above."""
    real = folder.resolve()
    if real in above:
        return
    above = above | {real, *real.parents, *(parent.resolve() for parent in folder.absolute().parents)}
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from image_files(path, above)
        elif path.suffix.lower() in EXTENSIONS:
            yield path


def folder_labels(root: Path, files: list[Path]) -> list[Label | None]:
    """The class is the first folder that tells the files apart and is no split such as train or val.

    Where there is none, it is the one folder that holds them all. A file that lies beside class folders has none.
    """
    routes = {folder: folder.relative_to(root).parts for folder in {file.parent for file in files}}
    holder, rest = root.resolve().name, dict(routes)
    while firsts := {route[0] for route in rest.values() if route}:
        are_splits = all(_SPLIT.fullmatch(name) for name in firsts)
        if not are_splits and (len(firsts) > 1 or not all(rest.values())):
            break
        holder = holder if are_splits else min(firsts)
        rest = {folder: route[1:] for folder, route in rest.items()}

    has_classes = len({route[0] for route in rest.values() if route}) > 1
    labels: dict[Path, Label | None] = {}
    for folder, route in rest.items():
        others = tuple(name for name in (*routes[folder], root.resolve().name) if not _SPLIT.fullmatch(name))
        beside_the_classes = has_classes and not route
        labels[folder] = None if beside_the_classes else Label(route[0] if has_classes else holder, others=others)
    return [labels[file.parent] for file in files]
