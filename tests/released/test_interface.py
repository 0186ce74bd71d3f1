"""Whatever a release offered is still there, and takes the same calls."""

import importlib
import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest
from released.record_interface import arguments, flags, notebook_parameters


def recorded(commit):
    text = (Path(__file__).parent / f"{commit}.json").read_text(encoding="utf-8")
    # The one default that has changed on purpose: the report takes the method that reads best.
    return json.loads(text.replace("method='aligned-nmf'", "method='sparse'") if commit == "835fbba" else text)


RELEASES = {commit: recorded(commit) for commit in ("835fbba", "534306d")}


def assert_takes_the_same_calls(function, released):
    def parts(listed):
        cut = listed.index("*") if "*" in listed else len(listed)
        return [argument for argument in listed[:cut] if argument[0] != "*"], listed[cut + 1 :]

    now = arguments(function)
    for before, argument in zip(parts(released)[0], [*parts(now)[0], *[""] * len(released)]):
        assert argument == before or ("=" not in before and argument.startswith(f"{before}=")), (released, now)
    assert {argument for argument in released if argument[:2] == "**"} | set(parts(released)[1]) <= set(now)
    added = parts(now)[0][len(parts(released)[0]) :] + parts(now)[1]
    assert all("=" in argument or argument[0] == "*" for argument in set(added) - set(released)), (released, now)


@pytest.mark.parametrize(("commit", "module"), [(c, module) for c in RELEASES for module in RELEASES[c]["modules"]])
def test_every_name_is_there_with_its_arguments(commit, module):
    imported = importlib.import_module(module)
    for path, about in RELEASES[commit]["names"].items():
        if path.partition(":")[0] == module:
            value = getattr(imported, path.partition(":")[2])
            if isinstance(about, list):
                assert_takes_the_same_calls(value, about)
            for member, taken in about.items() if isinstance(about, dict) else ():
                fields = {name for base in value.__mro__ for name in inspect.get_annotations(base)}
                assert hasattr(value, member) or member in fields, f"{path}.{member}"
                if taken is not None:
                    assert_takes_the_same_calls(getattr(value, member), taken)


@pytest.mark.parametrize("now", [lambda b, a=1: 0, lambda a, b=2: 0, lambda a: 0, lambda a, b=1, *, c: 0])
def test_the_comparison_notices_a_break(now):
    assert_takes_the_same_calls(lambda a, b=1, c=2: 0, ["a", "b=1"])
    with pytest.raises(AssertionError):
        assert_takes_the_same_calls(now, ["a", "b=1"])


@pytest.mark.parametrize("commit", RELEASES)
def test_every_flag_and_notebook_parameter_is_there(commit):
    for section, now in ("flags", flags()), ("notebooks", notebook_parameters()):
        for name, released in RELEASES[commit][section].items():
            assert set(released) <= set(now[name]), name


def test_old_paths_work_in_every_form_of_import():
    program = """
import trance_lib as tl
assert tl.activations.extract and tl.survey.Collection and tl.models.split.choose_device
import trance_lib.experiments.trial, trance_lib.importance.evidence
from trance_lib import bundled, new_head
from trance_lib.experiments import Trial, evidence
from trance_lib.experiments.fitting import *
from trance_lib.new_head import *
assert capped and under and train_head and Trial is trance_lib.experiments.trial.Trial
assert tl.importance.sobol is tl.methods.METHODS["craft"].importance
"""
    subprocess.run([sys.executable, "-c", program], check=True)
