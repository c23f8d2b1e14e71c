"""The tokens of the attempts that loadgen makes itself, at a model or at an agent."""

from dataclasses import dataclass

from loadgen.recording.usage import ModelExchange, came_whole, tokens_used, was_refused
from loadgen.targets.core.attempt import AttemptResult, Call
from loadgen.wire.core.reply import Usage


@dataclass(slots=True)
class AgentUsage:
    """What an agent has reported of its own tokens during one task."""

    input: int | None = None
    output: int | None = None
    cached: int | None = None
    cache_write: int | None = None
    uncounted_requests: int = 0

    def add(self, call: Call, result: AttemptResult) -> None:
        usage = (result.upstream or result.reply).usage  # a failure has its cost too
        self.add_counts(usage)
        if usage.input is None and usage.output is None and not (call.preparatory or call.polls):
            # Unlike a model, an agent may have done much of the work before it answers with a 500.
            turned_away = 300 <= (result.upstream_status or 0) < 500
            self.uncounted_requests += result.forwarded and not turned_away

    def add_counts(self, usage: Usage) -> None:
        if usage.input is not None:
            self.input = (self.input or 0) + usage.input
            if usage.cached:
                self.cached = (self.cached or 0) + usage.cached
            if usage.cache_write:
                self.cache_write = (self.cache_write or 0) + usage.cache_write
        if usage.output is not None:
            self.output = (self.output or 0) + usage.output

    def count_for_job(self, usage: Usage) -> None:
        """Note that a job's last poll gave the counts which the request that began it lacked."""
        if usage.input is not None or usage.output is not None:
            self.uncounted_requests = max(self.uncounted_requests - 1, 0)


def model_exchange(call: Call, result: AttemptResult) -> ModelExchange:
    """The request to a model, with as much of its reply as came."""
    reply = result.upstream or (result.reader.finish() if result.reader else None)
    return ModelExchange(call.request.content, result.upstream_status, reply)


def quota_tokens(call: Call, result: AttemptResult, model: bool) -> int | None:
    """The tokens that a quota should charge for an attempt. None lets its reservation stand."""
    reply = result.upstream
    if model and (not result.forwarded or was_refused(result.upstream_status)):
        return 0
    if reply is None or not came_whole(reply):
        return None
    counted = reply.usage.input is not None or reply.usage.output is not None
    return tokens_used(call.request.content, reply) if model or counted else None
