"""A profile from Berkeley Function Calling Leaderboard tasks and their answers."""

from typing import Any

from loadgen.importers.draft import SANDBOX, Draft, NotImportable, tool_name

_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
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
        rows.append(
            {
                "id": task["id"],
                "question": "\n\n".join(message["content"] for message in task["question"][0]),
                "tools": [_tool(function) for function in task["function"]],
                "ground_truth": [
                    {"name": tool_name(name), "args": args}
                    for call in truths[task["id"]]
                    for name, args in call.items()
                ],
            }
        )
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


def _tool(function: dict[str, Any]) -> dict[str, Any]:
    return {
        "name": tool_name(function["name"]),
        "description": function.get("description", ""),
        "parameters": _schema(function["parameters"]),
    }


def _schema(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema with JSON Schema's names for its types, in place of BFCL's Python names."""
    fixed = dict(schema)
    if isinstance(kind := schema.get("type"), str):
        fixed["type"] = _TYPES.get(kind, kind)
    if "properties" in schema:
        fixed["properties"] = {name: _schema(each) for name, each in schema["properties"].items()}
    if isinstance(schema.get("items"), dict):
        fixed["items"] = _schema(schema["items"])
    return fixed
