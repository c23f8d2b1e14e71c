"""A profile from ShareGPT conversations: the user's side of each, at its own depth."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from loadgen.importers.draft import SANDBOX, Draft, NotImportable

_USERS = ("human", "user")


def from_conversations(draft: Draft, documents: Iterable[dict[str, Any]]) -> None:
    by_depth: defaultdict[int, list[dict[str, Any]]] = defaultdict(list)
    for number, document in enumerate(documents, 1):
        messages = document["conversations"]
        said = [
            each["value"] for each in messages if each["from"].lower() in _USERS and each["value"]
        ]
        if not all(isinstance(each, str) for each in said):
            raise NotImportable(f"a message of conversation {number:,} is not text; remove it")
        # With `messages`, a file of one row cannot be taken for a table laid out by columns.
        by_depth[len(said)].append({"said": said, "messages": len(said)})
    empty = len(by_depth.pop(0, ()))
    if not by_depth:
        raise NotImportable("no conversation has a message from its user")
    count = sum(map(len, by_depth.values()))
    draft.found.append(f"Found {count:,} conversation(s) of up to {max(by_depth):,} turn(s).")
    if empty:
        draft.found.append(f"{empty:,} with no message from the user were left out.")
    draft.found.append("They come with no right answers, so any answer counts as a success.")
    draft.profile = {
        "deadline": f"{60 * max(by_depth)}s",
        "target": SANDBOX | {"body": {"max_tokens": 256}},
        "tasks": [
            {
                "name": f"depth {depth}",
                "weight": len(rows),
                "data": draft.add_rows(f"depth-{depth}", rows),
                # The id in front keeps a row that comes round again out of the prompt cache.
                "turns": [{"say": "[{{ task_id }}] {{ said[turn - 1] }}", "repeat": depth}],
            }
            for depth, rows in sorted(by_depth.items())
        ],
        "stages": [{"name": "steady", "users": 10, "duration": "1m"}],
    }
