"""The quota behind a rate_limit fault: at most so many requests or tokens in any one period."""

from collections import deque
from dataclasses import dataclass

from loadgen.profile.stages import Fault

_BYTES_PER_TOKEN = 4


@dataclass
class Charge:
    at_s: float
    amount: int
    counted: bool = True  # False once it is a period old


class Quota:
    def __init__(self, fault: Fault, workers: int) -> None:
        share = (fault.requests or fault.tokens or 1) / workers
        self._counts_tokens = fault.tokens is not None
        # A share of 2.5 a second becomes 2 in 0.8 s, so that the workers' rates still add up.
        self._limit = max(1, int(share))
        self._period_s = (fault.per or 1.0) * self._limit / share
        self._charges: deque[Charge] = deque()
        self._used = 0

    def take(self, request_bytes: int, now_s: float) -> Charge | float:
        """Admit a request, or say in how many seconds there will be room for it."""
        while self._charges and self._charges[0].at_s + self._period_s <= now_s:
            expired = self._charges.popleft()
            expired.counted = False
            self._used -= expired.amount
        amount = max(1, request_bytes // _BYTES_PER_TOKEN) if self._counts_tokens else 1
        # A request larger than the whole quota goes when nothing else is counted.
        excess = self._used + min(amount, self._limit) - self._limit
        if excess <= 0:
            return self._charge(amount, now_s)
        for charge in self._charges:
            excess -= charge.amount
            if excess <= 0:
                break
        return charge.at_s + self._period_s - now_s

    def settle(self, charge: Charge, tokens: int, now_s: float) -> None:
        """Replace the estimate made from a request's size by what its reply says was used."""
        if not self._counts_tokens:
            return
        if tokens > charge.amount:
            self._charge(tokens - charge.amount, now_s)
        elif charge.counted:
            self._used -= charge.amount - tokens
            charge.amount = tokens

    def _charge(self, amount: int, now_s: float) -> Charge:
        self._charges.append(Charge(now_s, amount))
        self._used += amount
        return self._charges[-1]
