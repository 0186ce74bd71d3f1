"""The images in a folder, and the class that each one's path gives it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from .labels import Label

# HEIC and DICOM cannot be read, but are listed so that they get a message and are not skipped.
EXTENSIONS = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif", ".dcm", ".dicom"}
)
PARTS = ("train", "val", "test")
_SPLIT = re.compile(
    r"(?:.*[ _-])?(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation)?)?|dev|eval)|(?P<test>test(?:ing)?|holdout))"
    r"(?:[ _-]?(?:\d+|set|data|images))?",
    re.I,
)


def is_image_name(name: str) -> bool:
    """By its ending."""
    return os.path.splitext(name)[1].lower() in EXTENSIONS


def part_named(name: str) -> str | None:
    """Which of `PARTS` a name such as valid or seg_train means."""
    match = _SPLIT.fullmatch(name)
    return match.lastgroup if match else None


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
        # A folder that holds several classes is none of them.
        route_or_above = route if has_classes else (*routes[folder], root.resolve().name)
        others = tuple(name for name in route_or_above if not _SPLIT.fullmatch(name))
        beside_the_classes = has_classes and not route
        labels[folder] = None if beside_the_classes else Label(route[0] if has_classes else holder, others=others)
    return [labels[file.parent] for file in files]


def folder_parts(files: Sequence[Path], labels: Sequence[Label | None]) -> list[str | None]:
    """The folder such as train or val that each file lies in, below the one that holds them all."""
    shared = len(os.path.commonprefix([folder.parts for folder in {file.parent for file in files}]))
    parts = []
    for file, label in zip(files, labels):
        route = list(file.parts[shared:-1])
        if label and label.name in route:  # a train may be a class
            route.remove(label.name)
        parts.append(next(filter(part_named, route), None))
    return parts


class Finder:
    """Finds images that a table lists without their folder, or without their ending."""

    def __init__(self, folder: Path, table_name: str = "", depth: int = 4) -> None:
        self.folder, self._words, self._depth = folder, set(re.findall(r"[a-z]+", table_name.lower())), depth

    def as_given(self, cell: str) -> Path:
        """Without a search."""
        return self.folder / os.path.expanduser(cell.replace("\\", "/"))

    def knows(self, cell: str) -> bool:
        """Whether there is such an image."""
        return bool(self._matches(cell))

    def find(self, cell: str) -> Path:
        """Of several, train.csv means the one in train_images."""
        matches = self._matches(cell)
        alike = [path for path in matches if self._words & set(re.findall(r"[a-z]+", str(path.parent).lower()))]
        matches = [self.folder / path for path in alike or matches]
        if len(matches) > 1 and not all(map(matches[0].samefile, matches)):
            raise ValueError(
                f"The table's {cell!r} could be {matches[0]} or {matches[1]}: "
                "list the images by their paths, or name their folder with image_folder= or --image-folder."
            )
        return matches[0] if matches else self.as_given(cell)

    def _matches(self, cell: str) -> list[Path]:
        *folders, name = cell.replace("\\", "/").removeprefix("./").split("/")
        return [path for path in self._by_name.get(name, ()) if list(path.parts[-len(folders) - 1 : -1]) == folders]

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for depth in range(self._depth):
            for path in sorted(self.folder.glob("[!.]*/" * depth + "[!.]*")):
                for name in (path.name, path.stem) if is_image_name(path.name) else ():
                    found[name].append(path.relative_to(self.folder))
        return found
