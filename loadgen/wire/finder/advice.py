"""What `loadgen check` says of a reply in which the target's keys find no answer."""

import json
from collections.abc import Callable
from typing import Any

from loadgen.profile.secrets import Secrets, credentials_in
from loadgen.wire.core.paths import PATH_ERRORS, picker
from loadgen.wire.core.readers import NOT_JSON
from loadgen.wire.finder.keys import SampleReply, find_keys

_SHOWN_CHARS = 1000


def advice_on(
    sample: SampleReply, said: str, given: dict[str, Any], mask: Callable[[str], str]
) -> str | None:
    """The reply and the keys that would read it. None if the `given` keys find an answer."""
    path = given.get("answer")
    if not sample.has_json or (path and _finds(path, sample)):
        return None
    reply = _masked(sample, mask)
    if len(reply) > _SHOWN_CHARS:  # a stream's end says the most about it
        reply = f"{reply[: _SHOWN_CHARS // 2]} [...] {reply[-_SHOWN_CHARS // 2 :]}"
    keys = find_keys(sample, said)
    cause = "`answer` finds nothing" if path else "With no `answer`, the whole JSON is the answer"
    if "answer" not in keys:
        return f"{cause}. The reply was: {reply} No field of it looks like an answer."
    new = {key: value for key, value in keys.items() if key == "answer" or key not in given}
    written = ", ".join(f"{key}: {json.dumps(value)}" for key, value in new.items())
    return f"{cause}. The reply was: {reply} Try this in `target`: {mask(written)}"


def _masked(sample: SampleReply, mask: Callable[[str], str]) -> str:
    """The reply as text, with neither known secrets nor any token that the server gave."""
    secrets = Secrets({})
    secrets.add(*credentials_in([event.value for event in sample.events]))
    return secrets.mask(mask(b" ".join(e.data for e in sample.events).decode(errors="replace")))


def _finds(path: str, sample: SampleReply) -> bool:
    pick = picker(path)
    try:
        return any(
            pick(e.value) not in (None, "") for e in sample.events if e.value is not NOT_JSON
        )
    except PATH_ERRORS:
        return False
