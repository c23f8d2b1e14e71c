"""Finds every example in the docs, and in the comments of the files that ship with loadgen."""

import re
from functools import cache
from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.harness import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "results/README.md"]
SHIPPED = [
    path
    for folder in ("profiles", "examples", "locustfiles")
    for path in sorted((ROOT / folder).iterdir())
    if path.suffix in (".yaml", ".py")
]
_COMMAND = r"(?:\w+=\S+ )*(?:loadgen|locust|make|python|pip|ssh) "


class Block(NamedTuple):
    page: str
    language: str
    text: str


def _tokens():
    parser = MarkdownIt().enable("table")
    return [(page.name, token) for page in PAGES for token in parser.parse(page.read_text())]


@cache
def blocks():
    return [
        Block(page, token.info, token.content)
        for page, token in _tokens()
        if token.type in ("fence", "code_block")
    ]


def shown(page, start):
    """The text of the page's one block that starts so."""
    [text] = [each.text for each in blocks() if each.page == page and each.text.startswith(start)]
    return text


@cache
def spans():
    """What is in backquotes within a sentence or a table."""
    inline = (child for _, token in _tokens() for child in token.children or ())
    found = {child.content for child in inline if child.type == "code_inline"}
    return found | {span for path in SHIPPED for span in re.findall("`(.+?)`", path.read_text())}


def command_lines():
    """Whole commands, as a reader would copy them."""
    lines = []
    for block in blocks():
        if block.language == "sh":
            lines += block.text.replace("\\\n", "").splitlines()
        elif block.language == "yaml":
            lines += re.findall(r"(?m)\b(?:run|command): (\S.*)", block.text)
        else:
            lines += re.findall(rf"(?m)^(?:\$ )?({_COMMAND}.*)", block.text)
    for path in SHIPPED:
        lines += re.findall(rf"(?m)^({_COMMAND}.*)", path.read_text())
    return {" ".join(re.sub(r"(^|\s)#.*", "", line).split()) for line in lines} - {""}


def mentions():
    """Commands within a sentence, which may leave out arguments or name them in capitals."""
    comments = (re.findall(r"(?m)^#.*: (loadgen .*--.*)", path.read_text()) for path in SHIPPED)
    return {span for span in spans() if re.match(_COMMAND, span)}.union(*comments)


def fragments():
    """YAML within a sentence."""
    return {span for span in spans() if re.match(r"\{?\w+: ", span)}
