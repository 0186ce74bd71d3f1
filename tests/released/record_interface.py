"""Record what a release offers: python record_interface.py FILE, with that release as the installed package."""

import argparse
import ast
import importlib
import inspect
import json
import pkgutil
import sys
from pathlib import Path

import papermill

import trance_lib
from trance_lib import bundled, cli


def arguments(function):
    """Each argument as `name`, `name=default`, `*name` or `**name`; a lone `*` starts those given by keyword."""
    listed = []
    for argument in inspect.signature(function).parameters.values():
        if argument.kind == argument.KEYWORD_ONLY and "*" not in listed:
            listed.append("*")
        stars = {argument.VAR_POSITIONAL: "*", argument.VAR_KEYWORD: "**"}.get(argument.kind, "")
        plain = isinstance(argument.default, int | float | str | tuple | None)
        default = "" if argument.default is argument.empty else f"={argument.default!r}" if plain else "=…"
        listed.append(stars + argument.name + default)
    return listed


def is_ours(value):
    return getattr(value, "__module__", "").startswith("trance_lib")


def is_method(member):
    return inspect.isfunction(member) or inspect.ismethod(member)


def describe(value):
    if inspect.isclass(value) and is_ours(value):
        members = {}
        for base in filter(is_ours, reversed(value.__mro__)):
            for name, member in vars(base).items():
                if name[0] != "_" or (inspect.isfunction(member) and name in SPECIAL):
                    members[name] = arguments(getattr(value, name)) if is_method(getattr(value, name)) else None
            members |= dict.fromkeys(name for name in vars(base).get("__annotations__", {}) if name[0] != "_")
        if getattr(value, "_is_protocol", False):
            members.pop("__init__", None)
        return members
    return arguments(value) if callable(value) and is_ours(value) else None


SPECIAL = ("__init__", "__call__", "__len__", "__getitem__", "__iter__", "__add__")


def public_names(module):
    """Those that the module defines or exports, and not those that it imports for its own use."""
    names = list(getattr(module, "__all__", []))
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.append(node.name)
        for target in node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", ast.Pass())]:
            names += [part.id for part in ast.walk(target) if isinstance(part, ast.Name)]
    return [name for name in dict.fromkeys(names) if name[0] != "_"]


def public_modules():
    names = [found.name for found in pkgutil.walk_packages(trance_lib.__path__, "trance_lib.")]
    return [importlib.import_module(name) for name in ["trance_lib", *names] if "._" not in name]


def flags():
    (commands,) = (action for action in cli._parser()._actions if isinstance(action, argparse._SubParsersAction))
    return {
        name: [action.option_strings[-1] if action.option_strings else action.metavar for action in parser._actions]
        for name, parser in commands.choices.items()
    }


def notebook_parameters():
    return {
        path.stem: list(papermill.inspect_notebook(str(path))) for path in sorted(bundled.NOTEBOOKS.glob("*.ipynb"))
    }


if __name__ == "__main__":
    modules = {m.__name__: {name: describe(getattr(m, name)) for name in public_names(m)} for m in public_modules()}
    lines = [
        f" {json.dumps(f'{module}:{name}')}: {json.dumps(about)}"
        for module in modules
        for name, about in modules[module].items()
    ]
    sections = {"modules": list(modules), "flags": flags(), "notebooks": notebook_parameters()}
    head = "".join(f"{json.dumps(name)}: {json.dumps(section)},\n" for name, section in sections.items())
    Path(sys.argv[1]).write_text("{\n" + head + '"names": {\n' + ",\n".join(lines) + "\n}}\n")
