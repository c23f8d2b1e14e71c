"""Holds what a task said and heard, and writes it down, masked.

A small sample goes into the tasks' own records. The rest goes to a spool, from which the end of the
run picks the tasks that turned out to matter (`recording/transcripts.py`).
"""

import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from loadgen.profile.secrets import Secrets
from loadgen.recording.transcripts import Transcript, TurnText
from loadgen.records import CheckRecord, Outcome, TaskRecord, TurnRecord, encode_lines

MAX_BYTES = 64_000  # of one task's transcript
_TEXT_CHARS, _LEAST_CHARS = 2000, 60
_SHARED_CHARS = 24_000  # among all the messages and answers of a long task
_KEY_FAILURES = 3
_MAX_CITED = 12
_CUT = " [...] "
SPOOL_BYTES = 256 * 2**20  # for all workers together, after which the spool takes a sample
_HALVING_BYTES = 2**20  # from then on, a stage's sample halves each time that it adds this much
_PLAIN_TASKS = 2000  # in each stage and worker, of those that analysis cannot find fault with
_CPU_SHARE, _CPU_AHEAD_S = 0.05, 1.0  # of a worker's time, and how far it may be overdrawn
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


class TranscriptSpool:
    """One worker's transcripts on their way to the spool, within a budget of disk and CPU."""

    def __init__(self, workers: int = 1, most_bytes: int = SPOOL_BYTES) -> None:
        self._lines: list[bytes] = []
        self._room = most_bytes // workers
        self._halving_bytes = _HALVING_BYTES // workers
        # These three are by stage.
        self._plain = Counter[int]()
        self._offered_when_full = Counter[int]()
        self._bytes_when_full = Counter[int]()
        self._paid_s = 0.0  # when the CPU used so far will be within its share

    def wants(self, stage: int, plain: bool) -> bool:
        """Whether the next task is to be added.

        A `plain` one succeeded, and has no calls that could change that. It can only matter as
        the task whose data another was given.
        """
        if plain:
            self._plain[stage] += 1
            if self._plain[stage] > _PLAIN_TASKS:
                return False
        if self._room <= 0:
            self._offered_when_full[stage] += 1
            one_in = 2 ** (self._bytes_when_full[stage] // self._halving_bytes)
            if self._offered_when_full[stage] % one_in:
                return False
        return self._paid_s - time.monotonic() < _CPU_AHEAD_S / _CPU_SHARE

    def add(self, record: TaskRecord, held: list[Held], secrets: Secrets) -> None:
        began_s = time.thread_time()
        texts = _texts(record.turns, held, secrets, whole=False, cite=False)
        line = encode_lines([Transcript(record.id, texts)])
        self._lines.append(line)
        if self._room <= 0:
            self._bytes_when_full[record.stage] += len(line)
        self._room -= len(line)
        used_s = time.thread_time() - began_s
        self._paid_s = max(self._paid_s, time.monotonic()) + used_s / _CPU_SHARE

    def take(self) -> bytes:
        """The lines that have been added since the last call."""
        lines, self._lines = self._lines, []
        return b"".join(lines)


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
    """Puts the words into the turns' own records."""
    for turn, text in zip(turns, _texts(turns, held, secrets, whole, cite=True), strict=True):
        turn.said, turn.answer = text.said, text.answer
        turn.cited, turn.checks = text.cited, text.checks


def _texts(
    turns: list[TurnRecord], held: list[Held], secrets: Secrets, whole: bool, cite: bool
) -> list[TurnText]:
    """Each turn's words, masked.

    Unless `whole`, the first, last and failed turns come first, and the rest share the room.
    """
    failed = [place for place, turn in enumerate(turns) if not turn.passed][:_KEY_FAILURES]
    key = dict.fromkeys([*failed, 0, len(turns) - 1])
    share = min(max(_SHARED_CHARS // (2 * len(turns)), _LEAST_CHARS), _TEXT_CHARS)
    given = _given([words.said for words in held]) if cite else {}
    texts, room = [TurnText()] * len(turns), MAX_BYTES
    for place in key | dict.fromkeys(range(len(turns))):
        words, chars = held[place], _TEXT_CHARS if whole or place in key else share
        said = shortened(secrets.mask(words.said), chars)
        answer = words.answer and secrets.mask(words.answer)
        cited = _cited(answer or "", given, place + 1) if cite else {}
        answer = answer and shortened(answer, chars)
        checks = [
            CheckRecord(secrets.excerpt(check if isinstance(check, str) else check()), passed)
            for check, passed in words.checks
        ]
        room -= len(msgspec.json.encode([said, answer, cited, checks]))
        if room < 0 and not whole:
            break
        texts[place] = TurnText(said, answer, checks, cited)
    return texts


def with_citations(transcript: Transcript) -> Transcript:
    """A spooled transcript with the ids that its answers cite, which are too slow to find for all.

    It gets none if any text was shortened, as a source that was cut would look invented.
    """
    messages = [turn.said for turn in transcript.turns if turn.said is not None]
    if len(messages) < len(transcript.turns) or any(_CUT in said for said in messages):
        return transcript
    if any(_CUT in (turn.answer or "") for turn in transcript.turns):
        return transcript
    given = _given(messages)
    turns = [
        msgspec.structs.replace(turn, cited=_cited(turn.answer or "", given, number))
        for number, turn in enumerate(transcript.turns, 1)
    ]
    return Transcript(transcript.task, turns)


def _given(messages: list[str]) -> dict[str, int]:
    """Each id in the messages, to the number of the turn that first gave it."""
    given: dict[str, int] = {}
    for number, said in enumerate(messages, 1):
        for found in _ID.findall(said):
            given.setdefault(found.upper(), number)
    return given


def _cited(answer: str, given: dict[str, int], number: int) -> dict[str, int]:
    """Worked out before anything is shortened, or a source that was cut would look invented."""
    first = {found: given.get(found.upper(), 0) for found in _ID.findall(answer)}
    cited = [(found, turn if turn <= number else 0) for found, turn in first.items()]
    return dict(sorted(cited, key=lambda each: bool(each[1]))[:_MAX_CITED])


def shortened(text: str, chars: int) -> str:
    """The text within `chars`. The middle goes, as a long message often ends with its question."""
    half = (chars - len(_CUT)) // 2
    return text if len(text) <= chars else text[:half] + _CUT + text[-half:]
