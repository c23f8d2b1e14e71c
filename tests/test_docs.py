"""The docs' links lead somewhere, and no example in them goes unexercised.

The examples are run by the slow tests in tests/docs. Those here fail when one is left out.
"""

import ast
import re
import subprocess
import sys

import pytest
import typer

from docs import keys
from loadgen.cli import app
from tests.docs import claims
from tests.docs.pages import (
    PAGES,
    SHIPPED,
    blocks,
    command_lines,
    fragments,
    mentions,
    shown,
    spans,
)
from tests.harness import ROOT

DOCS = ROOT / "docs"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))

_WHEEL = "cli/test_shipped.py::test_the_demo_tells_its_story_from_a_wheel_in_an_empty_folder"
_EXAMPLES = "test_examples.py::test_an_example_finishes_its_tasks_through_a_fault"
_REMEDY = "runs/remedy/test_remedy.py::"
_REMEDY_RUN = f"{_REMEDY}test_dedupe_is_confirmed_beside_the_profiles_own_guards"
_REMEDY_DEMO = "runs/remedy/test_demo.py::test_the_blind_agent_is_cured_and_still_fails"
RUN_ELSEWHERE = {
    "make demo": _WHEEL,
    "pip install .": _WHEEL,
    "loadgen demo --remedy": _REMEDY_DEMO,
    "loadgen remedy profile.yaml --plan": f"{_REMEDY}test_the_plan_sends_nothing",
    "loadgen remedy profile.yaml --out remedy": _REMEDY_RUN,
    "loadgen remedy": _REMEDY_RUN,
    "loadgen run examples/langgraph.yaml": _EXAMPLES,
    # The `slow` extra installs these.
    "pip install langgraph langchain-openai": _EXAMPLES,
    "pip install openai-agents": _EXAMPLES,
    "pip install 'pydantic-ai-slim[openai]'": _EXAMPLES,
}
NOT_RUN = {
    "python3 -m venv ~/.venvs/loadgen": "writes to the reader's home folder",
    ". ~/.venvs/loadgen/bin/activate": "changes the reader's shell",
    "cp -r examples/tutorial my-agent && cd my-agent": "the tutorial's test writes the same files",
    'pip install "git+$LOADGEN_GIT_URL"': "the reader's own copy of this repository",
    "./start-agent.sh": "the reader's own script",
    'cat signoff/report.md >> "$GITHUB_STEP_SUMMARY"': "GitHub's; a test reads the file",
    'cat evidence/*/report.md >> "$GITHUB_STEP_SUMMARY"': "GitHub's; a test reads the files",
    "ssh -N -L 5557:127.0.0.1:5557 MASTER": "needs a second machine",
}


@each_page
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    pages = [str(page.relative_to(DOCS)) for page in DOCS.rglob("*.md") if page != index]
    assert [page for page in pages if f"({page})" not in index.read_text()] == []


def test_the_page_of_keys_is_current():
    assert (DOCS / "reference/keys.md").read_text() == keys.page_text(), "run `make schema`"


def test_the_tutorial_shows_the_profile_that_ships():
    assert shown("tutorial.md", "target:") == (ROOT / "examples/tutorial/profile.yaml").read_text()


def test_every_message_in_troubleshooting_is_in_the_source():
    """A message is the first cell of a row. "…" stands for what the code fills in."""
    trees = (ast.parse(path.read_text()) for path in (ROOT / "loadgen").rglob("*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree))
    source = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    cells = re.findall(r"(?m)^\| (.+?) \|", (DOCS / "troubleshooting.md").read_text())
    parts = [part.strip() for cell in cells if cell != "Message" for part in cell.split("…")]
    assert parts
    assert [part for part in parts if part not in source] == [], "update docs/troubleshooting.md"


def is_developers(line):
    """A target or script of this repository that tests or measures it. It need only exist."""
    match line.split():
        case ["make", target, *_]:
            return f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["python", "-m", module, *_]:
            path = ROOT / module.replace(".", "/")
            return path.with_suffix(".py").exists() or (path / "__main__.py").exists()
        case ["python", script, *_]:
            return (ROOT / script).exists()
    return False


def unaccounted(lines):
    listed = RUN_ELSEWHERE.keys() | NOT_RUN.keys()
    return {line for line in lines - listed if not is_developers(line)}


def test_every_command_line_is_run_word_for_word():
    assert unaccounted(command_lines()) - claims.commands_run() == set(), (
        "run it in tests/docs/test_commands.py"
    )


def test_every_command_in_a_sentence_is_run_with_its_options():
    def shape(line):
        words = [word for word in line.split() if "=" not in word]
        return {*words[:2], *(word for word in words if word.startswith("--"))}

    run = [shape(line) for line in claims.commands_run()]
    left = [
        line for line in unaccounted(mentions()) if not any(shape(line) <= each for each in run)
    ]
    assert left == [], "run it in tests/docs/test_commands.py"


def test_the_exceptions_are_still_in_the_docs_and_their_tests_exist():
    assert (RUN_ELSEWHERE | NOT_RUN).keys() - command_lines() - mentions() == set()
    for test in RUN_ELSEWHERE.values():
        file, name = test.split("::")
        assert f"def {name}(" in (ROOT / "tests" / file).read_text()


def test_every_shipped_python_file_is_used():
    """Each YAML file is run by tests/cli/test_shipped.py or tests/test_examples.py."""
    used = " ".join(claims.commands_run())
    used += "".join(path.read_text() for path in SHIPPED if path.parent.name == "examples")
    files = [path for path in SHIPPED if path.suffix == ".py"]
    assert [p for p in files if p.name not in used and f"from {p.stem} import" not in used] == []


def test_every_block_is_of_a_kind_that_is_run():
    """tests/docs/test_profiles.py runs whatever YAML is left. With no language it is output."""
    assert {block.language for block in blocks()} <= {"sh", "yaml", "python", ""}
    # The architecture page shows pieces of the package's own source, which cannot run alone.
    left = [block for block in claims.blocks_left("python") if block.page != "architecture.md"]
    assert left == [], "run it in tests/docs/test_commands.py"
    bare = [block.text for block in blocks() if not block.language]
    assert [text for text in bare if re.match(r"\w+:\s|(import|from|def) ", text)] == []


def test_yaml_in_a_sentence_is_part_of_a_profile_that_is_run():
    texts = [block.text for block in blocks() if block.language == "yaml"]
    run = "\n".join([*texts, *claims.yaml_run()])
    # Where the value is a placeholder, such as X or FILE, any will do.
    wanted = {re.sub(r"(?<=: )([A-Z]+\b|\{\.\.\.).*", "", each) for each in fragments()}
    assert {each for each in wanted if each not in run} == set(), "add it to tests/docs/fragments"


def test_every_option_that_is_named_exists():
    script = "import loadgen.swarm, locust.argument_parser as a; a.get_parser().print_help()"
    known = subprocess.check_output([sys.executable, "-c", script], text=True)
    for command in typer.main.get_command(app).commands.values():
        known += str([each.opts + each.secondary_opts for each in command.params])
    option = r"(?<![\w-])--[a-z][\w-]*"
    named = [span for span in spans() if span.startswith("--")]
    named += [path.read_text() for path in SHIPPED]
    assert set(re.findall(option, " ".join(named))) - set(re.findall(option, known)) == set()
