"""Decides whether a live request is a recorded one with other values, and finds those values.

Marks, ids and times may always differ. A number or a word may differ only where the recorded tasks
differ from each other, or as it did earlier in the task. Any other change could have changed the
reply, and the recording does not say how.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import NamedTuple

from loadgen.cassettes.lexer import Lexed, TextToken, TokenKind
from loadgen.cassettes.request_fields import FieldRole, RequestField, RequestFields
from loadgen.cassettes.substitutions import Substitutions

_LONGEST_VALUE = 12  # tokens
_SHORT_TEXT = 200  # tokens
_MOST_WORDS_IN_A_SECRET = 4
_LONGEST_DIFF = 2000  # tokens between the first difference and the last; beyond it, none is sought
_FREE = (TokenKind.MARK, TokenKind.ID, TokenKind.TIME, TokenKind.SECRET)


class Hunk(NamedTuple):
    """Tokens of the recorded text, and those that stand in their place in the other."""

    start: int
    end: int
    other_start: int
    other_end: int


class Leeway(NamedTuple):
    """What the recording shows about one recorded task."""

    marks: Collection[str]  # its own, in capitals
    varying: Callable[[Lexed], Collection[int]]  # the tokens of a text that other tasks had not
    few_peers: bool  # too few tasks like it were recorded to show which numbers vary
    tool_words: Collection[str]  # in the names of the tools that its model called


class LiveRequest(NamedTuple):
    fields: RequestFields
    is_own_mark: Callable[[str], bool]
    was_said: Callable[[RequestField], bool]  # whether the recording gave it this history
    parameters: Collection[str] = ()  # the steps of its path that a tool's route names


@dataclass
class Alignment:
    """How a live request differs from a recorded one. The counts leave out known differences."""

    values: Substitutions
    words: int = 0
    numbers: int = 0
    conflicts: int = 0  # recorded values that now stand for a second live one


def align(
    recorded: RequestFields, live: LiveRequest, known: Substitutions, leeway: Leeway, writes: bool
) -> Alignment | None:
    """Compare two requests of one layout. Returns None if the recorded reply does not hold."""
    aligner = _Aligner(live, known, leeway)
    pairs = enumerate(zip(recorded.fields, live.fields.fields, strict=True))
    # The history last, as it repeats values that the other fields introduce.
    for number, (field, other) in sorted(
        pairs, key=lambda pair: pair[1][0].part is FieldRole.HISTORY
    ):
        if field.lexed.text == other.lexed.text or aligner.accepts(field, other.lexed):
            continue
        # A write that is sent again with another `reason` runs again, and must be seen to.
        is_reworded = writes and recorded.is_free_text(number)
        # The history may come from another recorded task, which worded it its own way.
        if not (is_reworded or (field.part is FieldRole.HISTORY and live.was_said(other))):
            return None
        aligner.found.words += 1
    return aligner.found


def hunks(recorded: Lexed, other: Lexed) -> Iterator[Hunk]:
    """Where two texts differ. A value that stands in place of a value is a hunk of its own."""
    blocks: Iterable[tuple[bool, Hunk]] = [(True, Hunk(0, len(other.words), 0, len(other.words)))]
    if recorded.wording != other.wording:
        blocks = _blocks(recorded.words, other.words)
    values = recorded.values
    for is_equal, hunk in blocks:
        if not is_equal:
            yield hunk
            continue
        for place in values[bisect_left(values, hunk.start) : bisect_left(values, hunk.end)]:
            at = place - hunk.start + hunk.other_start
            if recorded.tokens[place].text != other.tokens[at].text:
                yield Hunk(place, place + 1, at, at + 1)


def _common_start(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    lengths = range(1, min(len(first), len(second)) + 1)
    return bisect_left(lengths, True, key=lambda length: first[:length] != second[:length])


def _blocks(first: tuple[str, ...], second: tuple[str, ...]) -> Iterator[tuple[bool, Hunk]]:
    head = _common_start(first, second)
    tail = _common_start(first[head:][::-1], second[head:][::-1])
    end, other_end = len(first) - tail, len(second) - tail
    yield True, Hunk(0, head, 0, head)
    if max(end, other_end) - head > _LONGEST_DIFF:
        yield False, Hunk(head, end, head, other_end)
    else:
        matcher = SequenceMatcher(None, first[head:end], second[head:other_end])
        for tag, *places in matcher.get_opcodes():
            yield tag == "equal", Hunk(*(head + int(place) for place in places))
    yield True, Hunk(end, len(first), other_end, len(second))


class _Aligner:
    def __init__(self, live: LiveRequest, known: Substitutions, leeway: Leeway) -> None:
        self.found = Alignment(known.copy())
        self._live = live
        self._leeway = leeway
        self._marks: dict[str, str] = {}  # those of this request

    def accepts(self, field: RequestField, live: Lexed) -> bool:
        recorded, part = field.lexed, field.part
        if part is FieldRole.MODEL:
            if not field.is_masked:
                return False
            part = FieldRole.SETTING
        elif part is FieldRole.SETTING and live.text in self._live.parameters:
            part = FieldRole.ARGUMENT
        # Values of several words can mislead a diff. In a long text they are far enough apart.
        is_reworded = recorded.wording != live.wording and len(live.tokens) <= _SHORT_TEXT
        if is_reworded and self.found.values.explain(recorded.text, live.text):
            return True
        reworded = 0
        for each in hunks(recorded, live):
            hunk = self._widened(each, recorded)
            words = self.found.words
            if not self._accepts_hunk(recorded, live, hunk, part):
                return False
            if self.found.words > words:
                reworded += hunk.end - hunk.start
        # A message that is mostly new is another question, and no longer the same with a new value.
        return part is not FieldRole.PROMPT or 2 * reworded <= len(recorded.tokens)

    def _widened(self, hunk: Hunk, recorded: Lexed) -> Hunk:
        """A hunk with an empty side takes in the value beside it, as York does for New York."""
        start, end, other_start, other_end = hunk
        if start < end and other_start < other_end:
            return hunk
        varying = self._leeway.varying(recorded)
        if end in varying:
            return Hunk(start, end + 1, other_start, other_end + 1)
        if start - 1 in varying:
            return Hunk(start - 1, end, other_start - 1, other_end)
        return hunk

    def _accepts_hunk(self, recorded: Lexed, live: Lexed, hunk: Hunk, part: FieldRole) -> bool:
        before = recorded.tokens[hunk.start : hunk.end]
        after = live.tokens[hunk.other_start : hunk.other_end]
        if not before or not after:
            return False
        old, new = recorded.phrase(*hunk[:2]), live.phrase(*hunk[2:])
        was_own = any(token.text.upper() in self._leeway.marks for token in before)
        is_own = any(t.kind is TokenKind.MARK and self._live.is_own_mark(t.text) for t in after)
        if was_own or is_own:
            is_pair = was_own and is_own and len(before) == len(after) == 1
            if not is_pair or self._marks.setdefault(old.upper(), new.upper()) != new.upper():
                return False
            old, new = old.upper(), new.upper()
        elif self.found.values.explain(old, new):
            return True
        elif any(token.kind is TokenKind.SECRET for token in before):
            if len(new.split()) - len(old.split()) >= _MOST_WORDS_IN_A_SECRET:
                return False
        elif not self._may_change(recorded, hunk, before, after, part):
            return False
        values = self.found.values
        if old in values and not values.explain(old, new) and before[0].kind is not TokenKind.TIME:
            self.found.conflicts += 1
        values.add(old, new)
        return True

    def _may_change(
        self,
        recorded: Lexed,
        hunk: Hunk,
        before: tuple[TextToken, ...],
        after: tuple[TextToken, ...],
        part: FieldRole,
    ) -> bool:
        if max(len(before), len(after)) > _LONGEST_VALUE:
            return False
        one_value = len(before) == len(after) == 1 and after[0].kind is not TokenKind.WORD
        if all(token.kind in _FREE for token in before):
            if all(token.kind is TokenKind.WORD for token in after):
                # "Monday" and "base64url" only look like values. But an id may have no digit.
                may_be_id = self._leeway.few_peers and before[0].kind is TokenKind.ID
                if not (may_be_id or hunk.start in self._leeway.varying(recorded)):
                    return False
            if len(after) == 1:
                return True
        if part is FieldRole.HISTORY:
            return False
        varying = self._leeway.varying(recorded)
        varies = all(
            place in varying or token.kind in _FREE
            for place, token in enumerate(before, hunk.start)
        )
        if one_value and before[0].kind is not TokenKind.WORD:
            self.found.numbers += 1
            given = (
                part in (FieldRole.PROMPT, FieldRole.ARGUMENT) or before[0].kind is TokenKind.FILLER
            )
            return varies or (given and self._leeway.few_peers)
        self.found.words += 1
        # "Cancel" may not become "Refund" if the reply calls the tool `cancel`.
        names_a_tool = any(token.key in self._leeway.tool_words for token in before)
        return varies and part is not FieldRole.SETTING and not names_a_tool
