"""A real browser with the network off, for tests that import the `browser` fixture from here."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Page

DESKTOP, PHONE = 1280, 375
_QUIET = [
    "--disable-background-networking", "--disable-component-update", "--disable-sync",
    "--disable-quic", "--no-first-run",
]  # fmt: skip


@pytest.fixture(scope="module")
def browser() -> Iterator["Browser"]:
    """It fails where Chromium is missing: a skip would pass for a page that nobody had seen."""
    from playwright.sync_api import sync_playwright  # only the slow tests need it installed

    path = shutil.which("chromium")
    if path is None:
        pytest.fail("chromium is not on PATH; install it to run the browser tests")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=_QUIET)
        yield chromium
        chromium.close()


@dataclass
class Visit:
    page: "Page"
    errors: list[str] = field(default_factory=list)  # from the console, where the CSP reports too
    requests: list[str] = field(default_factory=list)  # for anything but the page itself

    def overflow(self) -> int:
        """By how many pixels the page is wider than its window."""
        return int(self.page.evaluate("document.documentElement.scrollWidth - innerWidth"))


def visit(browser: "Browser", path: Path, width: int = DESKTOP) -> Visit:
    """Opens a file, offline."""
    page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
    seen, url = Visit(page), path.resolve().as_uri()
    page.on("console", lambda m: seen.errors.append(m.text) if m.type == "error" else None)
    page.on("pageerror", lambda error: seen.errors.append(error.message))
    page.on("request", lambda r: seen.requests.append(r.url) if r.url != url else None)
    page.goto(url)
    return seen
