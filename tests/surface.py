"""Prints every name that a user's program can depend on, one a line.

It imports Locust, which patches the process, so tests run it as a child.
"""

import loadgen.swarm  # isort: skip  # first, as in a locustfile

import csv
import inspect
import shutil
import tempfile
from enum import Enum
from pathlib import Path

import msgspec
import typer
from locust.argument_parser import get_parser

from loadgen import errors
from loadgen.analysis.drift import checks as drift_checks
from loadgen.analysis.live import monitor as live
from loadgen.analysis.slo import verdict
from loadgen.analysis.summary import Summary
from loadgen.cli import app
from loadgen.profile.models.profile import Profile
from loadgen.records import RunFolder
from loadgen.report.tables import stages_csv, tasks_csv
from loadgen.runs.metrics import Metrics
from loadgen.runs.supervise import report_on

RUN = Path(__file__).parent / "fixtures/format-1-gateway"


def commands():
    root = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        if command.hidden:
            continue
        head = f"command loadgen {name}".strip()
        yield head
        options = [each for each in command.params if each.opts[0].startswith("-")]
        needed = [each for each in command.params if each.required]
        yield f"{head} needs {len(needed)} argument(s)"
        for option in (each for each in options if not each.hidden):
            for flag in (*option.opts, *option.secondary_opts):
                yield f"{head} {flag}"
            for choice in type(option.default) if isinstance(option.default, Enum) else ():
                yield f"{head} {option.opts[0]} {choice.value}"
            if option.envvar:
                yield f"environment {option.envvar}"
    for action in get_parser()._actions:
        if action.dest.startswith("loadgen"):
            yield f"command locust {action.option_strings[0]}"
            if action.env_var:
                yield f"environment {action.env_var}"


def exit_codes():
    for name, code in (verdict.EXIT_CODES | drift_checks.EXIT_CODES).items():
        yield f"exit {code} {name}"
    for error in (errors.BadInput, errors.Cancelled, errors.Broken):
        yield f"exit {error.exit_code} {error.__name__}"


def keys(schema, path, root):
    """The path of every key in a JSON Schema, and every value that it lists."""
    if "$ref" in schema:
        schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
    for branch in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from keys(branch, path, root)
    for value in schema.get("enum") or ([schema["const"]] if "const" in schema else ()):
        yield f"{path} = {value}"
    properties = schema.get("properties", {})
    if path == "target" and properties:  # each kind has keys of its own
        kinds = properties["kind"].get("enum") or [properties["kind"]["const"]]
        paths = [f"target({kind})" for kind in kinds]
    else:
        paths = [path]
    for name, inner in properties.items():
        for place in (f"{each}.{name}".lstrip(".") for each in paths):
            yield place
            yield from keys(inner, place, root)
    for key, step in (("items", "[]"), ("additionalProperties", ".*"), ("propertyNames", ".*")):
        if isinstance(schema.get(key), dict):
            yield from keys(schema[key], path + step, root)


def formats():
    schemas = {"profile": Profile.model_json_schema(), "summary": msgspec.json.schema(Summary)}
    for name, schema in schemas.items():
        yield from (f"{name} {key}" for key in keys(schema, "", schema))
    with tempfile.TemporaryDirectory() as home:
        ran = report_on(RunFolder(shutil.copytree(RUN, Path(home, "run"))), write=False)
    tables = {"tasks.csv": tasks_csv(ran.evidence), "stages.csv": stages_csv(ran.summary)}
    for name, table in tables.items():
        header = next(csv.reader(table.decode("utf-8-sig").splitlines()))
        yield from (f"column {name} {column}" for column in header)


def metrics():
    summary = loadgen.read(RUN).summary
    tally = summary | {"commonest_failure": None}
    figures = dict.fromkeys(live.LiveFigures.__struct_fields__, 1)
    figures |= {"stage": "", "currency": "", "current": tally, "load": tally, "simulated": True}
    figures |= {"amplification": {"NAME": 1}, "storms": [], "recent": {}, "in_force": {}}
    figures |= {"guards": {"NAME": {}}}
    (view := Metrics()).show(msgspec.convert(figures, live.LiveFigures))
    for line in view.text.splitlines():
        if not line.startswith("#"):
            yield f"metric {line.split()[0]}"


def signature(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"python {name} takes argument {place}"
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield f"python {name} takes {each.name} as argument {place}"
        elif each.kind is not each.POSITIONAL_ONLY:
            yield f"python {name} takes {'**' * (each.kind is each.VAR_KEYWORD)}{each.name}"
        if each.default is not each.empty:
            yield f"python {name} has {each.name}={each.default!r}"


def python():
    for module in (loadgen, loadgen.swarm):
        for name in module.__all__:
            yield f"python {module.__name__}.{name}"
            if inspect.isfunction(found := getattr(module, name)):
                yield from signature(f"{module.__name__}.{name}", found)
    run, answer, user = loadgen.read(RUN), loadgen.swarm.Answer(""), loadgen.swarm.AgentUser
    for holder in (run, answer):
        yield from (f"python {type(holder).__name__}.{n}" for n in dir(holder) if n[0] != "_")
    for name, member in vars(user).items():
        if name[0] != "_" and (inspect.isfunction(member) or isinstance(member, property)):
            yield f"python AgentUser.{name}"
            if inspect.isfunction(member):
                yield from signature(f"AgentUser.{name}", member)
    for table in ("tasks", "calls"):
        yield from (f"column Run.{table} {column}" for column in getattr(run, table))


if __name__ == "__main__":
    print(*sorted({*commands(), *exit_codes(), *formats(), *metrics(), *python()}), sep="\n")
