"""A profile about to be written, with the data files that it names."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from loadgen.errors import BadInput

SANDBOX = {"kind": "openai", "url": "http://127.0.0.1:8001/v1", "model": "simulated"}


class NotImportable(Exception):
    """The file was read, and nothing can be made of it."""


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    """Turn what goes wrong in picking another tool's file apart into an error that names it."""
    try:
        yield
    except NotImportable as error:
        raise BadInput(f"{path}: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = f"lacks the field {error}" if isinstance(error, KeyError) else "has a wrong type"
        raise BadInput(f"{path}: an entry {cause}; export it again, unedited") from None


@dataclass
class Draft:
    path: Path  # of the profile
    profile: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    found: list[str] = field(default_factory=list)  # sentences on what the source held
    warnings: list[str] = field(default_factory=list)

    def add_rows(self, label: str, rows: list[dict[str, Any]]) -> str:
        """Adds a data file of these rows, and returns its name.

        Imported text goes in a data file, where it can never be read as a template.
        """
        name = f"{self.path.stem}.{label}.jsonl"
        self.files[name] = "".join(json.dumps(row) + "\n" for row in rows)
        return name

    def text(self) -> str:
        yaml, text = YAML(typ="safe", pure=True), io.StringIO()
        yaml.default_flow_style, yaml.width = None, 100
        yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
        yaml.representer.ignore_aliases = lambda data: True
        yaml.indent(sequence=4, offset=2)
        notes = [*self.found, "As written it suits `loadgen sandbox`; point `target` at your own."]
        text.write("".join(f"# {note}\n" for note in notes))
        yaml.dump(_escaped({"name": plain(self.path.stem)} | self.profile), text)
        return re.sub(r"(?m)^(?=(target|tasks|stages):)", "\n", text.getvalue())

    def write(self) -> list[Path]:
        texts = {self.path.with_name(name): text for name, text in self.files.items()}
        texts[self.path] = self.text()
        for path in texts:
            if path.exists():
                raise BadInput(f"{path}: exists, and is never overwritten; choose another --out")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            for path, text in texts.items():
                path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise BadInput(f"{self.path}: cannot be written ({error.strerror})") from None
        return list(reversed(texts))


def _escaped(value: Any) -> Any:
    """The value with each `${NAME}` written so that a profile does not fill it in."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_escaped, value))
    return re.sub(r"\$(?=\{[A-Za-z_]\w*\})", "$$", value) if isinstance(value, str) else value


def plain(text: str) -> str:
    """A name or a description from the source, on one line. It is not fit to go in a template."""
    return "".join(c if c.isprintable() else " " for c in text).strip()


def tool_names(names: Iterable[str]) -> dict[str, str]:
    """For each name, one that model APIs allow: they refuse `spotify.play`. No two get the same."""
    allowed = {name: re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "_" for name in names}
    given = {name: name for name, fitted in allowed.items() if name == fitted}
    taken, number = set(given), 1
    for name in sorted(allowed.keys() - given.keys()):
        fitted = allowed[name]
        while fitted in taken:
            number += 1
            fitted = f"{allowed[name][:56]}_{number}"
        given[name] = fitted
        taken.add(fitted)
    return given
