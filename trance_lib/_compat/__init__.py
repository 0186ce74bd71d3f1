"""Every import path and name that has been released stays alive here. Nothing else in the package knows of them."""

import importlib
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from operator import attrgetter
from types import ModuleType
from typing import Any

from .table import MEMBERS, MOVED, RENAMED

PACKAGE = __name__.rpartition(".")[0]


def _inside(module: str) -> str:
    return module.removeprefix(PACKAGE).lstrip(".")


def _resolve(place: str) -> Any:
    module, _, name = place.partition(":")
    return getattr(importlib.import_module(f"{PACKAGE}.{module}"), name)


def _member(place: str, instance: Any) -> Any:
    return attrgetter(place[1:])(instance) if place.startswith(".") else _resolve(place)(instance)


def old_names(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, which finds the names and submodules that it once had."""
    renamed = RENAMED.get(_inside(module), {})

    def find(name: str) -> Any:
        if name in renamed:
            return _resolve(renamed[name])
        if _inside(f"{module}.{name}") in MOVED:
            return importlib.import_module(f"{module}.{name}")
        if name == "__all__":  # for `import *`
            return [own for own in vars(sys.modules[module]) if not own.startswith("_")] + list(renamed)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return find


class _Alias(Loader):
    """Makes an old path give the very module that now holds its contents."""

    def exec_module(self, module: ModuleType) -> None:
        current = importlib.import_module(f"{PACKAGE}.{MOVED[_inside(module.__name__)]}")
        sys.modules[module.__name__] = current


def _with_old_names(spec: ModuleSpec) -> ModuleSpec:
    """Once the module has run, give it and its classes back what they had."""
    loader: Any = spec.loader
    run = loader.exec_module

    def exec_module(module: ModuleType) -> None:
        run(module)
        vars(module)["__getattr__"] = old_names(module.__name__)
        for member, place in MEMBERS.get(_inside(module.__name__), {}).items():
            owner, name = member.split(".")
            setattr(getattr(module, owner), name, property(partial(_member, place), doc=":meta private:"))

    loader.exec_module = exec_module
    return spec


class _Finder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not fullname.startswith(f"{PACKAGE}."):
            return None
        name = _inside(fullname)
        if name in MOVED:
            return ModuleSpec(fullname, _Alias())
        had_more = name in RENAMED or name in MEMBERS or any(old.startswith(f"{name}.") for old in MOVED)
        spec = PathFinder.find_spec(fullname, path) if had_more else None
        return spec and _with_old_names(spec)


sys.meta_path.insert(0, _Finder())
