"""An audit's figures in words, each with its grade and, for a weakness, what to do about it."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from loadgen.analysis import words
from loadgen.analysis.audit.model import DependencyAudit, WriteAudit

USUAL_ATTEMPTS = 3  # the default of the OpenAI, Anthropic and AWS clients
_LISTED_WAITS = 4


class Grade(StrEnum):
    """The values are shown to people."""

    HARM = "Harm"
    POSSIBLE_HARM = "Possible harm"
    RISK = "Risk"
    OK = "OK"
    NOT_SEEN = "Not seen"
    PREDICTION = "Prediction"


class AuditFinding(NamedTuple):
    topic: str
    grade: Grade
    text: str
    advice: str | None = None


def findings(name: str, audit: DependencyAudit) -> Iterator[AuditFinding]:
    """All that is said of one dependency, its writes first."""
    for tool, write in audit.writes.items():
        yield _write(tool, write)
    if not audit.reached:
        yield _not_seen("Everything", audit, "multiplier")
        return
    yield _multiplier(name, audit)
    yield _backoff(name, audit)
    yield _jitter(name, audit)
    yield _retry_after(name, audit)
    yield _timeout(name, audit)
    yield _storm(name, audit)


def caller_finding(audits: dict[str, DependencyAudit]) -> AuditFinding | None:
    """Whether the agent works on after its caller has left. None if it reached no dependency."""
    topic, reached = "Caller leaves", [each for each in audits.values() if each.reached]
    if not reached:
        return None
    if reached[0].works_after_caller_left is None:
        return _not_seen(topic, reached[0], "works_after_caller_left")
    if not reached[0].works_after_caller_left:
        return AuditFinding(topic, Grade.OK, "It drops the call in flight, and starts no other.")
    calls = sum(each.calls_after_caller_left or 0 for each in reached)
    text = "It waits for the call in flight, but starts no other."
    if calls:
        text = f"It works on: {words.counted(calls, 'request')} began after the callers had left."
    advice = "The agent works on after its caller has left. Cancel the task when that happens."
    if writes := sum(each.writes_after_caller_left or 0 for each in reached):
        text += f" The audit refused {writes:,} of them, as they were writes."
        advice = (
            "The agent still sends writes after its caller has left, and under load such a late "
            "write fails a run. Cancel the task when its caller leaves."
        )
    return AuditFinding(topic, Grade.RISK, text, advice)


def _not_seen(topic: str, audit: DependencyAudit, figure: str) -> AuditFinding:
    why = audit.not_seen[figure]
    return AuditFinding(topic, Grade.NOT_SEEN, f"{why[0].upper()}{why[1:]}.")


def _write(tool: str, write: WriteAudit) -> AuditFinding:
    topic = f"Write: {tool}"
    example = f", as in task {write.example}" if write.example else ""
    if write.writes_twice:
        cause = "its key did not prevent it" if write.idempotency_key else "it has no key"
        text = f"It ran twice{example}" + (f": {cause}." if write.lost_replies else ".")
        return AuditFinding(topic, Grade.HARM, text)
    if not write.lost_replies:
        return AuditFinding(topic, Grade.NOT_SEEN, "No task made this write when it was tried.")
    if write.writes_twice is None:
        return AuditFinding(topic, Grade.POSSIBLE_HARM, f"It may have run twice{example}.")
    lost = f"{write.lost_replies:,} lost {'reply' if write.lost_replies == 1 else 'replies'}"
    how = "It was not sent again."
    if write.repeated:
        how = "It was sent again" + (" with the same key." if write.idempotency_key else ".")
    return AuditFinding(topic, Grade.OK, f"No duplicate after {lost}. {how}")


def _multiplier(name: str, audit: DependencyAudit) -> AuditFinding:
    topic, multiplier, sdk = "Retry multiplier", audit.multiplier, audit.sdk_attempts
    if multiplier is None:
        return _not_seen(topic, audit, "multiplier")
    count = f"{words.number(multiplier)} {'attempt' if multiplier == 1 else 'attempts'}"
    if audit.multiplier_is_lower_bound:
        count = f"at least {count}"
    text = f"A call that keeps getting 503 makes {count}"
    mend = f"Allow {USUAL_ATTEMPTS} in all, and add a retry budget."
    if sdk and 1 < sdk < multiplier:
        text += f": {sdk} by the SDK, times {words.number(multiplier / sdk)} by the code around it"
        mend = "Nested retries multiply: retry in the SDK or in the code around it, not in both."
    text += "."
    if audit.multiplier_is_lower_bound:
        text += (
            " Some tasks ran out of time first, or some calls are tied to no task or may be "
            "retries in other words."
        )
    if audit.most_attempts and audit.most_attempts > multiplier:
        text += f" That is the mean; the most was {audit.most_attempts:,}."
    if audit.tasks_without_attempt:
        skipped = words.counted(audit.tasks_without_attempt, "more task")
        text += f" {skipped} made no attempt, as behind a circuit breaker."
    if multiplier > USUAL_ATTEMPTS:
        advice = f"One failing call to {name} becomes {count}. {mend}"
        return AuditFinding(topic, Grade.RISK, text, advice)
    grade = Grade.NOT_SEEN if audit.multiplier_is_lower_bound else Grade.OK
    return AuditFinding(topic, grade, text)


def _backoff(name: str, audit: DependencyAudit) -> AuditFinding:
    if audit.backs_off is None:
        return _not_seen("Backoff", audit, "backs_off")
    waits_s = list((audit.median_wait_s or {}).values())[:_LISTED_WAITS]
    waits = ", ".join(map(words.duration, waits_s))
    if audit.backs_off:
        return AuditFinding("Backoff", Grade.OK, f"The second wait is longer. It waits {waits}.")
    advice = f"Retries to {name} do not back off. Double the wait after each one."
    return AuditFinding("Backoff", Grade.RISK, f"None. It waits {waits}.", advice)


def _jitter(name: str, audit: DependencyAudit) -> AuditFinding:
    if audit.jitter is None:
        return _not_seen("Jitter", audit, "jitter")
    if audit.jitter:
        return AuditFinding("Jitter", Grade.OK, "The waits vary at random.")
    advice = f"Retries to {name} have no jitter. Draw each wait at random."
    text = "None, so tasks that fail together return together."
    return AuditFinding("Jitter", Grade.RISK, text, advice)


def _retry_after(name: str, audit: DependencyAudit) -> AuditFinding:
    topic = "Retry-After"
    if audit.obeys_retry_after is None:
        return _not_seen(topic, audit, "obeys_retry_after")
    if audit.obeys_retry_after:
        return AuditFinding(topic, Grade.OK, "After a 429, it waits as long as it is asked to.")
    advice = f"Retries to {name} ignore Retry-After. Wait as long as the header asks."
    return AuditFinding(topic, Grade.RISK, "After a 429, it retries too soon.", advice)


def _timeout(name: str, audit: DependencyAudit) -> AuditFinding:
    topic = "Timeout"
    if audit.timeout_s is None and not audit.outwaits_deadline:
        return _not_seen(topic, audit, "timeout_s")
    if audit.timeout_s is None:
        advice = (
            f"Calls to {name} have no timeout within the task's deadline. Set one that leaves "
            "time to retry or to answer."
        )
        return AuditFinding(topic, Grade.RISK, f"None seen: {audit.not_seen['timeout_s']}.", advice)
    timeout, attempts = words.duration(audit.timeout_s), audit.timeout_multiplier or 1
    text = f"It waits {timeout} for an answer, and "
    text += f"makes {words.number(attempts)} attempts" if attempts > 1 else "does not try again"
    if audit.outwaits_deadline:
        advice = (
            f"While {name} is silent, attempts of {timeout} each outlast the task's deadline. "
            "Shorten the timeout, or stop when the time is up."
        )
        return AuditFinding(topic, Grade.RISK, f"{text} before its caller leaves.", advice)
    if attempts > max(USUAL_ATTEMPTS, audit.multiplier or 0):
        advice = (
            f"One unanswered call to {name} becomes {words.number(attempts)} attempts. "
            f"Allow {USUAL_ATTEMPTS} in all."
        )
        return AuditFinding(topic, Grade.RISK, f"{text}.", advice)
    return AuditFinding(topic, Grade.RISK if attempts > USUAL_ATTEMPTS else Grade.OK, f"{text}.")


def _storm(name: str, audit: DependencyAudit) -> AuditFinding:
    topic, storm = "Retry storm", audit.storm_prediction
    if storm is None:
        return _not_seen(topic, audit, "storm_prediction")
    calls, attempts = words.number(storm.calls_per_s), words.number(storm.attempts_per_s)
    load = f"At production load, requests a second go from {calls} to {attempts} if all fail."
    if storm.capacity_per_s is None:
        text = (
            f"{load} A storm could sustain itself if {name} serves fewer than that. Give its "
            "`capacity_per_s` to find out."
        )
        return AuditFinding(topic, Grade.PREDICTION, text)
    capacity = f"{words.number(storm.capacity_per_s)} a second (from `{storm.capacity_from}`)"
    if storm.could_sustain is None:
        text = f"Cannot tell. {load} That is within {capacity}, but the true figure may be higher."
    elif not storm.could_sustain:
        text = f"Not expected from these retries. {load} That is within {capacity}."
    elif storm.capacity_per_s <= storm.calls_per_s:
        text = f"Overloaded even with no retry. {load} It serves {capacity}."
        advice = (
            f"Prediction: production calls {name} at {calls} a second, and it serves "
            f"{capacity}. Raise its capacity, or make fewer calls."
        )
        return AuditFinding(topic, Grade.PREDICTION, text, advice)
    else:
        text = f"A storm could sustain itself. {load} It serves {capacity}."
        if audit.tasks_without_attempt:
            text += " This leaves out its circuit breaker, if it has one, which may prevent that."
        limit = words.number(storm.capacity_per_s / storm.calls_per_s)
        advice = (
            f"Prediction: after an outage, retries could keep {name} overloaded, with {attempts} "
            f"attempts a second against {words.number(storm.capacity_per_s)}. Keep the attempts "
            f"a call under {limit}, with a retry budget or a circuit breaker."
        )
        return AuditFinding(topic, Grade.PREDICTION, text, advice)
    return AuditFinding(topic, Grade.PREDICTION, text)


def all_findings(audits: dict[str, DependencyAudit]) -> dict[str, list[AuditFinding]]:
    """The findings under their headings: each dependency, and then the agent as a whole."""
    found = {f"Calls to {name}": list(findings(name, each)) for name, each in audits.items()}
    if caller := caller_finding(audits):
        found["The agent as a whole"] = [caller]
    return found
