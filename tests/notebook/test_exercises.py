"""The supplied tests accept the folded solutions, and answer a typical mistake with the hint that fits it."""

import ast
import re

import nbformat
import numpy as np
import pytest
import yaml

from trance_lib import bundled, notebook
from trance_lib.batch.series import all_notebooks

CASES = yaml.safe_load((bundled.DATA / "exercises.yaml").read_bytes())
# For each exercise: a piece of its solution, what a reader might write instead, and a word of the hint for that.
MISTAKES = {
    "softmax": (" - logits.max()", "", "overflows"),
    "class_activation_map": (".sum(0)", ".sum(0).clip(0)", "negative"),
    "pca_rebuild": ("rows.mean(0)", "0", "mean row"),
    "hottest": ("np.quantile(strength, 1 - share)", "(1 - share) * strength.max() + 0.1", "not of the peak"),
    "mmd_squared": ("np.ix_(chosen, chosen)", "chosen, chosen", "diagonal"),
    "r_squared": ("(f - f.mean())", "f", "its own mean"),
    "sign_flip_p": ("np.abs(signs @ leads)", "signs @ leads", "both directions"),
    "rank_correlation": ("rankdata(a), rankdata(b)", "a.argsort(), b.argsort()", "argsort"),
    "gini": (" / (2 * importances.mean())", "", "twice the mean"),
    "duplicate_labels": ("range(len(labels))", "range(1)", "until nothing changes"),
    "remove_concept": ("return rows", "return codes @ vectors", "real rows"),
    "nearest_correlation": ("-np.inf", "0", "may be negative"),
    "worst_group_accuracy": (" & (marked == has_mark)", "", "four"),
    "parts_needed": ("np.abs(effects)", "effects", "cancel"),
    "mean_difference_cav": (" / np.linalg.norm(difference)", "", "length 1"),
    "matching_pursuit": ("(row - code @ vectors)", "row", "what is left"),
}
each_notebook = pytest.mark.parametrize("path", all_notebooks(), ids=lambda path: path.stem)


def exercise(path):
    """The function's name, the cell that the reader fills in, and the solution up to its own call of the test."""
    cells = nbformat.read(path, 4).cells
    (position,) = [i for i, cell in enumerate(cells) if cell.cell_type == "code" and "notebook.check(" in cell.source]
    name = ast.parse(cells[position].source).body[0].name
    solution = re.search(rf"```python\n(.*?notebook\.check\({name}\))", cells[position + 1].source, re.DOTALL)[1]
    return name, cells[position].source, solution


def printed_by(code, capsys):
    exec(code, {"np": np, "notebook": notebook})
    return capsys.readouterr().out


@each_notebook
def test_the_solution_passes_and_the_empty_function_does_not(path, capsys):
    name, empty, solution = exercise(path)
    assert printed_by(solution, capsys) == f"{name} passes all {len(CASES[name])} cases.\n"
    assert "not written yet" in printed_by(empty, capsys)
    parameters = [parameter.arg for parameter in ast.parse(empty).body[0].args.args]
    assert all(list(case["given"]) == parameters for case in CASES[name])


@each_notebook
def test_a_typical_mistake_gets_its_hint(path, capsys):
    name, _, solution = exercise(path)
    right, wrong, word = MISTAKES[name]
    assert right in solution
    verdict, _, hint = printed_by(solution.replace(right, wrong), capsys).partition("Hint: ")
    assert "fails" in verdict
    assert word in hint


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pass", "returns nothing"),
        ("return logits[5]", "raises IndexError"),
        ("return 0.5", "the shape (), and should return (2,)"),
        ("return 'half'", "neither a number nor an array"),
        ("return logits / 0", "returns [nan, nan]"),
        ("logits += 0.5; return logits", "changes its argument `logits`"),
    ],
)
def test_it_says_what_went_wrong(body, message, capsys):
    assert message in printed_by(f"def softmax(logits):\n    {body}\nnotebook.check(softmax)", capsys)


def test_a_renamed_function_is_refused(capsys):
    with pytest.raises(ValueError, match="Did you mean 'softmax'"):
        printed_by("def soft_max(logits): pass\nnotebook.check(soft_max)", capsys)
