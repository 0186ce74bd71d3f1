"""Pages in Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
needs_chromium = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium")


@contextmanager
def opened(path, **options):
    """A page from a file. A script's error fails the test."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page, errors = playwright.chromium.launch(executable_path=CHROMIUM).new_page(**options), []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(path.as_uri())
        yield page
        assert not errors
