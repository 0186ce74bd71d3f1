"""The site in Chromium. CI builds it with `make docs`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from browsing import needs_chromium, opened

ROOT = Path(__file__).parents[1]
WIDE_TABLES = """[...document.querySelectorAll("article table")]
    .map(table => table.closest(".table-wrapper, .output"))
    .filter(box => box && box.scrollWidth > box.clientWidth + 1)"""
EVERY_WIDE_TABLE_HAS_A_CUE = f"{WIDE_TABLES}.every(box => box.previousElementSibling.checkVisibility())"


@pytest.mark.full
@needs_chromium
def test_it_reads_offline_on_a_dark_phone_and_finds_what_fit_accepts(tmp_path):
    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "sphinx", "-qW", "-c", ROOT / "docs/site", ROOT, site], check=True)
    with opened(site / "index.html", viewport={"width": 390, "height": 800}, color_scheme="dark") as page:
        asked = []
        page.route("http*://**", lambda route: asked.append(route.request.url) or route.abort())
        for path in [*site.glob("notebooks/*.html"), *site.glob("docs/*.html"), site / "index.html"]:
            page.goto(path.as_uri())
            if page.locator(".math").count():
                page.locator("mjx-container").first.wait_for()
            assert page.evaluate("document.documentElement.scrollWidth") <= 390, path
            assert not page.get_by_text("Run this cell").count(), path
            assert not page.locator("mjx-merror").count(), path
            for image in page.locator("article img").all():
                assert " " in image.get_attribute("alt"), path  # words, and not a file's name
            page.wait_for_function(EVERY_WIDE_TABLE_HAS_A_CUE)
        page.set_viewport_size({"width": 1100, "height": 800})
        for path in site.glob("notebooks/*.html"):
            page.goto(path.as_uri())
            assert page.evaluate(WIDE_TABLES) == [], path
            assert re.search(r"\d", page.locator("#the-answer > p").first.inner_text()), path
        assert not asked
        page.goto(f"{(site / 'search.html').as_uri()}?q=Explainer.fit")
        page.get_by_role("link", name="trance_lib.Explainer.fit").click()
        assert "WordNet id" in page.locator("dt[id='trance_lib.Explainer.fit'] + dd").inner_text()
