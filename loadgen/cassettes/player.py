"""Answers live requests from a recording.

A live task is dealt one recorded task, and follows it for as long as its requests fit. So a model
that went wrong in one recorded task of ten goes wrong, in the same way, in one live task of ten.
"""

import base64
from collections import Counter, OrderedDict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from random import Random
from typing import Any, NamedTuple

from loadgen.cassettes.alignment import Alignment, LiveRequest, align
from loadgen.cassettes.catalogue import Catalogue, Entry, Trajectory, did_write
from loadgen.cassettes.format import KEPT_HEADERS, Ending, Recording
from loadgen.cassettes.reply_template import PROGRESS_TOKEN, RPC_ID
from loadgen.cassettes.request_fields import FieldRole, RequestField, request_fields
from loadgen.cassettes.substitutions import Substitutions, fresh_like
from loadgen.wire.core.readers import object_in
from loadgen.workload.marks import Marks, Owner

_REMEMBERED_TASKS = 50_000
_MOST_COMPARED = 100  # recorded tasks, for a request that is worded like none of them


class ReplayQuery(NamedTuple):
    """A live request."""

    dependency: str
    method: str
    target: str
    body: Any  # as `RecordedCall.request`
    owner: Owner | None = None
    parameters: tuple[str, ...] = ()  # the steps of its path that a tool's route names
    idempotency_key: str | None = None


class ReplayedReply(NamedTuple):
    """A recorded reply with the live task's values. Times are from the request."""

    status: int | None
    headers: dict[str, str]
    head_s: float
    parts: list[tuple[float, bytes]]
    streamed: bool
    ending: Ending
    ended_s: float
    adapted: bool  # it was right for other numbers or words, and may not be for these


class Miss(NamedTuple):
    """The recording has no reply to a request."""

    why: str  # names a field, and never its value


@dataclass
class _Progress:
    """How far a live task has followed one recorded task."""

    values: Substitutions
    played: set[Entry] = field(default_factory=set)


@dataclass
class _LiveTask:
    following: dict[Trajectory, _Progress] = field(default_factory=dict)
    written: set[Hashable] = field(default_factory=set)  # the layouts of its writes
    history: set[int] = field(default_factory=set)  # hashes of such texts as it has sent back


class _Match(NamedTuple):
    entry: Entry
    alignment: Alignment
    progress: _Progress


class Player:
    """One recording, and the state of the live tasks that are answered from it."""

    def __init__(self, recording: Recording, ignored: Mapping[str, Collection[str]]) -> None:
        """`ignored` has the dependencies to replay, each with the fields that do not count."""
        self._kinds = recording.header.dependencies
        self._ignored = ignored
        self._catalogue = Catalogue(recording, ignored)
        self.begin(None, 0)

    def begin(self, marks: Marks | None, seed: int) -> None:
        """Start afresh for a run. Between runs there are no marks."""
        self._marks, self._seed = marks, seed
        self._tasks: OrderedDict[str, _LiveTask] = OrderedDict()
        self._dealt = Counter[Hashable]()

    def play(self, query: ReplayQuery) -> ReplayedReply | Miss:
        name, task = query.dependency, self._task_of(query)
        fields = request_fields(
            self._kinds[name], query.method, query.target, query.body, self._ignored[name]
        )
        live = LiveRequest(
            fields,
            lambda mark: self._is_own(mark, query.owner),
            cache(partial(self._was_said, task)),
            query.parameters,
        )
        match = self._follow(task, name, live)
        if match is None or match.alignment.words:
            other = self._deal(task, query, live)
            if other and (match is None or other.alignment.words < match.alignment.words):
                match = other
        if match is None:
            return Miss(self._catalogue.difference(name, fields))
        if match.alignment.words:
            history = (each for each in fields.fields if each.part is FieldRole.HISTORY)
            task.history.update(hash(each.lexed.text) for each in history)
        return self._reply(task, match, query)

    def _task_of(self, query: ReplayQuery) -> _LiveTask:
        if query.owner:
            id_ = query.owner.id
        elif query.idempotency_key:  # its retry must get the same reply
            id_ = f"{query.dependency} {query.idempotency_key}"
        else:
            return _LiveTask()
        task = self._tasks.setdefault(id_, _LiveTask())
        self._tasks.move_to_end(id_)
        if len(self._tasks) > _REMEMBERED_TASKS:
            self._tasks.popitem(last=False)
        return task

    def _is_own(self, mark: str, owner: Owner | None) -> bool:
        return self._marks is None or owner in self._marks.owners(mark.encode())

    def _was_said(self, task: _LiveTask, text: RequestField) -> bool:
        """Whether this is what a model told the task, and not the agent's own change to that."""
        if not task.following:  # what it was told is not known
            return text.gist in self._catalogue.said
        return hash(text.lexed.text) in task.history or any(
            progress.values.explain(said, text.lexed.text)
            for trajectory, progress in task.following.items()
            for entry in trajectory.entries
            for said in entry.said
        )

    def _follow(self, task: _LiveTask, dependency: str, live: LiveRequest) -> _Match | None:
        """The best fit among the recorded tasks that this one follows, the latest first."""
        layout, matches = (dependency, live.fields.layout), []
        for trajectory, progress in reversed(task.following.items()):
            entries = [entry for entry in trajectory.entries if entry.layout == layout]
            # A request that comes again gets the next reply that it got then, or else the last.
            ahead = [entry for entry in entries if entry not in progress.played]
            behind = [entry for entry in reversed(entries) if entry in progress.played]
            matches += self._matches(task, [*ahead, *behind], live, progress)
        return min(matches, key=_distance, default=None)

    def _deal(self, task: _LiveTask, query: ReplayQuery, live: LiveRequest) -> _Match | None:
        """The next recorded task in turn, of those whose request fits best."""
        for key, by_task in self._catalogue.candidates(query.dependency, live.fields):
            # If so, one with the same numbers too would have been in an earlier group.
            is_worded_alike = key.alike == "wording"
            best: _Match | None = None
            for trajectory in self._in_turn(key, list(by_task), query.owner)[:_MOST_COMPARED]:
                if trajectory in task.following:
                    continue
                progress = _Progress(self._marks_for(trajectory, query.owner))
                matches = self._matches(task, by_task[trajectory], live, progress)
                match = min(matches, key=_distance, default=None)
                if match and (best is None or _rank(match) < _rank(best)):
                    best = match
                    if _rank(best) <= (0, 0, is_worded_alike):
                        break
            if best:
                return best
        return None

    def _in_turn(
        self, key: Hashable, trajectories: list[Trajectory], owner: Owner | None
    ) -> list[Trajectory]:
        """Shuffled for each round, in which each comes first once.

        A task's turn is its place in its stage, so stages with the same tasks get the same replies.
        """
        turn = owner.place if owner else self._dealt[key]
        if owner is None:
            self._dealt[key] += 1
        round_, first = divmod(turn, len(trajectories))
        Random(f"{self._seed} {round_}").shuffle(trajectories)
        return trajectories[first:] + trajectories[:first]

    def _marks_for(self, trajectory: Trajectory, owner: Owner | None) -> Substitutions:
        """Each mark of the recorded task, to the same one of the live task."""
        values = Substitutions()
        if trajectory.task:
            for mark, slot in trajectory.task.marks.items():
                if owner and self._marks:
                    values.add(mark, self._marks.mark(owner.stage, owner.place, slot))
                else:
                    values.add(mark, self._fresh(mark))
        return values

    def _matches(
        self, task: _LiveTask, entries: list[Entry], live: LiveRequest, progress: _Progress
    ) -> list[_Match]:
        matches = []
        for entry in entries:
            # What a service said after a write does not hold for a task that has not made it.
            if not entry.needs <= task.written:
                continue
            leeway = self._catalogue.leeway(entry.trajectory)
            if alignment := align(entry.request, live, progress.values, leeway, entry.call.writes):
                matches.append(_Match(entry, alignment, progress))
        return matches

    def _reply(self, task: _LiveTask, match: _Match, query: ReplayQuery) -> ReplayedReply:
        entry, alignment, progress = match
        call, values = entry.call, alignment.values
        if not (query.idempotency_key and entry in progress.played and entry.kind != "model"):
            for id_ in entry.new_ids:
                values.add(id_, self._fresh(id_))
        for earlier in entry.trajectory.entries:  # where the task took up this one midway
            for id_ in earlier.new_ids:
                if earlier not in progress.played and id_ not in values:
                    values.add(id_, self._fresh(id_))
        progress.values = values
        progress.played.add(entry)
        task.following[entry.trajectory] = progress
        if did_write(call):
            task.written.add(entry.layout)
        if call.binary:
            parts = [base64.b64decode(part) for _, part in call.parts]
        else:
            parts = entry.template.fill(values.apply, _rpc_values(query.body))
        is_masked = any(label not in values for label in entry.labels)
        is_guess = alignment.words or alignment.numbers or is_masked
        was_right = entry.trajectory.task is None or entry.trajectory.task.succeeded
        headers = {name: text for name, text in call.headers.items() if name in KEPT_HEADERS}
        for name in headers.keys() & {"location", "link"}:
            headers[name] = " ".join(values.apply(headers[name]).split())
        return ReplayedReply(
            call.status,
            headers,
            call.head_s,
            [(at_s, part) for (at_s, _), part in zip(call.parts, parts, strict=True)],
            call.streamed,
            call.ending,
            call.ended_s,
            bool(is_guess and was_right),
        )

    def _fresh(self, id_: str) -> str:
        """A new id like this one, which is never the mark of a live task."""
        made = fresh_like(id_)
        while self._marks and self._marks.owners(made.encode()):
            made = fresh_like(id_)
        return made


def _distance(match: _Match) -> tuple[int, int, int]:
    return match.alignment.words, match.alignment.conflicts, match.alignment.numbers


def _rank(match: _Match) -> tuple[int, int, bool]:
    """Only whether numbers differ counts, or tasks with common ones would be dealt too often."""
    words, conflicts, numbers = _distance(match)
    return words, conflicts, numbers > 0


def _rpc_values(body: Any) -> dict[str, Any]:
    """What an MCP reply must repeat of its request."""
    message = object_in(body)
    meta = object_in(object_in(message.get("params")).get("_meta"))
    return {RPC_ID: message.get("id"), PROGRESS_TOKEN: meta.get("progressToken")}
