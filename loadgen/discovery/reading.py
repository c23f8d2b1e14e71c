"""Chooses the keys that read a sample reply, and proves them on it with the reader of a run."""

from typing import Any

from loadgen.discovery.server import ANSWER, QUESTION, Server
from loadgen.discovery.variables import unexpanded
from loadgen.wire.agents.http import AgentReader
from loadgen.wire.core.readers import Json
from loadgen.wire.finder.fields import fields_of
from loadgen.wire.finder.keys import SampleReply, find_keys

_UNFINISHED = ("queued", "pending", "running", "accepted", "in_progress", "processing", "started")


def keys_for(server: Server, sample: SampleReply, status: int = 200) -> Json:
    """The keys that find the answer. Raises BadInput, with the reply, if it has none."""
    shown = server.shown(b" ".join(event.data for event in sample.events))
    if not sample.streamed and (status == 202 or _is_unfinished(sample.events[0].value)):
        raise server.error(
            f"The reply looks like a job that has only started: {shown}; "
            "write the profile by hand, with `poll`"
        )
    keys = find_keys(sample, QUESTION, ANSWER)
    if sample.has_json and "answer" not in keys:
        raise server.error(
            f"No answer was found in the reply: {shown}; "
            "write the profile by hand, and name its place with `answer`"
        )
    if sample.streamed and "done" not in keys and len(sample.events) > 1:
        server.say("Nothing marks the reply's end, so a cut one may pass. Add `done` if you can.")
    return keys


def prove(
    server: Server, keys: Json, reader: type[AgentReader], reads: list[bytes], content_type: str
) -> Json:
    """Read the sample as a run would, and return the keys as the profile spells them."""
    trial = reader(keys.get("answer"), done=keys.get("done"), cumulative="cumulative" in keys)
    trial.start(200, content_type)
    for data in reads:
        trial.feed(data, 0.0)
    reply = trial.finish()
    if reply.failure:
        raise server.error(
            f"The agent did not answer ({server.shown(str(reply.failure))}); mend that"
        )
    if reply.text.strip() == QUESTION or "text/html" in content_type:
        raise server.error(
            f"The reply is no answer: {server.shown(reply.text)}; give the URL of the agent itself"
        )
    server.say(f"It answered: {server.shown(reply.text)}")
    if ANSWER not in reply.text:
        server.say(
            f"The right answer is {ANSWER}. If that was an error, mend it first; if your agent "
            "does no sums, the profile fails until you change its task."
        )
    return {key: unexpanded(each) if isinstance(each, str) else each for key, each in keys.items()}


def _is_unfinished(value: Any) -> bool:
    return any(
        path in (("status",), ("state",)) and str(state).lower() in _UNFINISHED
        for path, state in fields_of(value)
    )
