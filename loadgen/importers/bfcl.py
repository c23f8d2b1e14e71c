"""A profile from Berkeley Function Calling Leaderboard tasks and their answers."""

import json
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, SchemaError

from loadgen.importers.draft import SANDBOX, Draft, NotImportable, tool_names

# The names that BFCL's Python, Java and JavaScript tasks use, for each of JSON Schema's types.
_NAMES = {
    "object": "object dict hashmap hashtable map",
    "array": "array list tuple set arraylist queue stack",
    "string": "string str char any",
    "integer": "integer int byte short long bigint",
    "number": "number float double",
    "boolean": "boolean bool",
    "null": "null none",
}
_TYPES = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_HOLD_SCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
_NAME_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_LOAD_PASSES = 3


def from_tasks(draft: Draft, tasks: list[dict[str, Any]], answers: list[dict[str, Any]]) -> None:
    truths = {answer["id"]: answer["ground_truth"] for answer in answers}
    rows = []
    for task in tasks:
        if task["id"] not in truths:
            raise NotImportable(
                f'"{task["id"]}" has no answer; name the matching file with --answers'
            )
        if len(task["question"]) != 1:
            raise NotImportable(f'"{task["id"]}" has several turns; import a single-turn category')
        try:
            rows.append(_row(task, truths[task["id"]]))
        except NotImportable as error:
            raise NotImportable(f'"{task["id"]}" {error}; mend the task or remove it') from None
    calls = sum(len(row["ground_truth"]) for row in rows)
    draft.found.append(f"Found {len(rows):,} task(s) with {calls:,} expected call(s).")
    turn = {"say": "{{ question }}", "expect": [{"calls": "{{ ground_truth }}"}]}
    draft.profile = {
        "target": SANDBOX | {"body": {"temperature": 0}},
        "tasks": [
            {
                "name": "bfcl",
                "data": draft.add_rows("tasks", rows),
                "tools": "{{ tools }}",
                "turns": [turn],
            }
        ],
        "stages": [
            {"name": "unloaded", "role": "baseline", "users": 1, "tasks": len(rows)},
            {"name": "under load", "rate": 20, "tasks": _LOAD_PASSES * len(rows)},
        ],
    }


def _row(task: dict[str, Any], truth: list[dict[str, Any]]) -> dict[str, Any]:
    names = tool_names(function["name"] for function in task["function"])
    calls = [(name, args) for call in truth for name, args in call.items()]
    for name, _ in calls:
        if name not in names:
            raise NotImportable(f'expects a call of "{name}", which it does not offer')
    return {
        "id": task["id"],
        "question": "\n\n".join(message["content"] for message in task["question"][0]),
        "tools": [_tool(function, names[function["name"]]) for function in task["function"]],
        "ground_truth": [{"name": names[name], "args": args} for name, args in calls],
    }


def _tool(function: dict[str, Any], name: str) -> dict[str, Any]:
    parameters = _schema(function["parameters"])
    if flaw := _flaw_in(json.dumps(parameters)):
        raise NotImportable(f'gives "{name}" parameters that are not JSON Schema ({flaw})')
    if parameters.get("type", "object") != "object":
        raise NotImportable(f'gives "{name}" parameters that are not an object')
    return {"name": name, "description": function.get("description", ""), "parameters": parameters}


@lru_cache(maxsize=1024)  # the check is slow, and tasks share their functions
def _flaw_in(schema: str) -> str | None:
    try:
        Draft202012Validator.check_schema(json.loads(schema))
    except SchemaError as error:
        return f"{error.instance!r:.60} at {error.json_path}"
    return None


def _schema(schema: Any) -> Any:
    """The schema with JSON Schema's names for its types, in place of a language's own."""
    if isinstance(schema, list):
        return list(map(_schema, schema))
    if not isinstance(schema, dict):
        return schema
    fixed = schema | {key: _schema(schema[key]) for key in _HOLD_SCHEMAS if key in schema}
    for key in schema.keys() & _NAME_SCHEMAS:
        fixed[key] = {name: _schema(each) for name, each in schema[key].items()}
    kind = schema.get("type")
    if kind == "":  # a few tasks leave it blank
        del fixed["type"]
    elif isinstance(kind, str):
        fixed["type"] = _TYPES.get(kind.lower(), kind)
    elif isinstance(kind, list):
        fixed["type"] = list(dict.fromkeys(_TYPES.get(each.lower(), each) for each in kind))
    return fixed
