"""`dedupe`: answers a repeated write with the reply to the one that committed."""

from collections import OrderedDict
from dataclasses import dataclass

from loadgen.gateway.guards.asked import Asked
from loadgen.gateway.guards.base import Admission, Guard
from loadgen.gateway.guards.messages import Arrival, StoredReply, WriteIdentity
from loadgen.records import GuardAction
from loadgen.sandbox.recent import Recent

MAX_STORED_BYTES = 32 * 2**20  # for one dependency; the oldest writes are forgotten
_ENTRY_BYTES = 1000  # what a stored reply costs beside its headers and body
_MAX_TASKS = 100_000

_Write = tuple[str, str, str | None]  # whose it is, its intent, and a key that sets it apart


@dataclass(eq=False, slots=True)
class _Commit:
    key: str
    idempotency: str | None
    reply: StoredReply
    answered: bool  # a caller has had its reply, and so has no cause to retry

    @property
    def size_bytes(self) -> int:
        head_bytes = sum(len(name) + len(value) for name, value in self.reply.headers)
        return _ENTRY_BYTES + head_bytes + len(self.reply.body or b"")


class DedupeGuard(Guard):
    """A write that may repeat one in flight waits for that one's result."""

    def __init__(self) -> None:
        self._in_flight: dict[_Write, list[Admission]] = {}
        self._replaying: dict[Admission, _Commit] = {}
        self.forget()

    def forget(self) -> None:
        self._commits: OrderedDict[_Write, list[_Commit]] = OrderedDict()
        self._stored_bytes = 0
        self._last_sent = Recent[str](_MAX_TASKS)  # the intent of each task's latest write

    async def admit(self, admission: Admission) -> GuardAction | None:
        arrival, write, asked = admission.arrival, admission.arrival.write, admission.asked
        if write is None or asked is None:
            return None
        name = _name_of(arrival, write, asked)
        while ahead := self._must_wait_for(name, write, asked):
            await admission.wait_for(ahead.released)
        self._in_flight.setdefault(name, []).append(admission)
        whose, commits = name[0], self._commits.get(name, [])
        is_latest = self._last_sent.get(whose, "") == write.intent
        commit = _with_same_key(commits, write) or _repeated(commits, arrival.key, asked, is_latest)
        if commit is None:
            self._last_sent.put(whose, write.intent)
            return None
        self._replaying[admission], admission.reply = commit, commit.reply
        return GuardAction.DEDUPED

    def on_release(self, admission: Admission) -> None:
        arrival, write, asked = admission.arrival, admission.arrival.write, admission.asked
        if write is None or asked is None:
            return
        name = _name_of(arrival, write, asked)
        if admission not in self._in_flight.get(name, ()):
            return
        self._in_flight[name].remove(admission)
        if not self._in_flight[name]:
            del self._in_flight[name]
        answered = not admission.failed
        if commit := self._replaying.pop(admission, None):
            commit.answered |= answered
        elif admission.reply:
            self._store(name, _Commit(arrival.key, write.idempotency, admission.reply, answered))

    def _must_wait_for(self, name: _Write, write: WriteIdentity, asked: Asked) -> Admission | None:
        in_flight = self._in_flight.get(name, [])
        is_spare = len(in_flight) + len(self._commits.get(name, ())) >= asked.times
        for other in in_flight:
            theirs = other.arrival.write and other.arrival.write.idempotency
            if is_spare or (theirs and theirs == write.idempotency):
                return other
        return None

    def _store(self, name: _Write, commit: _Commit) -> None:
        self._commits.setdefault(name, []).append(commit)
        self._commits.move_to_end(name)
        self._stored_bytes += commit.size_bytes
        while self._stored_bytes > MAX_STORED_BYTES:
            _, oldest = self._commits.popitem(last=False)
            self._stored_bytes -= sum(each.size_bytes for each in oldest)


def _name_of(arrival: Arrival, write: WriteIdentity, asked: Asked) -> _Write:
    """Equal for writes that may be one. A new key means a new write, unless the task counts."""
    whose = arrival.owner.id if arrival.owner else write.caller
    return whose, write.intent, None if asked.counted else write.idempotency


def _with_same_key(commits: list[_Commit], write: WriteIdentity) -> _Commit | None:
    if write.idempotency is None:
        return None
    return next((each for each in commits if each.idempotency == write.idempotency), None)


def _repeated(commits: list[_Commit], key: str, asked: Asked, is_latest: bool) -> _Commit | None:
    """The commit that a write only repeats. None if the task may want it made.

    `is_latest` says that the task has sent no other write since the last of `commits`.
    """
    if len(commits) < asked.times:
        return None
    if asked.times > 1:
        # One of the commits may itself have been a repeat, and this the write that is wanted.
        *earlier, last = commits
        is_retry = last.key == key or not last.answered
        if not (is_latest and is_retry and all(each.answered for each in earlier)):
            return None
    for commit in reversed(commits):
        if not commit.answered or asked.counted or (asked.at_most and commit.key == key):
            return commit
    return None
