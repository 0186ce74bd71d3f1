from ledger.pages import PAGES, filled


def test_the_docs_show_what_the_result_files_hold():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        assert "<!-- end -->" in text and filled(text) == text, "run `make ledger`"
