"""Run by `make ledger`."""

from . import filled_tables, plots
from .pages import PAGES, filled
from .results import CAPPED, FULL, RESULTS, require_finished

for study in (FULL, CAPPED):
    require_finished(RESULTS / study)
for page in PAGES:
    page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
plots.draw_all()
filled_tables.publish()
