"""Compiled templates are kept between runs, and no fault in that cache changes a page."""

import tempfile

import pytest

from loadgen.report import html
from tests.report.folders import analysed, steady


@pytest.fixture
def fresh_page(tmp_path, monkeypatch):
    """Renders a page as a new process would."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    run = analysed(steady(3))

    def fresh_page():
        html._environment.cache_clear()
        return html.report_html(*run)

    yield fresh_page
    html._environment.cache_clear()


def test_the_page_is_the_same_from_a_cache_that_is_whole_damaged_or_missing(fresh_page, tmp_path):
    page = fresh_page()
    kept = {path: path.stat().st_ino for path in tmp_path.glob("*/loadgen-*")}
    assert kept and fresh_page() == page
    assert all(path.stat().st_ino == inode for path, inode in kept.items())  # none was rewritten
    for path in kept:
        path.write_bytes(path.read_bytes()[:20])
    assert fresh_page() == page
    tempfile.tempdir = str(tmp_path / "missing")
    assert fresh_page() == page
