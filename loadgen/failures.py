"""Why an attempt or a task failed. Code reads the kind; the words are only for people."""

from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple


class FailureKind(StrEnum):
    """The values are stored in run folders, so one may be added but never renamed."""

    # No whole reply came.
    UNREACHABLE = "unreachable"  # refused, no such host, a bad certificate
    TIMEOUT = "timeout"  # the caller stopped waiting
    CONNECTION = "connection"  # reset or closed midway, or the peer did not speak HTTP
    GENERATOR = "generator"  # loadgen's own machine could not send it
    STOPPED = "stopped"  # the run ended first
    # A reply came, and was no good.
    STATUS = "status"  # HTTP 400 or more
    REDIRECT = "redirect"
    ENDED_EARLY = "ended_early"
    MALFORMED = "malformed"
    REPORTED = "reported"  # an error inside HTTP 200
    NO_ANSWER = "no_answer"  # aborted, filtered or empty, though an SDK would accept it
    RPC_ERROR = "rpc_error"
    TOOL_ERROR = "tool_error"
    RAISED = "raised"  # by a Python target
    UNKNOWN_TOOL = "unknown_tool"
    BAD_ARGUMENTS = "bad_arguments"
    UNRECORDED = "unrecorded"  # a replayed recording had no sure reply for it
    GUARD = "guard"  # a guard refused it, so it says nothing of the dependency
    # Only a task fails in these ways.
    DEADLINE = "deadline"
    CHECK = "check"
    ADMITTED = "admitted"
    LOOP = "loop"
    SETUP = "setup"  # the test's own setup or login failed, so the agent was not tried
    VERIFY = "verify"  # the end state could not be asked for
    OTHER = "other"  # stored by format 1, in words that name no kind

    def sentence(self, code: int | None = None) -> str:
        """The kind in words. `code` is the HTTP status or the JSON-RPC error code."""
        return _SENTENCES[self] if code is None else f"{_SENTENCES[self]} {code}"


# The agent was never spoken to, so the details of these hold none of a task's words.
UNSPOKEN = frozenset({FailureKind.UNREACHABLE, FailureKind.GENERATOR, FailureKind.SETUP})
# After these, the agent may go on with a task that is over for its caller.
ABANDONING = frozenset({FailureKind.DEADLINE, FailureKind.TIMEOUT, FailureKind.CONNECTION})

# A task that ends so is the test's own failure, and says nothing of the agent.
UNJUDGED = frozenset({FailureKind.SETUP, FailureKind.VERIFY, FailureKind.UNRECORDED})

_SENTENCES = {
    FailureKind.UNREACHABLE: "upstream unreachable",
    FailureKind.TIMEOUT: "caller gave up",
    FailureKind.CONNECTION: "the connection broke",
    FailureKind.GENERATOR: "loadgen could not send it",
    FailureKind.STOPPED: "the run was stopped under it",
    FailureKind.STATUS: "HTTP",
    FailureKind.REDIRECT: "HTTP",
    FailureKind.ENDED_EARLY: "stream ended early",
    FailureKind.MALFORMED: "malformed reply",
    FailureKind.REPORTED: "error in the reply",
    FailureKind.NO_ANSWER: "the reply was cut off, withheld or empty",
    FailureKind.RPC_ERROR: "JSON-RPC error",
    FailureKind.TOOL_ERROR: "the tool reported an error",
    FailureKind.RAISED: "it raised an exception",
    FailureKind.UNKNOWN_TOOL: "no such tool",
    FailureKind.BAD_ARGUMENTS: "bad arguments",
    FailureKind.DEADLINE: "the deadline passed",
    FailureKind.CHECK: "check failed",
    FailureKind.ADMITTED: "the answer admits failure",
    FailureKind.LOOP: "kept repeating one call to no effect",
    FailureKind.SETUP: "setup failed",
    FailureKind.VERIFY: "verify could not be asked",
    FailureKind.UNRECORDED: "the recording could not answer it",
    FailureKind.GUARD: "refused by a guard",
    FailureKind.OTHER: "it failed",
}


class Failure(NamedTuple):
    """One failure. `summary` and `detail` may hold a server's words, and so a secret."""

    kind: FailureKind
    summary: str | None = None  # says more exactly what happened, alike for all such failures
    detail: str | None = None  # what is particular to this one
    code: int | None = None  # the HTTP status or the JSON-RPC error code

    @classmethod
    def of_status(cls, status: int, detail: str | None = None) -> "Failure":
        kind = FailureKind.REDIRECT if status < 400 else FailureKind.STATUS
        return cls(kind, detail=detail, code=status)

    @property
    def reason(self) -> str:
        """The words that reports group failures by."""
        return self.summary or self.kind.sentence(self.code)

    @property
    def abandons(self) -> bool:
        """Whether the server may work on. A 502 or 504 is a router's word, and not the server's."""
        return self.kind in ABANDONING or (
            self.kind is FailureKind.STATUS and self.code in (502, 504)
        )

    def prefixed(self, prefix: str) -> "Failure":
        return self._replace(summary=prefix + self.reason)

    def __str__(self) -> str:
        return self.reason if self.detail is None else f"{self.reason}: {self.detail}"


# Records of the first release hold only a sentence. The first row with a phrase in it decides.
_FORMAT_1_PHRASES = {
    FailureKind.CHECK: ("check failed", "found nothing to save as"),
    FailureKind.UNREACHABLE: ("is unreachable", "upstream unreachable"),
    FailureKind.REDIRECT: ("HTTP 3",),
    FailureKind.STATUS: ("HTTP 4", "HTTP 5"),
    FailureKind.RPC_ERROR: ("JSON-RPC error",),
    FailureKind.TOOL_ERROR: ("the tool reported an error",),
    FailureKind.TIMEOUT: ("caller gave up", "no reply within the timeout"),
    FailureKind.DEADLINE: ("the deadline passed",),
    FailureKind.STOPPED: ("abandoned", "the run was stopped"),
    FailureKind.GENERATOR: ("ran out of", "the generator", "max_in_flight", "own code failed"),
    FailureKind.CONNECTION: ("reset", "no reply", "cut off", "stalled", "connection", "valid HTTP"),
    FailureKind.ENDED_EARLY: ("stream ended", "ended early", "showed no result"),
    FailureKind.REPORTED: ("error in ", "the run failed", "the run's outcome", "task's state is"),
    FailureKind.MALFORMED: ("malformed", " is not ", "finds nothing in", "is larger than"),
    FailureKind.UNKNOWN_TOOL: ("no such tool",),
    FailureKind.BAD_ARGUMENTS: ("bad arguments",),
    FailureKind.ADMITTED: ("the answer admits failure",),
    FailureKind.LOOP: ("max_steps", "max_repeats", "token_budget", "kept repeating"),
}


@lru_cache(maxsize=1024)
def kind_of_sentence(sentence: str) -> FailureKind:
    """The kind of a failure that was stored before records had kinds."""
    for kind, phrases in _FORMAT_1_PHRASES.items():
        if any(phrase in sentence for phrase in phrases):
            return kind
    return FailureKind.OTHER
