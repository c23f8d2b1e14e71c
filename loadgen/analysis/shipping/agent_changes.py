"""The changes to the agent that would do more than a guard, from what its calls showed."""

from collections.abc import Iterator

import pandas as pd

from loadgen.analysis import words
from loadgen.analysis.audit.findings import USUAL_ATTEMPTS
from loadgen.analysis.calls.retry_timing import RetryTiming
from loadgen.analysis.data.columns import NO_DIGEST
from loadgen.failures import FailureKind
from loadgen.profile.models.guards import Guards


def idempotency_keys(calls: pd.DataFrame, header: str) -> Iterator[str]:
    """For each tool whose write was sent again after a failure, without one and the same key."""
    repeated = calls.loc[calls["attempt"] > 1, "logical"]
    writes = calls[calls["writes"] & calls["logical"].isin(repeated)]
    for tool, own in writes.groupby("tool", observed=True):
        keys = own.groupby("logical")["idempotency"]
        keyless = own["idempotency"] == NO_DIGEST
        if keyless.any():
            seen = "with no idempotency key"
        elif (keys.nunique() > 1).any():
            seen = "with a new idempotency key"
        else:
            yield (
                f'"{tool}" was retried with the same {header}. The service must store its reply '
                "under that key, and answer a repeat with it."
            )
            continue
        yield (
            f'"{tool}" was retried {seen}. Make one key for each write, before its first attempt, '
            f"and send it as {header} with every attempt. The service must answer a repeat with "
            "the stored reply."
        )


def fewer_retries(name: str, calls: pd.DataFrame) -> Iterator[str]:
    """Where calls were retried: the attempts that one took, and the setting that lowers them."""
    if not (calls["attempt"] > 1).any():
        return
    most = int(calls["attempt"].max())
    mean = len(calls) / calls["logical"].nunique()
    seen = f'Calls to "{name}" took up to {most:,} attempts, and {mean:.1f} on average.'
    by_sdk = int(calls["sdk_retry"].max()) + 1 if calls["sdk_retry"].notna().any() else None
    budget = "Stop retrying while retries are over a tenth of all calls."
    if by_sdk and 1 < by_sdk < most:
        yield (
            f"{seen} The SDK makes {by_sdk} (`max_retries={by_sdk - 1}`), and the code around it "
            "starts again. Retry in one layer: set `max_retries=0`, or take out the outer retry."
        )
    elif by_sdk and by_sdk > 2:
        yield (
            f"{seen} The SDK retries {words.times(by_sdk - 1)}. With `max_retries=1`, an outage "
            f"multiplies the load by 2 and not by {by_sdk}."
        )
    elif most > USUAL_ATTEMPTS:
        yield f"{seen} Allow {USUAL_ATTEMPTS} in all, in one layer of the code. {budget}"
    else:
        yield f"{seen} {budget}"


def longer_timeout(name: str, calls: pd.DataFrame) -> Iterator[str]:
    """Where most retries followed an attempt that the agent itself gave up on."""
    retried = calls[calls["attempt"] < calls.groupby("logical")["attempt"].transform("max")]
    left = retried[(retried["failure"] == FailureKind.TIMEOUT) & retried["fault"].isna()]
    if 2 * len(left) > len(retried):
        waited = words.duration(float((left["ended_s"] - left["started_s"]).median()))
        yield (
            f'The agent gave up on "{name}" after about {waited} and sent the call again, '
            f"{words.times(len(left))}. That adds work when the service is slowest. Lengthen the "
            "timeout, or do not retry after one."
        )


def backoff(timing: RetryTiming | None) -> Iterator[str]:
    if timing is None:
        return
    changes = []
    if timing.retry_after_ignored:
        changes.append("wait as long as Retry-After asks")
    if timing.backs_off is False:
        changes.append("double the wait each time")
    if timing.jitter is False:
        changes.append("draw each wait at random")
    if changes:
        yield f"Between attempts, {words.joined(changes)}."


def semaphore(name: str, guards: Guards) -> Iterator[str]:
    if guards.concurrency is None:
        return
    text = (
        f'Put a semaphore of {guards.concurrency:,} around calls to "{name}", divided among the '
        "agent's processes."
    )
    if guards.queue == 0:
        text += " Fail a call at once if it is full."
    else:
        text += " A call then waits before its timeout starts."
    if guards.queue:
        text += f" Fail a call at once if the queue is at {guards.queue:,}."
    yield text


def cancellation(name: str, guards: Guards) -> Iterator[str]:
    if guards.cancel:
        yield f'If "{name}" is your own service, have it drop a request whose caller has gone.'
