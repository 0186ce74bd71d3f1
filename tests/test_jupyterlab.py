"""The series in a live JupyterLab, started as `make lab` and Binder start it."""

import re
import shutil
from pathlib import Path

import nbformat
from browsing import CHROMIUM, jupyter_lab, needs_chromium

ROOT = Path(__file__).parents[1]
LINK = "docs/comparisons.md#Readability"
CELL = """import ipywidgets
ipywidgets.interact(lambda image=0: print("drawn", image), image=(0, 3));"""


def test_make_lab_and_binder_read_the_same_settings():
    assert all("JUPYTER_CONFIG_PATH=" in (ROOT / name).read_text() for name in ("Makefile", "binder/start"))


@needs_chromium
def test_a_saved_widget_reopens_as_a_hint_a_link_opens_at_its_section_and_reading_changes_nothing(tmp_path):
    from playwright.sync_api import expect, sync_playwright

    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    expect.set_options(timeout=120_000)
    with jupyter_lab(tmp_path, CELL) as address, sync_playwright() as playwright:
        notebook = nbformat.read(tmp_path / "a.ipynb", 4)
        notebook.cells.append(nbformat.v4.new_markdown_cell(f"[the section]({LINK})"))
        nbformat.write(notebook, tmp_path / "a.ipynb")
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(viewport={"width": 1100, "height": 600})
        page.set_default_timeout(120_000)
        page.goto(address)
        page.get_by_text(re.compile(r"\| Idle")).wait_for()
        page.locator(".jp-Notebook .cm-content").first.click()
        page.keyboard.press("Control+Enter")
        expect(page.get_by_text("drawn 0")).to_be_visible()
        with page.expect_response(lambda response: response.request.method == "PUT" and "contents" in response.url):
            page.keyboard.press("Control+s")
        expect(page.locator(".widget-slider")).to_be_visible()

        shutil.copy(tmp_path / "a.ipynb", tmp_path / "b.ipynb")  # it gets a new kernel, as after a restart
        page.goto(address.replace("a.ipynb?", "b.ipynb?reset&"))
        expect(page.get_by_text("Run this cell to use the widget.").locator("visible=true")).to_be_visible()
        expect(page.get_by_text("model not found")).to_have_count(0)

        page.get_by_role("link", name="the section").locator("visible=true").click()
        expect(page.locator(".jp-MarkdownViewer h2", has_text=LINK.partition("#")[2])).to_be_in_viewport()

        # A stored notebook, as another release of Python left it, closes without a question.
        stored = nbformat.read(ROOT / "notebooks" / "00_start_here.ipynb", 4)
        stored.metadata.language_info.version = "3.0.0"
        nbformat.write(stored, tmp_path / "c.ipynb")
        page.goto(address.replace("a.ipynb?", "c.ipynb?reset&"))
        page.get_by_text(re.compile(r"\| Idle")).wait_for()
        tab = page.locator("#jp-main-dock-panel .lm-TabBar-tab", has_text="c.ipynb")
        tab.locator(".lm-TabBar-tabCloseIcon").click()
        expect(tab).to_have_count(0, timeout=30_000)
