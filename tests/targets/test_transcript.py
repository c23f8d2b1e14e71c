"""Which tasks keep their words, and what `show` makes of them."""

from collections import Counter

import msgspec
import pytest

from loadgen.profile.secrets import Secrets
from loadgen.recording.transcripts import Transcript, TurnText
from loadgen.records import Outcome, TaskRecord, TurnRecord
from loadgen.targets.transcript import (
    MAX_BYTES,
    Held,
    TranscriptSpool,
    admit,
    shortened,
    with_citations,
)
from tests.analysis.builders import task
from tests.targets.bench import perform
from tests.targets.test_branches import echo  # noqa: F401


def kept(reasons, limit=20):
    counts = Counter()
    records = [
        TaskRecord(
            "id", 0, 0, "t", Outcome.WRONG if why else Outcome.SUCCEEDED, 0, 0, 1, reason=why
        )
        for why in reasons
    ]
    return Counter(record.reason for record in records if admit(counts, limit, record))


def test_neither_successes_nor_a_flood_of_one_failure_crowd_out_another():
    assert kept([None] * 99 + ["slow"] * 99 + ["lied"] * 99) == {None: 5, "slow": 10, "lied": 1}
    assert kept(map(str, range(99))).total() == 20
    assert kept([None, "slow", "lied"], limit=1) == {"slow": 1}


@pytest.mark.parametrize(("transcripts", "stored"), [(0, 0), (2, 2)])
def test_the_profile_bounds_the_sample(echo, transcripts, stored):  # noqa: F811
    task = {"turns": [{"say": "hello", "expect": [{"contains": "bye"}]}]}
    records, _ = perform(echo.target, task, 5, transcripts=transcripts)
    assert sum(bool(t.said or t.answer or t.checks) for r in records for t in r.turns) == stored


def test_a_long_task_is_bounded_in_bytes_and_keeps_its_failed_turn(echo):  # noqa: F811
    filler = {"say": "語" * 3000, "repeat": 110}
    failing = {"say": "x " * 3000 + "why?", "expect": [{"contains": "because"}]}
    (record,), _ = perform(echo.target, {"turns": [filler, failing, filler]})
    words = [[t.said, t.answer, t.cited, t.checks] for t in record.turns if t.said]
    assert sum(len(msgspec.json.encode(each)) for each in words) <= MAX_BYTES
    assert record.turns[110].said.endswith("why?")
    assert [(c.check, c.passed) for c in record.turns[110].checks] == [("contains because", False)]
    assert record.turns[-1].answer


def test_secrets_are_masked_in_words_checks_and_cited_ids(echo, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PIN", "pin-4417-secret")
    task = {"turns": [{"say": "It is ${PIN}", "expect": [{"contains": "${PIN}"}]}]}
    (record,), _ = perform(echo.target, task)
    assert record.turns[0].answer == "It is ${PIN}"
    assert b"4417" not in msgspec.json.encode(record)


def spooled(spool, count, stage=0, plain=False):
    """The places of those of `count` tasks that the spool takes, each of 4 kB."""
    taken = []
    for place in range(count):
        if spool.wants(stage, plain):
            record = task(f"T{place}", stage=stage, turns=[TurnRecord(1, True)])
            spool.add(record, [Held("a" * 2000, "b" * 2000)], Secrets({}))
            taken.append(place)
    return taken


def test_a_full_spool_takes_an_ever_smaller_sample_of_each_stage():
    spool = TranscriptSpool(workers=16, most_bytes=16 * 400_000)
    taken = spooled(spool, 50_000)
    assert taken[:100] == list(range(100)) and taken[-1] > 45_000
    assert len(spool.take()) < 400_000 + 12 * 2**16  # 64 kB for each doubling of the tasks
    assert spooled(spool, 10, stage=1) == list(range(10))


def test_tasks_that_cannot_turn_out_wrong_soon_cost_nothing():
    spool = TranscriptSpool()
    assert sum(spool.wants(0, plain=True) for _ in range(5000)) == 2000
    assert spool.wants(0, plain=False)


def test_spooled_words_get_their_citations_unless_a_source_may_have_been_cut():
    def cited(said):
        transcript = Transcript("T", [TurnText(said, "See kb_204 and kb_7.")])
        return with_citations(transcript).turns[0].cited

    assert cited("It is in kb_204.") == {"kb_204": 1, "kb_7": 0}
    assert cited(shortened("rain " * 99 + "kb_204" + " rain" * 99, 60)) == {}


@pytest.mark.parametrize("transcripts", [0, 2])
def test_a_wrong_answer_is_quoted_only_if_transcripts_are_kept(echo, transcripts):  # noqa: F811
    task = {"name": "t", "turns": [{"say": "my diagnosis", "expect": [{"contains": "zebra"}]}]}
    [record], _ = perform(echo.target, task, 1, transcripts=transcripts)
    assert record.reason == "check failed: contains zebra"
    assert ("diagnosis" in repr(record)) == bool(transcripts)
