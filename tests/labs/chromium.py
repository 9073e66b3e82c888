"""Headless Chromium, with the network switched off."""

import os
import re
import shutil
from contextlib import contextmanager

import pytest

# Text without coloured edges makes smaller screenshots.
_FLAGS = ["--disable-quic", "--disable-lcd-text"]


def _program():
    program = shutil.which(os.environ.get("SPAREPLAN_CHROMIUM", "chromium"))
    if program is None:
        pytest.skip("Chromium was not found: run scripts/install-labs as root, or set SPAREPLAN_CHROMIUM.")
    return program


@contextmanager
def offline_browser():
    from playwright.sync_api import sync_playwright  # `make test-quick` does not install it.

    program = _program()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        try:
            yield browser.new_context(offline=True)
        finally:
            browser.close()


def not_under(url):
    """A pattern for `route` that matches every other address.

    With a function in its place, each request of the page would wait for the test's next call to Playwright.
    """
    return re.compile(f"^(?!{re.escape(url)})")


def browser_in(lab, browser):
    """A second browser like this one, which reaches the servers inside a Slurm lab."""
    return browser.browser_type.launch(executable_path=lab.in_its_network(_program()), args=_FLAGS)
