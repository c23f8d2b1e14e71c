"""What test_commands.py runs, read from its source so that no second list can go stale."""

import ast
from pathlib import Path

from tests.docs.pages import blocks, shown

_SOURCE = Path(__file__).with_name("test_commands.py").read_text()
_CALLS = [node for node in ast.walk(ast.parse(_SOURCE)) if isinstance(node, ast.Call)]
FRAGMENTS = sorted(Path(__file__).with_name("fragments").glob("*.yaml"))


def _given_to(*functions):
    """The arguments of each call, as far as they are plain text."""
    for call in _CALLS:
        if ast.unparse(call.func) in functions:
            texts = (ast.walk(each) for each in call.args)
            yield [
                "".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
                for nodes in texts
            ]


def commands_run():
    return {line for line, *_ in _given_to("desk.run", "desk.start", "desk.browse")}


def yaml_run():
    """Beside the docs' own blocks."""
    return [*(text for [text] in _given_to("parse")), *(path.read_text() for path in FRAGMENTS)]


def blocks_left(language):
    """Those that no test of commands takes up."""
    taken = {shown(*place) for place in _given_to("shown")}
    taken.add(shown("test-a-python-agent.md", "from google.adk"))  # by install/test_agents.py
    return [each for each in blocks() if each.language == language and each.text not in taken]
