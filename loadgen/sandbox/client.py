"""How the reference agent calls a dependency: one code path, with its retry policy as data."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import count
from random import Random
from typing import Literal
from uuid import uuid4

import aiohttp
import anyio
import msgspec
from tenacity import AsyncRetrying

from loadgen.profile.models.targets.base import Retry
from loadgen.sandbox.requests import Sending
from loadgen.targets.core.retry import Retryable, RetryBudget, policy
from loadgen.wire.core.headers import retry_after_s
from loadgen.wire.core.reply import Reader, Reply

PolicyName = Literal["blind", "budgeted"]


@dataclass(frozen=True)
class RetryPolicy:
    retry: Retry
    idempotent: bool  # a write carries one Idempotency-Key through all its attempts
    cancels: bool  # it stops work on a turn whose caller has hung up


POLICIES: dict[PolicyName, RetryPolicy] = {
    "blind": RetryPolicy(
        Retry(attempts=8, backoff=0, retry_after=False, statuses=list(range(300, 600))),
        idempotent=False,
        cancels=False,
    ),
    "budgeted": RetryPolicy(
        Retry.model_validate({"attempts": 3, "backoff": "200ms", "budget": 0.2}),
        idempotent=True,
        cancels=True,
    ),
}


class NotRetryable(Exception):
    """A failure that the policy does not retry."""


def open_session() -> aiohttp.ClientSession:
    """Return a session with no connection cap, timeout or resend to hide what a policy does."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
        middlewares=[_never_resend],
    )


async def _never_resend(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    # aiohttp silently repeats a GET whose connection broke, unless it never sees the error.
    try:
        return await send(request)
    except aiohttp.ClientError as error:
        raise Retryable(str(error)) from error


@dataclass
class CallCounts:
    calls: int = 0  # things that the agent wanted done
    attempts: int = 0  # requests that it sent for them


@dataclass
class DependencyClient:
    """Calls one dependency. All conversations share its retry budget."""

    session: aiohttp.ClientSession
    url: str
    reader: Callable[[], Reader]
    policy: RetryPolicy
    timeout_s: float
    random: Random
    counts: CallCounts = field(default_factory=CallCounts)

    def __post_init__(self) -> None:
        ratio = self.policy.retry.budget
        self._budget = None if ratio is None else RetryBudget(ratio)

    async def call(
        self,
        path: str,
        trace: Mapping[str, str],
        body: Callable[[Sending], object] | None = None,
        *,
        writes: bool = False,
    ) -> Reply:
        """POST what `body` gives for each attempt, or GET without one.

        Raises Retryable or NotRetryable when it gives up.
        """
        headers, numbers = dict(trace), count(1)
        if body:
            headers["Content-Type"] = "application/json"
        if writes and self.policy.idempotent:
            # Not seeded: a restarted agent must not reuse keys that the shop has seen.
            headers["Idempotency-Key"] = uuid4().hex
        if self._budget:
            self._budget.deposit()

        async def send() -> Reply:
            attempt = Sending(next(numbers), str(uuid4()))
            data = msgspec.json.encode(body(attempt)) if body else None
            self.counts.attempts += 1
            named = headers | {"X-Request-Id": attempt.request_id}
            return await self._attempt(self.url + path, named, data)

        self.counts.calls += 1
        return await AsyncRetrying(**policy(self.policy.retry, self._budget, self.random))(send)

    async def _attempt(self, url: str, headers: dict[str, str], data: bytes | None) -> Reply:
        reader = self.reader()
        try:
            with anyio.fail_after(self.timeout_s):
                async with self.session.request(
                    "POST" if data else "GET",
                    url,
                    headers=headers,
                    data=data,
                    allow_redirects=False,
                ) as response:
                    reader.start(response.status, response.content_type)
                    async for piece in response.content.iter_any():
                        reader.feed(piece, time.monotonic())
        except TimeoutError:
            raise Retryable(f"no reply within {self.timeout_s:g}s") from None
        except aiohttp.ClientError as error:
            raise Retryable(str(error)) from error
        reply = reader.finish()
        if reply.error is None:
            return reply
        if response.status < 300 or response.status in self.policy.retry.statuses:
            raise Retryable(reply.error, retry_after_s(response.headers, time.time()))
        raise NotRetryable(reply.error)
