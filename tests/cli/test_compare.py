import pytest
from aiohttp import web
from typer.testing import CliRunner

from loadgen.cli import app
from loadgen.errors import BadInput
from tests import harness
from tests.analysis.builders import stage
from tests.browser import PHONE, browser, visit  # noqa: F401
from tests.report.folders import HOSTILE, Page, steady, write_folder, write_story


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    write_folder(tmp_path / "good", steady(400))


def compare(*args):
    """In this process, which saves starting Python for each case."""
    result = CliRunner().invoke(app, ["compare", *map(str, args)], catch_exceptions=False)
    return harness.Ran(result.exit_code, result.output)


@pytest.mark.slow
def test_a_real_target_is_no_different_from_itself_and_5_points_worse_is_caught(tmp_path, serve):
    served, wrong_every = 0, None

    async def agent(request):
        nonlocal served
        message = (await request.json())["message"]
        served += 1
        wrong = wrong_every and served % wrong_every == 0
        return web.json_response({"reply": "no" if wrong else message})

    profile = harness.profile_for(serve(agent), [{"name": "peak", "users": 4, "tasks": 1000}])
    for out in ("first", "again", "worse"):
        wrong_every = 20 if out == "worse" else None
        assert harness.run(tmp_path, profile, out=out).code == 0
    same = compare("first", "again", "--gate")
    assert same.code == 0 and "B is no different from A" in same.words
    assert "Paired: both runs had the same 1,000 tasks" in same.words
    worse = harness.loadgen("compare", "first", "worse", "--gate")
    assert worse.code == 1 and "from 100.0% to 95.0%: -5.0 points" in worse.words


@pytest.mark.slow
def test_only_the_gate_turns_a_conclusion_into_an_exit_code(tmp_path):
    write_folder(tmp_path / "bad", steady(400, 5))
    write_folder(tmp_path / "killed", steady(400), finished=False)
    assert compare("good", "bad", "killed").code == 0
    assert compare("good", "bad", "killed", "--gate").code == 1
    assert compare("good", "killed", "--gate").code == 3
    assert compare("good", "bad", "--gate", "--margin", 30).code == 0
    assert len(list(tmp_path.glob("results/*.html"))) == 4


def test_different_work_is_refused_unless_forced_and_then_shown_first(tmp_path):
    write_folder(tmp_path / "harder", steady(400), stages=[stage(rate=20)])
    named = 'stage "peak", rate: 10 in A, 20 in B'
    with pytest.raises(BadInput, match=named):
        compare("good", "harder")
    assert not (tmp_path / "results").exists()
    forced = compare("good", "harder", "--force", "--out", "page.html")
    for text in (forced.words, Page((tmp_path / "page.html").read_text().split("<body>")[1]).text):
        assert text.index(named) < text.index("B is no different")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "takes 2 to 26 run folders"),
        (["nowhere"], "not a run folder"),
        (["good", "--margin", "0"], "give points from"),
        (["good", "--margin", "nan"], "give points from"),
        (["good", "--out", "good/report.html"], "inside the run folder"),
        (["good", "--out", "link/more/page.html"], "inside the run folder"),
        (["good", "--out", "good/run.json"], "ends in .html"),
        (["good", "--out", "file/page.html"], "cannot be written"),
    ],
)
def test_bad_input_is_refused_with_its_mend(tmp_path, args, message):
    (tmp_path / "link").symlink_to("good")
    (tmp_path / "file").touch()
    with pytest.raises(BadInput, match=message):
        compare("good", *args)


def test_a_run_with_no_task_is_void_and_has_no_figures(tmp_path):
    write_folder(tmp_path / "empty")
    for order in (("good", "empty"), ("empty", "empty")):
        ran = compare(*order, "--gate")
        assert ran.code == 3 and "void 0 - -" in ran.words


@pytest.mark.slow
def test_hostile_names_stay_text_and_simulated_runs_are_labelled(tmp_path):
    folder = write_story(tmp_path / "[red]<i>\x1b[31m", HOSTILE).path.name
    ran = compare(folder, folder, "--out", "page.html")
    assert "\x1b" not in ran.output and "\u202e" not in ran.output and "[red]<i>" in ran.output
    assert max(map(len, ran.output.splitlines())) <= 80
    page = Page((tmp_path / "page.html").read_text())
    assert not {"script", "img"} & {tag for tag, _ in page.elements}
    assert "<script>alert(1)</script>" in page.text
    assert "describe no real system" in page.text and "describe no real system" in ran.words


@pytest.mark.slow
def test_a_browser_opens_the_page_offline(tmp_path, browser):  # noqa: F811
    folder = write_story(tmp_path / "story", HOSTILE).path
    compare(folder, folder, "--gate", "--out", "page.html")
    seen = visit(browser, tmp_path / "page.html", PHONE)
    assert (seen.errors, seen.requests, seen.overflow()) == ([], [], 0)
    assert seen.page.locator("svg").count() == 1
