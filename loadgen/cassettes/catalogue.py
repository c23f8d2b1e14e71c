"""The calls of a recording, by task and by what they ask, and what their tasks show to vary."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple

from loadgen.cassettes.alignment import Leeway, hunks
from loadgen.cassettes.format import DependencyKind, RecordedCall, RecordedTask, Recording
from loadgen.cassettes.lexer import Lexed, TokenKind, lex
from loadgen.cassettes.reply_template import NAME, ReplyTemplate, template_of
from loadgen.cassettes.request_fields import FieldRole, RequestField, RequestFields, request_fields
from loadgen.cassettes.substitutions import nested_json
from loadgen.recording.write_digests import leaves

_ENOUGH_PEERS = 3
_MOST_PEERS = 24  # texts to compare with, to see what varies
_MODEL_IDS = ("id", "call_id", "item_id")
_Step = tuple[str | None, Hashable, int]  # a task's name, a layout, and how many such came before


class GroupKey(NamedTuple):
    """Names the recorded requests that are alike in their layout, also in wording, or in all."""

    dependency: str
    alike: Literal["numbers", "wording", "layout"]
    value: Hashable


@dataclass(eq=False)
class Trajectory:
    """The calls of one recorded task, in order. A call tied to no task is one by itself."""

    task: RecordedTask | None
    entries: list["Entry"] = field(default_factory=list)
    varying: dict[str, set[int]] = field(default_factory=dict)  # by text, once worked out


@dataclass(eq=False)
class Entry:
    """One recorded call."""

    call: RecordedCall
    kind: DependencyKind
    trajectory: Trajectory
    request: RequestFields
    step: _Step
    needs: set[Hashable]  # the layouts of the writes that this reply came after
    new_ids: list[str] = field(default_factory=list)  # that the service made up for this reply

    @property
    def layout(self) -> Hashable:
        return self.call.dependency, self.request.layout

    @cached_property
    def template(self) -> ReplyTemplate:
        return template_of(self.call, self.kind)

    @cached_property
    def labels(self) -> set[str]:
        """What stands in its reply in place of secrets."""
        tokens = (token for _, value in self.template.values() for token in lex(str(value)).tokens)
        return {token.text for token in tokens if token.kind is TokenKind.SECRET}

    @cached_property
    def said(self) -> set[str]:
        """The model's own texts: those in the request's history, and those of the reply."""
        if self.kind != "model":
            return set()
        texts = {each.lexed.text for each in self.request.fields if each.part is FieldRole.HISTORY}
        for _, value in self.template.values():
            texts.update(str(leaf) for _, leaf in leaves(nested_json(str(value)) or value))
        return texts


class Catalogue:
    """Finds the recorded calls that a live request may be."""

    def __init__(self, recording: Recording, ignored: Mapping[str, Collection[str]]) -> None:
        """`ignored` has the dependencies to replay, each with the fields that do not count."""
        self._by_key: defaultdict[Hashable, dict[Trajectory, list[Entry]]] = defaultdict(dict)
        self._peers: defaultdict[_Step, list[Entry]] = defaultdict(list)
        self._leeway: dict[Trajectory, Leeway] = {}
        header, trajectories = recording.header, dict[Hashable, Trajectory]()
        for number, call in enumerate(recording.calls):
            if call.dependency in ignored:
                new = Trajectory(header.tasks.get(call.task or ""))
                trajectory = trajectories.setdefault(call.task or number, new)
                self._add(call, header.dependencies[call.dependency], trajectory, ignored)
        self._trajectories = list(trajectories.values())
        _find_new_ids(self._trajectories)

    @cached_property
    def said(self) -> set[Hashable]:
        """The gist of all that a model said in any task."""
        texts = {text for own in self._trajectories for each in own.entries for text in each.said}
        return {RequestField(FieldRole.HISTORY, lex(text)).gist for text in texts}

    def candidates(
        self, dependency: str, request: RequestFields
    ) -> Iterator[tuple[GroupKey, dict[Trajectory, list[Entry]]]]:
        """Groups of calls by their task, each with its key: the most alike, and then wider ones."""
        for key in _keys(dependency, request):
            if key in self._by_key:
                yield key, self._by_key[key]

    def difference(self, dependency: str, request: RequestFields) -> str:
        """Where a request differs from the recorded one that is most like it, in words."""
        alike = self._by_key.get(_keys(dependency, request)[-1], {})
        nearest = min(
            (
                request.differences(entries[0].request)
                for entries in islice(alike.values(), _MOST_PEERS)
            ),
            key=len,
            default=None,
        )
        if nearest is None:
            return "no recorded request has the same fields and as many items"
        return f"it differs in {nearest[0]}" if nearest else "it came out of order"

    def leeway(self, trajectory: Trajectory) -> Leeway:
        if trajectory not in self._leeway:
            entries = trajectory.entries
            names = (
                str(value)
                for entry in entries
                for name, value in entry.template.values()
                if name == NAME and entry.kind == "model"
            )
            self._leeway[trajectory] = Leeway(
                trajectory.task.marks if trajectory.task else (),
                lambda text: self._varying(trajectory, text),
                len(self._peers[entries[0].step]) < _ENOUGH_PEERS,
                {word.lower() for name in names for word in re.findall("[A-Z]?[a-z]+", name)},
            )
        return self._leeway[trajectory]

    def _add(
        self,
        call: RecordedCall,
        kind: DependencyKind,
        trajectory: Trajectory,
        ignored: Mapping[str, Collection[str]],
    ) -> None:
        name, earlier = call.dependency, trajectory.entries
        request = request_fields(kind, call.method, call.target, call.request, ignored[name])
        layout = name, request.layout
        task_name = trajectory.task.name if trajectory.task else None
        step = task_name, layout, sum(entry.layout == layout for entry in earlier)
        needs = set()
        if not call.writes and call.method != "DELETE":
            needs = {entry.layout for entry in earlier if _wrote_before(entry.call, call)}
        entry = Entry(call, kind, trajectory, request, step, needs)
        earlier.append(entry)
        self._peers[step].append(entry)
        for key in _keys(name, request):
            self._by_key[key].setdefault(trajectory, []).append(entry)

    def _varying(self, trajectory: Trajectory, text: Lexed) -> set[int]:
        """The tokens of a text that were not the same at that step of the other tasks."""
        if text.text not in trajectory.varying:
            others: dict[str, Lexed] = {}
            for entry in trajectory.entries:
                for place, own in enumerate(entry.request.fields):
                    if own.lexed.text == text.text:
                        texts = (peer.request.fields[place] for peer in self._peers[entry.step])
                        others |= {each.lexed.text: each.lexed for each in texts}
            trajectory.varying[text.text] = {
                place
                for other in list(others.values())[:_MOST_PEERS]
                for hunk in hunks(text, other)
                for place in range(hunk.start, hunk.end)
            }
        return trajectory.varying[text.text]


def _keys(dependency: str, request: RequestFields) -> list[GroupKey]:
    wording = request.wording
    return [
        GroupKey(dependency, "numbers", (wording, request.numbers)),
        GroupKey(dependency, "wording", wording),
        GroupKey(dependency, "layout", request.layout),
    ]


def did_write(call: RecordedCall) -> bool:
    return call.writes and call.status is not None and call.status < 300


def _wrote_before(earlier: RecordedCall, call: RecordedCall) -> bool:
    had_ended = earlier.at_s + earlier.ended_s <= call.at_s
    return earlier.dependency == call.dependency and did_write(earlier) and had_ended


def _find_new_ids(trajectories: list[Trajectory]) -> None:
    """Note the ids that must be new in each live task. One that several tasks got is a fact."""
    tasks_given = Counter[str]()
    for trajectory in trajectories:
        seen = set(trajectory.task.marks if trajectory.task else ())
        for entry in trajectory.entries:
            asked = {id_ for each in entry.request.fields for id_ in _ids_in(each.lexed)}
            seen |= {id_.upper() for id_ in asked}
            for id_ in _made_up(entry, bool(asked)):
                if id_.upper() not in seen:
                    seen.add(id_.upper())
                    entry.new_ids.append(id_)
        tasks_given.update({id_ for entry in trajectory.entries for id_ in entry.new_ids})
    for entry in (entry for trajectory in trajectories for entry in trajectory.entries):
        entry.new_ids = [id_ for id_ in entry.new_ids if tasks_given[id_] == 1 or is_mark(id_)]


def _made_up(entry: Entry, asks_about_an_id: bool) -> Iterator[str]:
    """The ids in a reply, less those that the same request would get again."""
    for name, value in [*entry.template.values(), *entry.call.headers.items()]:
        is_new = name in _MODEL_IDS
        if entry.kind != "model":
            is_new = asks_about_an_id or entry.call.writes
        yield from (id_ for id_ in _ids_in(lex(str(value))) if is_new or is_mark(id_))


def _ids_in(text: Lexed) -> list[str]:
    values = (text.tokens[place] for place in text.values)
    return [token.text for token in values if token.kind in (TokenKind.ID, TokenKind.MARK)]


def is_mark(id_: str) -> bool:
    return lex(id_).tokens[0].kind is TokenKind.MARK
