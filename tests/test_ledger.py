import pytest
from ledger import filled_tables
from ledger.pages import PAGES, filled
from ledger.results import FULL, RESULTS, require_finished

from trance_lib.batch.profiles import load_profile
from trance_lib.study import read_plan
from trance_lib.study.provenance import write_run_record


def test_the_docs_show_what_the_result_files_hold():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        assert "<!-- end -->" in text
        assert filled(text) == text, "run `make ledger`"


def test_the_published_tables_are_the_filled_ones():
    for name, text in filled_tables.contents().items():
        assert (filled_tables.FOLDER / name).read_text(encoding="utf-8") == text, "run `make ledger`"


def test_every_cell_of_the_full_scale_profile_is_stored():
    plan = read_plan(load_profile(FULL).study)
    n_planned = sum(len(job.models) * len(job.classes) for job in plan.jobs) + len(plan.fine_tuning.models)
    assert len(list((RESULTS / FULL).glob("cells/*.json"))) == n_planned
    require_finished(RESULTS / FULL)


def test_an_unfinished_study_gets_no_ledger(tmp_path):
    write_run_record(tmp_path, "study", {"not_measured": {"resnet34.tv_in1k, CelebA": "not run yet"}}, "cpu")
    with pytest.raises(SystemExit, match="unfinished"):
        require_finished(tmp_path)
