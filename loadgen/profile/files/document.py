"""YAML text to plain values, remembering the line of each and filling in `${NAME}`."""

import re
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, StreamMark, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from loadgen.errors import BadInput
from loadgen.profile.models.values import NumberAsWritten, Path
from loadgen.profile.templates import is_template

MAX_VALUES = 200_000  # after aliases are expanded
MAX_CHARACTERS = 100_000_000  # likewise
MAX_NESTING = 64
_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")
_CLOSE_COMMENT = re.compile(r":? #( ?)([^\s#])")
_TAG = "tag:yaml.org,2002:"
_TOO_MANY = f"expands to more than {MAX_VALUES:,} values; use fewer aliases, or a data file"
_MERGED_KEY = 100  # characters that a key counts for, each time that `<<` brings it in
# Keys whose value is free text, and keys that hold values which may be.
_PROSE = {"say", "system", "contains", "absent", "equals", "regex", "text", "description"}
_FREE_FORM = {"vars", "body", "args", "form", "headers", "reply", "params", "name"}


class _CountingComposer(Composer):
    """Stops at the limits: a large file takes a minute, and a deep one overflows the stack."""

    values = 0
    nesting = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        is_key = isinstance(parent, MappingNode) and index is None
        self.values += not is_key
        if self.values > MAX_VALUES:
            raise _TooManyValues(self.parser.peek_event().start_mark.line + 1)
        if self.nesting > MAX_NESTING:
            raise _TooDeep
        self.nesting += 1
        node = super().compose_node(parent, index)
        self.nesting -= 1
        return node


class _TooDeep(Exception):
    """The nesting passed its limit."""


class _TooManyValues(Exception):
    """Its argument is the line at which the limit was passed."""


class Document:
    """A parsed profile: its plain values in `data`, and the line that each came from."""

    def __init__(self, name: str, text: str, environ: Mapping[str, str]) -> None:
        self._name = name
        self._environ = environ
        self._lines: dict[Path, int] = {}
        self._values = self._characters = 0
        self._text = text
        self.warnings: list[str] = []
        self.as_written: dict[Path, str] = {}  # the values that hold a ${NAME}
        self.variables: dict[Path, list[str]] = {}
        root = self._compose(text)
        if root is None:
            raise BadInput(
                f"{name}:1: the profile is empty; `loadgen init` writes some to start from"
            )
        self.data = self._build(root, ())

    def error(self, path: Path, message: str) -> BadInput:
        """An error at the line of the nearest place to `path` that the file has."""
        while path and path not in self._lines:
            path = path[:-1]
        return BadInput(f"{self._name}:{self._lines.get(path, 1)}: {message}")

    def has(self, path: Path) -> bool:
        return path in self._lines

    def _compose(self, text: str) -> Node | None:
        yaml = YAML(typ="safe", pure=True)
        yaml.Composer = _CountingComposer
        try:
            root: Node | None = yaml.compose(text)
        except _TooManyValues as error:
            raise BadInput(f"{self._name}:{error}: {_TOO_MANY}") from None
        except _TooDeep:
            raise self.error((), f"nested more than {MAX_NESTING} deep; flatten it") from None
        except MarkedYAMLError as error:
            line = error.problem_mark.line if error.problem_mark else 0
            lines = text.split("\n")
            written = lines[line] if line < len(lines) else ""
            hint = "check the indentation and the quotes"
            if written.startswith("```"):
                hint = "remove the code fence"
            elif "\t" in written:
                hint = "indent with spaces, not tabs"
            elif "\u00a0" in text:
                first = text.count("\n", 0, text.index("\u00a0")) + 1
                hint += f", and retype the non-breaking space on line {first}"
            elif "{{" in written or "${" in written:
                hint = "put text that holds {{ }} or ${ } in quotes"
            elif "escape" in str(error.problem):
                hint = "put text with backslashes in single quotes"
            cause = f"not valid YAML ({error.problem})"
            raise BadInput(f"{self._name}:{line + 1}: {cause}; {hint}") from None
        except YAMLError as error:
            line = text.count("\n", 0, getattr(error, "position", 0)) + 1
            raise BadInput(f"{self._name}:{line}: holds a control character; remove it") from None
        except (AssertionError, ValueError, OverflowError) as error:  # these come with no line
            hint = "check its %YAML line and its backslashes"
            raise BadInput(f"{self._name}: not valid YAML ({error}); {hint}") from None
        return root

    def _build(self, node: Node, path: Path) -> Any:
        self._lines.setdefault(path, node.start_mark.line + 1)
        self._values += 1
        if len(path) > MAX_NESTING:
            raise self.error(path, f"nested more than {MAX_NESTING} deep; flatten it")
        if self._values > MAX_VALUES:
            raise self.error(path, _TOO_MANY)
        if not str(node.tag).startswith(_TAG) or "python" in str(node.tag):
            raise self.error(path, "YAML tags are not read; put text that starts with ! in quotes")
        if isinstance(node, MappingNode):
            return {
                key: self._build(value, (*path, key))
                for key, value in self._entries(node, path, 0).items()
            }
        if isinstance(node, SequenceNode):
            return [self._build(item, (*path, place)) for place, item in enumerate(node.value)]
        self._count_characters(len(node.value), path)
        value = self._scalar(node, path)
        if isinstance(value, str) and isinstance(node, ScalarNode) and not node.style:
            self._warn_if_cut(node.end_mark, path, value)
        return value

    def _count_characters(self, count: int, path: Path) -> None:
        self._characters += count
        if self._characters > MAX_CHARACTERS:
            limit = f"{MAX_CHARACTERS:,} characters"
            raise self.error(path, f"expands to more than {limit}; use fewer aliases")

    def _warn_if_cut(self, end: StreamMark, path: Path, value: str) -> None:
        """Warn where an unquoted value seems to go on after " #", as in `order #123`."""
        comment = _CLOSE_COMMENT.match(self._text, end.index)
        is_prose = bool(path) and path[-1] in _PROSE
        if not comment or not (is_prose or _FREE_FORM.intersection(path)):
            return
        spaced, first = comment.groups()
        is_text = is_prose or not value or " " in value
        if first.isdigit() or first == "{" or (is_text and not spaced):
            self.warnings.append(
                f'{self._name}:{end.line + 1}: " #" starts a comment, so the value ends there. '
                "Put the value in quotes, or two spaces before a comment."
            )

    def _entries(self, node: Node, path: Path, merges: int) -> dict[str, Node]:
        """A mapping's keys and value nodes, with those that `<<` merges in."""
        self._values += 1
        if not isinstance(node, MappingNode) or merges > MAX_NESTING or self._values > MAX_VALUES:
            raise self.error(path, "`<<` takes mappings that do not merge in themselves")
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, value in node.value:
            place = f"{self._name}:{key.start_mark.line + 1}"
            if not isinstance(key.value, str):
                raise BadInput(f"{place}: a value that starts with {{{{ needs quotes around it")
            self._count_characters(_MERGED_KEY if merges else len(key.value), path)
            if key.tag == _TAG + "merge":
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    merged = self._entries(source, path, merges + 1) | merged
            elif key.value in own:
                first = self._lines[*path, key.value]
                raise BadInput(f'{place}: "{key.value}" is repeated from line {first}; keep one')
            else:
                own[key.value] = value
                if value.value == "" and value.tag == _TAG + "null" and not merges:
                    self._warn_if_cut(key.end_mark, (*path, key.value), "")
                if not merges or (*path, key.value) not in self._lines:
                    self._lines[*path, key.value] = key.start_mark.line + 1
        return merged | own

    def _scalar(self, node: Node, path: Path) -> Any:
        text, kind = node.value, str(node.tag).removeprefix(_TAG)
        if kind == "null":
            return None
        if kind == "bool" and text.lower() in ("true", "false"):  # `%YAML 1.1` tags yes and no too
            return text.lower() == "true"
        # 007, 0x1F and dates stay text, as ids must.
        if kind == "int" and re.fullmatch(r"-?(0|[1-9]\d{0,30})", text):
            return int(text)
        if kind == "float" and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?", text):
            number = NumberAsWritten(text)
            number.text = text
            return number
        # JSON escapes an emoji as two halves, which YAML does not join.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return _VARIABLE.sub(lambda found: self._variable(found, path), text)

    def _variable(self, found: re.Match[str], path: Path) -> str:
        escaped, name = found.groups()
        if escaped:
            return found[0][1:]
        value = self._environ.get(name)
        if not value:
            state = "not set" if value is None else "empty"
            raise self.error(path, f"the variable {name} is {state}; export {name}=... first")
        if is_template(value):
            raise self.error(path, f"the value of {name} would be read as a template; change it")
        self.as_written[path] = found.string
        self.variables.setdefault(path, []).append(name)
        return value
