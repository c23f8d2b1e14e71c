"""Reads a profile: file to `Source`, which can be sent to a worker, and `Source` to models."""

import os
import pathlib
import re
import types
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from loadgen.errors import BadInput
from loadgen.profile.accounts import AccountFile, owner_mistakes, read_accounts
from loadgen.profile.cautions import cautions
from loadgen.profile.files.datasets import Dataset, read_dataset
from loadgen.profile.files.document import Document
from loadgen.profile.files.row_checks import row_mistakes
from loadgen.profile.files.text import read_text, within_memory
from loadgen.profile.files.traces import Trace, read_trace, timed
from loadgen.profile.files.workbooks import is_workbook
from loadgen.profile.models.profile import Profile
from loadgen.profile.models.requests import requests_in
from loadgen.profile.models.stages import Replay, Stage
from loadgen.profile.models.state import PHASES, FunctionStep
from loadgen.profile.models.targets.agents import PythonTarget
from loadgen.profile.models.tasks import Task
from loadgen.profile.models.turns import Check
from loadgen.profile.models.values import Path, nearest
from loadgen.profile.references import mistakes, trace_mistakes, uses
from loadgen.profile.secrets import HIDDEN, Secrets, credentials_in
from loadgen.profile.templates import is_template
from loadgen.profile.user_modules import import_user_module

MAX_BYTES = 2 * 2**20
MAX_TABLE_BYTES = 32 * 2**20  # of all data and traces together: each process is sent them whole
MAX_UPLOAD_BYTES = 16 * 2**20  # of all uploads together, for the same reason
# A number from the environment in one of these is a setting that the figures show anyway.
_SETTING, _TIME = r"[\d.]+\w{0,3}%?", r"[\d.]{1,5}(ms|s|m|h)"  # nor is a timeout a secret
_SETTINGS = {"seed", "deadline", "stages", "signoff", "slo", "cost", "benchmark", "generator"}


class Source(msgspec.Struct):
    """A profile as written. Each process fills in `${NAME}` from its own environment."""

    name: str
    text: str
    directory: str
    files: dict[str, str] = {}  # the text of each file that it names, by that name
    warnings: list[str] = []  # about how it and those files were decoded
    uploads: dict[str, bytes] = {}  # each file that a request sends, by the name in `files`
    rows_checked: bool = False  # so that the processes that are sent it need not try each row again

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)


@dataclass(frozen=True)
class Loaded:
    source: Source
    profile: Profile
    secrets: Secrets
    document: Document
    functions: Mapping[str, Callable[..., Any]]  # by their `python:` reference
    data: Mapping[str, Dataset]  # by task
    traces: Mapping[Replay, Trace]
    accounts: AccountFile | None = None

    @property
    def name(self) -> str:
        return self.secrets.mask(self.profile.name or pathlib.Path(self.source.name).stem)

    def required_tasks(self) -> list[Task]:
        """The tasks, for a run with no locustfile to take their place. Raises BadInput."""
        if not self.profile.tasks:
            raise self.document.error((), 'missing key "tasks"; add some, or give a --locustfile')
        return self.profile.tasks

    def stored(self) -> dict[str, Any]:
        """The profile with its defaults, fit to be written down."""
        data: dict[str, Any] = self.profile.model_dump(mode="json", exclude_none=True)
        for (*parents, last), written in self.document.as_written.items():
            holder: Any = data
            for key in parents:
                holder = holder[key]
            holder[last] = written
        masked: dict[str, Any] = self.secrets.mask_json(data)
        return masked


def read_source(path: pathlib.Path) -> Source:
    warnings: list[str] = []
    text = read_text(path, MAX_BYTES, warnings.append)
    if is_workbook(text):
        raise BadInput(f"{path}: is a workbook, not a profile; name it in a task's `data`")
    return Source(str(path), text, str(path.resolve().parent), warnings=warnings)


def load_file(path: pathlib.Path) -> Loaded:
    return load(read_source(path))


def load(source: Source, environ: Mapping[str, str] = os.environ) -> Loaded:
    document = Document(source.name, source.text, environ)
    secrets = secrets_of(document, environ)
    for warning in document.warnings:
        source.warn(warning)

    def refuse(found: Iterable[tuple[Path, str]]) -> None:
        errors = [str(document.error(path, secrets.mask(message))) for path, message in found]
        if errors:
            raise BadInput("\n".join(list(dict.fromkeys(errors))[:10]))

    try:
        profile = Profile.model_validate(document.data)
    except ValidationError as error:
        refuse(_explain(details, document) for details in error.errors())
        raise
    refuse(mistakes(profile))
    for path, caution in cautions(profile):
        source.warn(str(document.error(path, caution)))
    functions: dict[str, Callable[..., Any]] = {}
    refuse(_read_named_files(profile, source, functions))
    refuse(_read_uploads(profile, source))
    data: dict[str, Dataset] = {}
    refuse(_read_data(profile, source, data))
    if not source.rows_checked:
        for place, task in enumerate(profile.tasks):
            refuse(row_mistakes(profile, place, data.get(task.name)))
        source.rows_checked = True
    traces: dict[Replay, Trace] = {}
    stages = list(profile.stages)
    refuse(_read_traces(stages, source, traces))
    refuse(trace_mistakes(profile, traces))
    profile = profile.model_copy(update={"stages": stages})
    accounts = None
    if keys := profile.accounts:
        try:
            text = _table_text(keys.file, source, keys.encoding)
            accounts = read_accounts(profile, text, source.warn)
        except BadInput as error:
            refuse([(("accounts", "file"), f"accounts: {error}")])
        else:
            refuse(owner_mistakes(profile, accounts, data))
    return Loaded(source, profile, secrets, document, functions, data, traces, accounts)


def _without_save(request: Any) -> Any:
    """A request, or a target with its requests, less the paths that say where a token is found."""
    if isinstance(request, list):
        return list(map(_without_save, request))
    if not isinstance(request, dict):
        return request
    inner = {key: _without_save(request[key]) for key in ("open", "close") if key in request}
    return request | inner | {"save": None}


def secrets_of(document: Document, environ: Mapping[str, str]) -> Secrets:
    labels = {
        environ[name]: f"${{{name}}}"
        for path, names in document.variables.items()
        for name in names
        if not re.fullmatch(_SETTING if path[:1] and path[0] in _SETTINGS else _TIME, environ[name])
    }
    data = document.data if isinstance(document.data, dict) else {}
    target = data.get("target")
    if isinstance(target, dict):  # a tool's schema and stub describe data, and hold no credential
        tools = target.get("tools")
        target = [_without_save({k: v for k, v in target.items() if k != "tools"})] + [
            {key: tool.get(key) for key in ("http", "headers")} for tool in _mappings_in(tools)
        ]
    upstreams = [each.get("upstream") for each in _mappings_in(data.get("dependencies"))]
    for credential in credentials_in([target, upstreams, _steps_in(data)]):
        if credential and not is_template(credential):
            labels.setdefault(credential, HIDDEN)
    return Secrets(labels)


def _steps_in(data: dict[str, Any]) -> list[Any]:
    """The login and the tasks' steps, without `save` and `expect`, which hold no credential."""
    steps = [each.get("login") for each in _mappings_in({"": data.get("accounts")})]
    if isinstance(tasks := data.get("tasks"), list):
        lists = [task.get(phase) for task in tasks if isinstance(task, dict) for phase in PHASES]
        steps += [step for each in lists if isinstance(each, list) for step in each]
    sent = ("url", "headers", "body", "form")
    return [[step.get(key) for key in sent] for step in steps if isinstance(step, dict)]


def _mappings_in(section: object) -> list[dict[str, Any]]:
    """The entries of a section that are mappings. It is not validated yet, so may be anything."""
    if not isinstance(section, dict):
        return []
    return [entry for entry in section.values() if isinstance(entry, dict)]


_HINTS = {
    "model_type": "expected keys with values, like {name: value}",
    "model_attributes_type": "expected keys with values, like {name: value}",
    "dict_type": "expected keys with values, like {name: value}",
    "list_type": "expected a list, like [first, second]",
    "tuple_type": "expected two values, like [1, 100]",
    "string_type": "expected text; put it in quotes",
    "float_parsing": "expected a number, like 40 or 0.5",
    "float_type": "expected a number, like 40 or 0.5",
    "int_parsing": "expected a whole number",
    "int_type": "expected a whole number",
    "int_from_float": "expected a whole number",
    "string_too_short": "is empty; give it a value",
    "string_pattern_mismatch": "write it like checks.py:is_polite",
    "union_tag_not_found": 'missing key "kind"; add one like kind: http',
}


def _explain(details: ErrorDetails, document: Document) -> tuple[Path, str]:
    """One of pydantic's errors as a place in the file and a sentence."""
    kind, context = details["type"], details.get("ctx", {})
    path: Path = ()
    for part in (*details["loc"], *context.get("path", ())):
        if document.has((*path, part)):  # the rest are names of union branches
            path = (*path, part)
    key = next((part for part in reversed(path) if isinstance(part, str)), "profile")
    if kind == "missing" and isinstance(details["loc"][-1], str):
        return path, f'{key}: missing key "{details["loc"][-1]}"; add it'
    if kind in ("literal_error", "union_tag_invalid"):
        given = str(context.get("tag", details["input"]))
        known = re.findall(r"'(.*?)'", context.get("expected") or context["expected_tags"])
        if kind == "union_tag_invalid":
            path, key = (*path, "kind"), "kind"
        return path, f'{key}: unknown value "{given}"; {nearest(given, known)}'
    message = _HINTS.get(kind) or details["msg"].replace("Input should", "must")
    if details["input"] is None:
        message = "has no value; give it one or remove it"
    return path, message if message.startswith("unknown key") else f"{key}: {message}"


def _read_named_files(
    profile: Profile, source: Source, functions: dict[str, Callable[..., Any]]
) -> Iterable[tuple[Path, str]]:
    """Import the Python checks into `functions`, and yield what is missing."""
    ca = getattr(profile.target, "ca", None)
    # Unlike pathlib's, this is also false for a name that is too long or may not be read.
    if ca and not os.path.isfile(pathlib.Path(source.directory, ca)):  # noqa: PTH113
        yield ("target", "ca"), "ca: no such file; its path starts from the profile's folder"
    if isinstance(profile.target, PythonTarget):
        # Only a worker imports it: an agent's framework is slow to load, and may start things.
        place = profile.target.function.rpartition(":")[0]
        try:
            if place.endswith(".py"):
                _text_of(place, source, MAX_BYTES)
        except BadInput as error:
            yield ("target", "function"), f"function: {error}"
    modules: dict[str, types.ModuleType] = {}
    named: list[tuple[Path, Check | FunctionStep]] = [
        *_checks_in(profile),
        *function_steps(profile),
    ]
    for path, check in named:
        if not check.python:
            continue
        try:
            functions[check.python] = _function(check.python, source, modules)
        except (Exception, SystemExit) as error:  # its sys.exit(0) would read as a pass
            cause = f"cannot load {check.python} ({type(error).__name__}: {error})"
            yield path, f"{cause}; mend the file or name"


def _function(
    reference: str, source: Source, modules: dict[str, types.ModuleType]
) -> Callable[..., Any]:
    place, _, name = reference.rpartition(":")
    modules[place] = modules.get(place) or _import(place, source)
    function: Callable[..., Any] = getattr(modules[place], name)
    return function


def import_functions(references: Iterable[str], source: Source) -> dict[str, Callable[..., Any]]:
    """The functions by their references. Each file is run once."""
    modules: dict[str, types.ModuleType] = {}
    return {reference: _function(reference, source, modules) for reference in references}


def function_steps(profile: Profile) -> Iterable[tuple[Path, FunctionStep]]:
    if profile.accounts and isinstance(login := profile.accounts.login, FunctionStep):
        yield ("accounts", "login"), login
    for place, task in enumerate(profile.tasks):
        for phase in PHASES:
            for number, step in enumerate(getattr(task, phase)):
                if isinstance(step, FunctionStep):
                    yield ("tasks", place, phase, number), step


def _checks_in(profile: Profile) -> Iterable[tuple[Path, Check]]:
    for t, task in enumerate(profile.tasks):
        for u, turn in enumerate(task.turns):
            for c, check in enumerate(turn.expect):
                yield ("tasks", t, "turns", u, "expect", c), check
    for path, request in requests_in(profile):
        for c, check in enumerate(request.expect):
            yield (*path, "expect", c), check


def _read_uploads(profile: Profile, source: Source) -> Iterable[tuple[Path, str]]:
    """Keep each file that a request sends in `source`, as a worker may have no copy."""
    for path, request in requests_in(profile):
        for field, name in request.files.items():
            try:
                if name not in source.uploads:
                    source.uploads[name] = _upload(name, source)
            except BadInput as error:
                yield (*path, "files", field), f"files: {error}"


def _upload(name: str, source: Source) -> bytes:
    if is_template(name):
        raise BadInput("a file's name cannot be a template, as it is read before the run")
    path = pathlib.Path(source.directory, name)
    if not os.path.isfile(path):  # noqa: PTH113
        raise BadInput(f"{name}: no such file; its path starts from the profile's folder")
    room = MAX_UPLOAD_BYTES - sum(map(len, source.uploads.values()))
    try:
        with path.open("rb") as file:
            data = file.read(room + 1)
    except OSError as error:
        raise BadInput(f"{name}: cannot be read ({error.strerror})") from None
    if len(data) > room:
        limit = f"the limit of {MAX_UPLOAD_BYTES // 2**20} MiB"
        raise BadInput(f"{name}: takes the profile's uploads over {limit}; use smaller files")
    return data


def _read_data(
    profile: Profile, source: Source, data: dict[str, Dataset]
) -> Iterable[tuple[Path, str]]:
    for place, task in enumerate(profile.tasks):
        if task.data:
            try:
                text = _table_text(task.data.file, source, task.data.encoding)
                with within_memory(task.data.file):
                    found = read_dataset(task.data, text, uses(profile, place), source.warn)
                data[task.name] = found
            except BadInput as error:
                yield ("tasks", place, "data"), f"data: {error}"


def _read_traces(
    stages: list[Stage], source: Source, traces: dict[Replay, Trace]
) -> Iterable[tuple[Path, str]]:
    """Read each replay's trace into `traces`, and give its stage an end and a rate."""
    for place, stage in enumerate(stages):
        if replay := stage.replay:
            try:
                if replay not in traces:
                    text = _table_text(replay.trace, source, replay.encoding)
                    with within_memory(replay.trace):
                        traces[replay] = read_trace(replay, text, source.warn)
                stages[place] = timed(stage, replay, traces[replay])
            except BadInput as error:
                yield ("stages", place, "arrivals"), f"trace: {error}"


def _table_text(name: str, source: Source, encoding: str | None = None) -> str:
    text = _text_of(name, source, MAX_TABLE_BYTES, encoding)
    if sum(len(each.encode()) for each in source.files.values()) > MAX_TABLE_BYTES:
        limit = f"the limit of {MAX_TABLE_BYTES // 2**20} MiB"
        raise BadInput(f"{name}: takes the profile's files over {limit}; keep fewer rows")
    return text


def import_named(reference: str, source: Source) -> Any:
    """What `file.py:name` or `package.module:name` names. A file is run afresh at each call."""
    place, _, name = reference.rpartition(":")
    return getattr(_import(place, source), name)


def _text_of(name: str, source: Source, max_bytes: int, encoding: str | None = None) -> str:
    """A file that the profile names. It is kept in `source`, as a worker may have no copy."""
    key = f"{name} as {encoding}" if encoding else name
    if key not in source.files:
        path = pathlib.Path(source.directory, name)
        source.files[key] = read_text(path, max_bytes, source.warn, encoding)
    return source.files[key]


def _import(place: str, source: Source) -> types.ModuleType:
    return import_user_module(place, source.directory, lambda: _text_of(place, source, MAX_BYTES))
