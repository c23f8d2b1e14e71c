"""Fills in a task's templates with each row of its data, to find at load what a row would break.

A template is left out if it works on a value that only the run gives, such as a saved one.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import msgspec
from pydantic import BaseModel

from loadgen.profile.files.datasets import Dataset
from loadgen.profile.files.tables import with_pauses
from loadgen.profile.models.calls import calls_in, tools_in
from loadgen.profile.models.profile import Profile
from loadgen.profile.models.requests import requests_in
from loadgen.profile.models.tasks import Task
from loadgen.profile.models.turns import Draw
from loadgen.profile.models.values import Path
from loadgen.profile.references import Mistakes, TemplateUse, uses
from loadgen.profile.template_limits import TemplateTooLarge
from loadgen.profile.templates import (
    computed_from,
    only_copies,
    render,
    render_json,
    render_pattern,
    render_url,
)

_Values = Mapping[str, Any]
_MARK = "ZQ0123456789AB"
_UNKNOWN = "1"  # stands for a value that only the run gives; it suits every key
_FREE_FORM = ("vars", "body", "args", "form", "equals")  # the keys below these are the user's own
NOT_IN_A_HEADER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_MAX_URL = 65_536  # as httpx has it


def _text(template: str, values: _Values) -> None:
    render(template, values).encode()


def _json(template: Any, values: _Values) -> None:
    value = render_json(template, values)
    try:
        msgspec.json.encode(value, enc_hook=float)
    except TypeError:
        raise ValueError("it gives no JSON value; end a `map` or `select` with `| list`") from None


def _sought(template: str, values: _Values) -> None:
    if not render(template, values).strip():
        raise ValueError("it gives empty text, which any answer holds")


def _number(template: str, values: _Values) -> None:
    text = render(template, values)
    try:
        finite = math.isfinite(float(text))
    except ValueError:
        finite = False
    if not finite:
        raise ValueError(f'it gives "{text[:40]}", which is not a number like 1234.5')


def _regex(template: str, values: _Values) -> None:
    pattern = render_pattern(template, values)
    if not pattern:
        raise ValueError("it gives an empty pattern, which any answer fits")
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"it gives no regular expression: {error}") from None


def _header(template: str, values: _Values) -> None:
    if NOT_IN_A_HEADER.search(render(template, values)):
        raise ValueError("it gives a line break or a control character, which no header may hold")


def _link(template: str, values: _Values) -> str:
    """Check a URL that may be relative, and return it."""
    url = render_url(template, values)
    if len(url) > _MAX_URL:
        raise ValueError(f"it gives a URL of more than {_MAX_URL:,} characters")
    if "://" in url.partition("?")[0]:
        parts = urlsplit(url)
        host = re.fullmatch(r"([\w:-]{1,63}\.)*[\w:-]{1,63}\.?", parts.hostname or "")
        if not host or parts.port == 0 or parts.scheme not in ("http", "https", "ws", "wss"):
            raise ValueError("it gives a URL with no valid scheme, host or port")
    return url


def _url(template: str, values: _Values) -> None:
    if "://" not in _link(template, values):
        raise ValueError("it gives no URL like http://127.0.0.1:8000/chat")


# By the key that a template fills: a function that raises where the run would fail.
_TRIALS: dict[str, Callable[[Any, _Values], object]] = {
    "contains": _sought,
    "absent": _sought,
    "number": _number,
    "regex": _regex,
    "headers": _header,
    "url": _link,
    "tools": lambda template, values: tools_in(render_json(template, values)),
    "calls": lambda template, values: calls_in(render_json(template, values)),
    "vars": render_json,
    **dict.fromkeys(("body", "args", "form", "equals"), _json),
}


@dataclass
class _Slot:
    """A place in the profile that is filled in as a whole."""

    path: Path
    key: str
    template: Any
    uses: list[TemplateUse]


@dataclass(frozen=True)
class _Trial:
    slot: _Slot
    attempt: Callable[[Any, _Values], object]
    stand_ins: dict[str, str]
    variables: set[str]  # the task's own that it reads
    sets: str | None  # the variable that later trials get from it
    reads_row: bool


def row_mistakes(profile: Profile, place: int, dataset: Dataset | None) -> Mistakes:
    """Yield the first row that a template of the task cannot take, or a template past a limit."""
    variables = _plain_variables(profile, profile.tasks[place])
    trials = list(_trials(profile, place, variables))
    seen = -1
    for row, number in enumerate(with_pauses(dataset.numbers if dataset else [0])):
        if number <= seen or not trials:
            continue
        seen, cells = number, dataset.values(row) if dataset else {}
        for trial in list(trials):
            values = cells | trial.stand_ins
            try:
                values |= {name: variables[name] for name in trial.variables}
                value = trial.attempt(trial.slot.template, values)
            except Exception as error:  # a template can raise whatever Python can
                cause = str(error)[:200] or type(error).__name__
                if dataset and trial.reads_row:
                    flaw = dataset.table.error(row, f"{cause}; mend the row or the template")
                    yield trial.slot.path, f"{trial.slot.key}: fails with {flaw}"
                elif isinstance(error, TemplateTooLarge | OverflowError):
                    yield trial.slot.path, f"{trial.slot.key}: {cause}; ask for less"
                elif not trial.sets:  # no row is at fault, and its turn may never be taken
                    trials.remove(trial)
                    continue
                return
            if trial.sets:
                variables[trial.sets] = value
        if row == 0:
            trials = [trial for trial in trials if trial.reads_row]


def _plain_variables(profile: Profile, task: Task) -> dict[str, Any]:
    """A possible value of each variable that is set in one place only. Templates come as such."""
    declared = [task.vars, *(turn.vars for turn in task.turns)]
    saved = [turn.save for turn in task.turns] + [each.save for _, each in requests_in(profile)]
    places = Counter(name for names in [*declared, *saved, task.marks] for name in names)
    variables: dict[str, Any] = dict.fromkeys(["task_id", *task.marks], _MARK)
    for name, value in (item for names in declared for item in names.items()):
        if not isinstance(value, Draw):
            variables[name] = value
        elif drawn := value.integer or value.decimal or value.choice:
            variables[name] = drawn[-1]
    return {name: value for name, value in variables.items() if places[name] <= 1}


def _trials(profile: Profile, place: int, variables: dict[str, Any]) -> Iterator[_Trial]:
    known, from_row = set(variables), set[str]()
    for slot in _slots(profile, place):
        sets = str(slot.path[-1]) if slot.key == "vars" and slot.path[-1] in known else None
        declared = {name for use in slot.uses for name in use.names & use.known}
        computed = {name for use in slot.uses for name in computed_from(use.text)}
        unknown = declared - known
        if unknown & computed or (unknown and (sets or slot.key in ("tools", "calls"))):
            known.discard(sets or "")
            continue
        reads_row = any(use.undeclared for use in slot.uses) or bool(declared & from_row)
        if sets and reads_row:
            from_row.add(sets)
        is_whole_url = slot.path == ("target", "url") and not unknown
        attempt = _url if is_whole_url else _TRIALS.get(slot.key, _text)
        # Each cell that a template only copies is known to be there.
        copies = all(only_copies(use.text) for use in slot.uses) and not declared & from_row
        if not (copies and attempt in (_text, _json)):
            stand_ins = dict.fromkeys(unknown, _UNKNOWN)
            yield _Trial(slot, attempt, stand_ins, declared & known, sets, reads_row)


def _slots(profile: Profile, place: int) -> list[_Slot]:
    """The task's templates, in order. Those of one variable or one list of calls go together."""
    slots: dict[Path, _Slot] = {}
    for use in uses(profile, place):
        path, key = _slot_of(use.path)
        if path not in slots:
            template = use.text if path == use.path else _value_at(profile, path)
            slots[path] = _Slot(path, key, template, [])
        slots[path].uses.append(use)
    return list(slots.values())


def _slot_of(path: Path) -> tuple[Path, str]:
    """The path of what is filled in along with a template, and the key that it fills."""
    for depth, key in enumerate(path):
        if key == "vars" and path[0] == "tasks":
            return path[: depth + 2], "vars"
        if path[0] == "tasks" and (key, depth) in (("tools", 2), ("calls", 6)):
            return path[: depth + 1], str(key)
        if key in (*_FREE_FORM, "headers") and path[depth - 1] not in ("save", "tools"):
            return path, str(key)
    return path, str(path[-1])


def _value_at(value: Any, path: Path) -> Any:
    for key in path:
        value = getattr(value, str(key)) if isinstance(value, BaseModel) else value[key]
    return value
