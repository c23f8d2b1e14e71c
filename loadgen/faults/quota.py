"""The quota behind a rate_limit fault: at most so many requests or tokens in any one period."""

from collections import OrderedDict
from itertools import count
from typing import NamedTuple

from loadgen.profile.models.stages import Fault
from loadgen.workload.tokens import TOKEN_CHARS


class Charge(NamedTuple):
    number: int
    at_s: float
    amount: int


class Quota:
    """One worker's share of a rate limit, over a sliding window."""

    def __init__(self, fault: Fault, workers: int) -> None:
        share = (fault.requests or fault.tokens or 1) / workers
        self.counts_tokens = fault.tokens is not None
        # A share of 2.5 a second becomes 2 in 0.8 s, so that the workers' rates still add up.
        self._limit = max(1, int(share))
        self._period_s = (fault.per or 1.0) * self._limit / share
        self._charges: OrderedDict[int, Charge] = OrderedDict()  # of the last period, by number
        self._numbers = count()
        self._used = 0

    def take(self, request_bytes: int, now_s: float) -> Charge | float:
        """Admit a request, or say in how many seconds there will be room for it."""
        while self._charges:
            oldest = next(iter(self._charges.values()))
            if oldest.at_s + self._period_s > now_s:
                break
            self._used -= self._charges.pop(oldest.number).amount
        amount = max(1, request_bytes // TOKEN_CHARS) if self.counts_tokens else 1
        # A request larger than the whole quota goes when nothing else is counted.
        excess = self._used + min(amount, self._limit) - self._limit
        if excess <= 0:
            return self._charge(amount, now_s)
        for charge in self._charges.values():
            excess -= charge.amount
            if excess <= 0:
                break
        return charge.at_s + self._period_s - now_s

    def correct(self, charge: Charge, tokens: int, now_s: float) -> None:
        """Replace the estimate made from a request's size by what its reply says was used."""
        if tokens > charge.amount:
            self._charge(tokens - charge.amount, now_s)
        elif charge.number in self._charges:
            self._used -= charge.amount - tokens
            self._charges[charge.number] = charge._replace(amount=tokens)

    def _charge(self, amount: int, now_s: float) -> Charge:
        charge = Charge(next(self._numbers), now_s, amount)
        self._charges[charge.number] = charge
        self._used += amount
        return charge
