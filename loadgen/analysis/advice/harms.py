"""Advice on harmful writes and leaks, each with the cause that the records show."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import Enum
from typing import Any

from loadgen.analysis import words
from loadgen.analysis.advice.model import FAILURES, Advice, Weight
from loadgen.analysis.calls.untraced_calls import CLOCK_SLACK_S
from loadgen.analysis.data.columns import NO_DIGEST
from loadgen.analysis.effects.model import Harm, HarmfulCall
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.slo.harms import example_of, leaking_tasks, tasks_of, tools_of
from loadgen.analysis.summary import Summary
from loadgen.failures import ABANDONING, FailureKind

_LOST = ABANDONING | {FailureKind.ENDED_EARLY}
_SEND_A_KEY = "Send one idempotency key with every attempt at a write."
_KEEP_THE_KEY = "The repeat had a new idempotency key: make the key once, before the first attempt."
_COLUMNS = [
    "task", "tool", "key", "writes", "committed", "failed", "failure", "started_s", "ended_s",
    "idempotency",
]  # fmt: skip


class _Cause(Enum):
    """What came before a repeated write, and what to change."""

    LOST_REPLY = "after a lost reply", _SEND_A_KEY
    BAD_REPLY = "after a write that took effect got an error or a broken reply", _SEND_A_KEY
    OVERLAP = (
        "while the first was still under way",
        "Do not send a write twice at once, and give it an idempotency key.",
    )
    RESTART = (
        "after another call had failed",
        "Retry only the call that failed, not the steps before it, and give each write an "
        "idempotency key.",
    )
    ANSWERED = (
        "though the first had been answered",
        "Have the agent check what it has already done, and give each write an idempotency key.",
    )
    UNKNOWN = "for no reason that the records show", _SEND_A_KEY


_ADVICE = {
    Harm.FORBIDDEN: (
        "{tools} ran {times} where it is forbidden. Refuse that call in the tool or in code, and "
        "not only in the prompt."
    ),
    Harm.UNASKED: (
        "{tools} ran {times} with arguments that the task did not ask for. Check the arguments "
        "before a write; if those writes are wanted, list them in `expect_calls`."
    ),
    Harm.LATE: (
        "{tools} ran {times} after the caller had gone. Cancel a task's work when its caller "
        "leaves or its deadline passes."
    ),
}


def harmful_writes(evidence: Evidence, summary: Summary) -> Iterator[Advice]:
    """One piece of advice for each kind of harmful write that the SLO does not allow."""
    for place, harm in enumerate(Harm):
        found = evidence.outcomes.certain(harm)
        if not found or _is_allowed(evidence, harm):
            continue
        if harm is Harm.DUPLICATE:
            text = _on_duplicates(evidence, found)
        else:
            text = _ADVICE[harm].format(tools=_the_tools(found), times=words.times(len(found)))
        task, _ = example_of(evidence, tasks_of(found))
        yield Advice(text, Weight.HARM, FAILURES, task, share=1 / (1 + place))  # gravest first


def leaks(evidence: Evidence, summary: Summary) -> Iterator[Advice]:
    """Says where other tasks' data turned up."""
    if not evidence.outcomes.leaks or _is_allowed(evidence, "leaks"):
        return
    ids, whole = leaking_tasks(evidence), evidence.whole
    own = whole.calls.loc[whole.calls["task"].isin(ids), ["dependency", "leaked"]]
    sent_to = sorted(own["dependency"][own["leaked"].to_numpy().astype(bool)].unique())
    places = [f"requests to {words.clipped(name)}" for name in sent_to[:2]]
    if whole.tasks["leaked"][whole.tasks["leaks"] > 0].to_numpy().astype(bool).any():
        places.insert(0, "answers")
    text = (
        f"Another task's data was in the {' and the '.join(places)} of "
        f"{words.counted(len(ids), 'task')}. Look for memory or a cache that conversations share, "
        "and key it by conversation."
    )
    yield Advice(text, Weight.HARM, FAILURES, example_of(evidence, ids)[0])


def _is_allowed(evidence: Evidence, harm: str) -> bool:
    return evidence.slo is not None and harm in evidence.slo.allow


def _the_tools(found: list[HarmfulCall]) -> str:
    several = len({each.attempt.tool for each in found}) > 1
    return f"The {'tools' if several else 'tool'} {tools_of(found)}"


def _on_duplicates(evidence: Evidence, found: list[HarmfulCall]) -> str:
    causes, rekeyed = _causes(evidence, found)
    tasks = tasks_of(found)
    what = f"ran {words.times(len(found))} too often"
    if len(tasks) == len(found) and _each_ran_twice(evidence, found):
        what = f"ran twice in {words.counted(len(tasks), 'task')}"
    elif all(each.task for each in found):
        what += f" in {words.counted(len(tasks), 'task')}"
    ranked = [(cause.value[0], count) for cause, count in causes.most_common(2)]
    if len(causes) == 1:
        why = f", {'each time ' if len(found) > 1 else ''}{ranked[0][0]}"
    else:
        why = ": " + ", and ".join(f"{words.times(count)} {when}" for when, count in ranked)
    remedy = causes.most_common(1)[0][0].value[1]
    if 2 * rekeyed > len(found):
        remedy = _KEEP_THE_KEY
    return f"{_the_tools(found)} {what}{why}. {remedy}"


def _each_ran_twice(evidence: Evidence, found: list[HarmfulCall]) -> bool:
    """False if a task ran the tool three times or more, as it may where two are wanted."""
    calls = evidence.whole.calls_with("task", "tool", where=evidence.whole.of_calls("committed"))
    calls = calls[calls["task"].isin(tasks_of(found))]
    commits = Counter(zip(calls["task"], calls["tool"], strict=True))
    return all(commits[each.task, each.attempt.tool] <= 2 for each in found)


def _causes(evidence: Evidence, found: list[HarmfulCall]) -> tuple[Counter[_Cause], int]:
    """How many repeats had each cause, and how many had another key than the write before."""
    calls = evidence.whole.calls
    repeats = calls.loc[[each.attempt.row for each in found], _COLUMNS]
    related = calls["task"].isin(repeats["task"].dropna())
    related |= ~calls["tied"] & calls["key"].isin(repeats["key"])
    histories: defaultdict[object, list[Any]] = defaultdict(list)
    for call in calls.loc[related & (calls["writes"] | calls["failed"]), _COLUMNS].itertuples():
        histories[call.task or call.key].append(call)
    causes: Counter[_Cause] = Counter()
    rekeyed = 0
    repeat: Any
    for repeat in repeats.itertuples():
        before = [c for c in histories[repeat.task or repeat.key] if c.Index < repeat.Index]
        commits = [c for c in before if c.tool == repeat.tool and c.committed]
        first = next((c for c in reversed(commits) if c.key == repeat.key), None)
        first = first or (commits[-1] if commits else None)
        causes[_cause(first, repeat, before) if first else _Cause.UNKNOWN] += 1
        keys = {first.idempotency, repeat.idempotency} if first else set()
        rekeyed += len(keys - {NO_DIGEST}) == 2
    return causes, rekeyed


def _cause(first: Any, repeat: Any, before: list[Any]) -> _Cause:
    # A caller that gives up may have sent its retry before the gateway sees it leave.
    gave_up = first.failure == FailureKind.TIMEOUT
    if repeat.started_s < first.ended_s - (CLOCK_SLACK_S if gave_up else 0):
        return _Cause.OVERLAP
    if first.failed:
        return _Cause.LOST_REPLY if first.failure in _LOST else _Cause.BAD_REPLY
    if any(call.failed and call.Index > first.Index for call in before):
        return _Cause.RESTART
    return _Cause.ANSWERED
