"""A profile's retry policy as tenacity's arguments."""

from random import Random
from typing import Any

from tenacity import RetryCallState, retry_if_exception_type

from loadgen.profile.models.guards import RETRY_RESERVE
from loadgen.profile.models.targets.base import Retry


class Retryable(Exception):
    """An attempt failed in a way that another might mend. Nothing else is ever retried."""

    def __init__(self, message: str = "", retry_after_s: float | None = None) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class RetryBudget:
    """Each first attempt earns `ratio` of a retry, so retries cannot multiply an outage."""

    def __init__(self, ratio: float) -> None:
        self._ratio = ratio
        self._balance = RETRY_RESERVE if ratio else 0.0

    def deposit(self) -> None:
        self._balance = min(self._balance + self._ratio, max(RETRY_RESERVE, self._ratio))

    def withdraw(self) -> bool:
        allowed = self._balance >= 1 - 1e-9
        self._balance -= allowed
        return allowed


def policy(retry: Retry, budget: RetryBudget | None, random: Random) -> dict[str, Any]:
    """Keyword arguments for `Retrying` or `AsyncRetrying`. The caller deposits in the budget."""

    def stop(state: RetryCallState) -> bool:
        return state.attempt_number >= retry.attempts or bool(budget and not budget.withdraw())

    def wait(state: RetryCallState) -> float:
        backoff_s: float = min(
            retry.backoff * 2 ** min(state.attempt_number - 1, 60), retry.max_backoff
        )
        if retry.jitter:
            backoff_s = random.uniform(0, backoff_s)
        error = state.outcome.exception() if state.outcome else None
        asked_s = error.retry_after_s if isinstance(error, Retryable) else None
        return max(backoff_s, asked_s or 0) if retry.retry_after else backoff_s

    return {
        "stop": stop,
        "wait": wait,
        "retry": retry_if_exception_type(Retryable),
        "reraise": True,
    }
