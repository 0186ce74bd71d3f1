"""What nbval cannot see: it passes a notebook whose outputs are stripped, with nothing compared."""

import json
import re
from fnmatch import fnmatch
from pathlib import Path

import nbformat
import pandas as pd
import pytest

from trance_lib import bundled, notebook
from trance_lib.batch.execution import NotebookJob, execute_all
from trance_lib.batch.profiles import load_profile
from trance_lib.batch.series import all_notebooks, chosen_parameters, defaults
from trance_lib.notebook import StoredRun
from trance_lib.study.plan import read_plan

ROOT = Path(__file__).parents[1]
each_notebook = pytest.mark.parametrize("path", all_notebooks(), ids=lambda path: path.stem)


@each_notebook
def test_it_is_committed_executed_with_its_numbers_guarded(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    compared = [cell for cell in cells if "nbval-ignore-output" not in cell.metadata.get("tags", [])]
    text = "".join(output.get("text", "") for cell in compared for output in cell.outputs)
    stored = json.loads((bundled.DATA / "expected" / f"{path.stem}.json").read_bytes())
    assert stored
    assert set(re.findall(r"(\w+): within", text)) == set(stored) - {"parameters"}
    assert stored["parameters"] == {
        name: value for name, value in defaults(path).items() if name not in ("out", "device")
    }
    assert "False" not in text


@each_notebook
def test_it_has_the_common_parameters_and_its_links_lead_somewhere(path):
    assert {"model", "layer", "data", "target", "n_concepts", "seed", "out"} <= set(defaults(path))
    links = re.findall(r"\]\((\d\w+\.ipynb)\)", path.read_text(encoding="utf-8"))
    assert links
    assert all((path.parent / link).exists() for link in links)


@pytest.mark.parametrize("name", ["quick", "smoke", "paper", "five-classes", "paper-networks"])
def test_the_bundled_profiles_fit_the_notebooks(name):
    profile = load_profile(name)
    chosen = chosen_parameters(profile, all_notebooks())
    if name == "quick":  # so `make figures` gives what the committed notebooks show
        assert all(defaults(path) | values == defaults(path) for path, values in chosen.items())
    elif name != "smoke":
        experiments = {job.experiment for job in read_plan(profile.study).jobs}
        assert experiments >= {"concepts", "attribution", "face"}


@pytest.mark.parametrize("cuda", [False, True])
def test_the_printed_line_changes_only_outside_the_tolerance_which_allows_for_tf32(capsys, monkeypatch, cuda):
    monkeypatch.setattr("torch.cuda.is_available", lambda: cuda)
    run = StoredRun("00_start_here")
    stored = json.loads((bundled.DATA / "expected" / "00_start_here.json").read_bytes())["faith"]
    for value in stored - 0.04, stored + 0.04, stored + 0.06, stored + 0.1, float("nan"):
        run.expect(0.05, faith=value)
    assert ["within" in line for line in capsys.readouterr().out.splitlines()] == [True, True, cuda, False, False]


@each_notebook
def test_it_has_exercises_with_folded_solutions(path):
    assert path.read_text(encoding="utf-8").count("<summary>Solution</summary>") in (2, 3)


def test_other_parameters_keep_the_default_figures_and_are_not_compared(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TRANCE_OUT", str(tmp_path))
    usual = defaults(bundled.NOTEBOOKS / "05_faith_metric.ipynb")
    assert notebook.begin("05_faith_metric", usual)[0].out == tmp_path
    outputs, stored = notebook.begin("05_faith_metric", usual | {"target": "castle"})
    assert outputs.out.parent == tmp_path / "other"
    assert capsys.readouterr().out
    stored.expect(0.01, faith=0), stored.expect(0.01, coherence=0)
    assert capsys.readouterr().out == "Not compared with the stored run, which has other values of: target.\n"


def test_a_false_claim_fails_the_tests_of_the_default_run_and_is_struck_out_elsewhere(monkeypatch):
    shown = []
    monkeypatch.setattr("trance_lib.notebook.stored.display", lambda data, raw: shown.append(data["text/markdown"]))
    usual = defaults(bundled.NOTEBOOKS / "00_start_here.ipynb")
    with pytest.raises(AssertionError, match="do not hold in this run: It rains.$"):
        StoredRun("00_start_here", usual).claims({"It is day.": True, "It rains.": False})
    StoredRun("00_start_here", usual | {"seed": 1}).claims({"It is day.": True, "It rains.": False})
    monkeypatch.delenv("TRANCE_STRICT")  # A reader's processor may give other digits, which must not stop the run.
    StoredRun("00_start_here", usual).claims({"It is day.": True, "It rains.": False})
    assert shown == 2 * ["It is day. **True of the stored run, but not of this one:** <del>It rains.</del>"]


def sentences(cells):
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    return [output.data["text/markdown"] for output in outputs if "text/markdown" in output.get("data", {})]


@each_notebook
def test_it_opens_with_its_question_and_closes_with_an_answer_from_the_run(path):
    cells = nbformat.read(path, 4).cells
    question = re.match(rf"# {path.stem[:2]} · (.+\?)\n", cells[0].source)[1]
    assert f"(notebooks/{path.name}) | {question} |" in (ROOT / "README.md").read_text(encoding="utf-8")
    assert cells[-3].source == "## The answer"
    (answer,) = sentences([cells[-2]])
    assert re.search(r"\d", answer)
    assert len(re.findall(r"\.(?: [A-Z]|$)", answer)) in (2, 3)
    assert "<del>" not in "".join(sentences(cells))


@each_notebook
def test_every_figure_has_a_description(path):
    outputs = [output for cell in nbformat.read(path, 4).cells for output in cell.get("outputs", [])]
    figures = [(output, kind) for output in outputs for kind in output.get("data", {}) if kind.startswith("image/")]
    assert figures
    assert all(len(output.metadata[kind]["alt"].split()) > 5 for output, kind in figures)


@pytest.mark.full
@pytest.mark.parametrize("changes", [{"target": "castle", "data": str(bundled.MONUMENTS)}, {"target": "bee"}])
def test_what_notebook_05_says_of_its_intervals_follows_its_table_under_another_target(tmp_path, changes):
    parameters = changes | {"n_fit": 24, "n_held": 24, "trials": 2, "out": str(tmp_path)}
    job = NotebookJob(bundled.NOTEBOOKS / "05_faith_metric.ipynb", parameters, tmp_path / "run.ipynb")
    (result,) = execute_all(iter([job]), 1)
    assert result.failure is None
    said = " ".join(sentences(nbformat.read(job.executed_copy, 4).cells))
    trance, nmf, *controls = pd.read_csv(tmp_path / "fig06_scores.csv").itertuples()
    is_inside = nmf.faith_low < trance.faith < nmf.faith_high and trance.faith_low < nmf.faith < trance.faith_high
    is_above = min(trance.faith_low, nmf.faith_low) > max(control.faith for control in controls)
    assert "Each of the two lies inside" in said
    assert ("<del>Each of the two lies inside" in said) == (not is_inside)
    assert ("<del>The intervals of TraNCE and NMF" in said) == (not is_above)


def test_the_table_for_choosing_has_the_figures_of_the_comparisons():
    manual = (ROOT / "docs" / "comparisons.md").read_text(encoding="utf-8")
    text = "\n".join(cell.source for cell in nbformat.read(bundled.NOTEBOOKS / "15_dictionaries.ipynb", 4).cells)
    rows = re.findall(r"\| `([\w-]+)` \| ([\d.]+) \| ([\d.]+) \| ([\d.]+) \|", text)
    assert len(rows) == 6
    for method, fidelity, intruder, stability in rows:
        name = {"ice-nmf": "NMF", "ice-pca": "PCA", "trance": "TraNCE"}.get(method, method)
        assert re.search(rf"^\| {name} \|( [\d.]+ \|){{2}} {fidelity} \|", manual, re.MULTILINE)
        assert f"| 32 | {name} | {intruder} |" in manual
        assert re.search(rf"^\| {name} \|.*±.* {stability} \|$", manual, re.MULTILINE)


@each_notebook
def test_the_first_notebook_lists_what_it_writes(path):
    index = "".join(cell.source for cell in nbformat.read(all_notebooks()[0], 4).cells)
    (row,) = re.findall(rf"^\| \[?{path.stem[:2]}\b.*", index, re.MULTILINE)
    code = "\n".join(cell.source for cell in nbformat.read(path, 4).cells)
    written = re.findall(r'outputs\.(?:figure|table|save)\(\s*"(\w+)"', code)
    listed = re.findall(r"`([\w*]+)`", row)
    assert written
    assert [name for name in written if not any(fnmatch(name, each) for each in listed)] == []


@each_notebook
def test_a_link_to_a_section_has_the_case_that_jupyterlab_gives_its_heading(path):
    text = "\n".join(cell.source for cell in nbformat.read(path, 4).cells)
    for file, section in re.findall(r"\]\(([\w./-]*)#([^)]+)\)", text):
        target = path.parent / file if file else path
        headings = re.findall(r'^\s*"?#+ (.+?)(?:\\n)?"?,?$', target.read_text(encoding="utf-8"), re.MULTILINE)
        assert section in [heading.replace(" ", "-") for heading in headings]
