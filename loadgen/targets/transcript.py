"""Holds what a task said and heard, and writes it into the records of a bounded sample."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from loadgen.profile.secrets import Secrets
from loadgen.records import CheckRecord, Outcome, TaskRecord, TurnRecord

MAX_BYTES = 64_000  # of one task's transcript
_TEXT_CHARS, _LEAST_CHARS = 2000, 60
_SHARED_CHARS = 24_000  # among all the messages and answers of a long task
_KEY_FAILURES = 3
_MAX_CITED = 12
_CUT = " [...] "
# Such as kb_204, DOC-KTB or a mark. It starts with a letter, or "2nd" and "10am" would be ids.
_ID = re.compile(
    r"(?<![\w-])(?=[\w-]{0,63}\d|[A-Z]{2,}-[A-Z]{2}|(?i:doc-))[A-Za-z][\w-]{1,62}[^\W_](?![\w-])"
)


@dataclass(slots=True)
class Held:
    """One turn's words, by reference: most are let go without being masked or copied."""

    said: str
    answer: str | None = None
    checks: list[tuple[str | Callable[[], str], bool]] = field(default_factory=list)


def has_room(kept: Counter[object], limit: int, stage: int) -> bool:
    return kept[stage] < limit


def admit(kept: Counter[object], limit: int, record: TaskRecord) -> bool:
    """Takes a place in the stage's sample, if this task is due one.

    A record cannot be taken back, so places are set aside: successes get a quarter at most, and
    the last quarter waits for new kinds of failure, which a flood of one kind would crowd out.
    """
    stage, quarter = record.stage, limit // 4
    failed = record.leaked or record.outcome not in (Outcome.SUCCEEDED, Outcome.INTERRUPTED)
    kind = (stage, record.name, record.reason) if failed else (stage,)
    if failed:
        due = kept[stage] < (limit - quarter if kept[kind] else limit)
    else:
        due = kept[kind] < quarter and kept[stage] < limit - quarter
    if due:
        kept.update([stage, kind])
    return due


def write(turns: list[TurnRecord], held: list[Held], secrets: Secrets, whole: bool) -> None:
    """Unless `whole`, the first, last and failed turns come first, and the rest share the room."""
    failed = [place for place, turn in enumerate(turns) if not turn.passed][:_KEY_FAILURES]
    key = dict.fromkeys([*failed, 0, len(turns) - 1])
    share = min(max(_SHARED_CHARS // (2 * len(turns)), _LEAST_CHARS), _TEXT_CHARS)
    given: dict[str, int] = {}
    for number, words in enumerate(held, 1):
        for found in _ID.findall(words.said):
            given.setdefault(found.upper(), number)
    room = MAX_BYTES
    for place in key | dict.fromkeys(range(len(turns))):
        words, chars = held[place], _TEXT_CHARS if whole or place in key else share
        said = _shortened(secrets.mask(words.said), chars)
        answer = words.answer and secrets.mask(words.answer)
        cited = _cited(answer or "", given, place + 1)
        answer = answer and _shortened(answer, chars)
        checks = [
            CheckRecord(secrets.excerpt(check if isinstance(check, str) else check()), passed)
            for check, passed in words.checks
        ]
        room -= len(msgspec.json.encode([said, answer, cited, checks]))
        if room < 0 and not whole:
            return
        turn = turns[place]
        turn.said, turn.answer, turn.cited, turn.checks = said, answer, cited, checks


def _cited(answer: str, given: dict[str, int], number: int) -> dict[str, int]:
    """Worked out before anything is shortened, or a source that was cut would look invented."""
    first = {found: given.get(found.upper(), 0) for found in _ID.findall(answer)}
    cited = [(found, turn if turn <= number else 0) for found, turn in first.items()]
    return dict(sorted(cited, key=lambda each: bool(each[1]))[:_MAX_CITED])


def _shortened(text: str, chars: int) -> str:
    """The middle goes, as a long message often ends with its question."""
    half = (chars - len(_CUT)) // 2
    return text if len(text) <= chars else text[:half] + _CUT + text[-half:]
