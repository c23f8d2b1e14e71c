import io

import numpy as np
import pytest
from rich.console import Console

from loadgen.analysis.drift.checks import DriftCheck, Pin, Trend
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.stats.intervals import Estimate, wilson
from loadgen.analysis.summarise import summarise
from loadgen.report.drift import print_trend, write_trend
from tests.analysis.builders import build_run, task
from tests.analysis.drift.simulation import Target
from tests.browser import DESKTOP, PHONE, browser, visit  # noqa: F401

HOSTILE = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def slid():
    return slide()


def slide():
    """Thirty checks at 94%, one of them void, and fifteen at 89%."""
    samples = Target(200).samples(np.random.default_rng(3), [0.94] * 30 + [0.89] * 15)
    trend = Trend()
    trend.repin(Pin("00001", "key", samples[0]))
    for number, sample in enumerate(samples, 1):
        place = number, f"{number:05}", f"2026-01-01T{number // 4:02}:{number % 4 * 15:02}:00Z"
        success = Estimate(sample.rate, *wilson(sample.rate, sample.tasks))
        change = sample.rate - samples[0].rate
        by = Estimate(change, change - 0.05, change + 0.05) if number > 1 else Estimate()
        state = "steady" if number > 1 else "baseline"
        extra = {"p95_ms": 800.0 + 5 * number, "probes": {"retention": Estimate(0.75)}}
        check = DriftCheck(*place, state, None, sample, success, by, **extra)
        trend.add(DriftCheck(*place, "void", HOSTILE) if number == 12 else check)
    return trend, summarise(Evidence(build_run([task("a")], name="support-agent")))


def test_a_drift_is_dated_from_its_fall_and_not_from_its_alarm(slid):
    trend, _ = slid
    assert trend.fall.number == 31 < trend.alarm.number


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_the_terminal_has_the_conclusion_first_and_fits_80_columns(slid, encoding):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    print_trend(Console(file=file, width=80), *slid)
    file.seek(0)
    text = file.read()
    assert text.split()[0] == "DRIFT"
    assert "retention 75.0%" in text
    assert text.splitlines()[-3].split()[:4] == ["45", "01-01", "11:15", "drift"]


@pytest.mark.slow
@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_the_page_works_offline_and_text_stays_text(slid, browser, tmp_path, width):  # noqa: F811
    assert write_trend(tmp_path / "trend.html", *slid) == []
    seen = visit(browser, tmp_path / "trend.html", width)
    seen.page.screenshot(path=tmp_path / "trend.png", full_page=True)
    assert (seen.errors, seen.requests, seen.overflow()) == ([], [], 0)
    assert seen.page.locator("svg").count() == 3
    assert HOSTILE in seen.page.inner_text("table")
