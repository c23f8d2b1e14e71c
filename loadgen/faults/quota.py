"""The quota behind a rate_limit fault: at most so many requests or tokens in any one period.

A request's tokens are not known until its reply ends. So an estimate is reserved when the request
is admitted, and corrected afterwards. The reservation of a reply that never ends stands.
"""

from collections import OrderedDict, deque
from itertools import count
from statistics import fmean
from typing import NamedTuple

from loadgen.profile.models.stages import Fault
from loadgen.workload.tokens import TOKEN_CHARS

_RECENT_REPLIES = 20
_MOST_ALLOWANCES = 100


class Charge(NamedTuple):
    number: int
    at_s: float
    amount: int
    prompt_tokens: int = 0  # these two are what the amount was estimated from
    reply_tokens: int = 0


class Quota:
    """One worker's share of a rate limit, over a sliding window."""

    def __init__(self, fault: Fault, workers: int) -> None:
        self._whole = fault.requests or fault.tokens or 1
        self._workers = workers
        share = self._whole / workers
        self.counts_tokens = fault.tokens is not None
        self.problem: str | None = None  # why it cannot be kept
        # A share of 2.5 a second becomes 2 in 0.8 s, so that the workers' rates still add up.
        self._limit = max(1, int(share))
        self._period_s = (fault.per or 1.0) * self._limit / share
        self._charges: OrderedDict[int, Charge] = OrderedDict()  # of the last period, by number
        self._numbers = count()
        self._used = 0
        # What recent calls took beyond their prompt's size. Calls that allow replies of one length
        # tend to be of one kind, so they are kept by that allowance.
        self._beyond_prompt: dict[int, deque[int]] = {}

    def take(self, request_bytes: int, now_s: float, reply_tokens: int = 0) -> Charge | float:
        """Admit a request, or say in how many seconds there will be room for it.

        `reply_tokens` is reserved for the reply, until replies to such requests have been seen.
        """
        while self._charges:
            oldest = next(iter(self._charges.values()))
            if self._expiry_s(oldest) > now_s:
                break
            self._used -= self._charges.pop(oldest.number).amount
        prompt_tokens = request_bytes // TOKEN_CHARS
        amount = self._estimate(prompt_tokens, reply_tokens) if self.counts_tokens else 1
        # A request larger than the whole quota goes when nothing else is counted.
        excess = self._used + min(amount, self._limit) - self._limit
        if excess <= 0:
            return self._add(
                Charge(next(self._numbers), now_s, amount, prompt_tokens, reply_tokens)
            )
        room_at_s = now_s
        for charge in self._charges.values():
            excess -= charge.amount
            room_at_s = max(room_at_s, self._expiry_s(charge))
            if excess <= 0:
                break
        return room_at_s - now_s

    def correct(self, charge: Charge, tokens: int, now_s: float) -> None:
        """Replace a reservation by what was used."""
        if tokens > charge.amount:
            self._add(Charge(next(self._numbers), now_s, tokens - charge.amount))
        elif held := self._charges.get(charge.number):
            self._used -= held.amount - tokens
            self._charges[charge.number] = held._replace(amount=tokens)
        if tokens:
            self._learn(charge, tokens)

    def _estimate(self, prompt_tokens: int, reply_tokens: int) -> int:
        recent = self._beyond_prompt.get(reply_tokens)
        beyond = round(fmean(recent)) if recent else min(reply_tokens, self._limit)
        return max(1, prompt_tokens + beyond)

    def _learn(self, charge: Charge, tokens: int) -> None:
        known = self._beyond_prompt
        recent = known.pop(charge.reply_tokens, None) or deque(maxlen=_RECENT_REPLIES)
        recent.append(tokens - charge.prompt_tokens)
        known[charge.reply_tokens] = recent
        if len(known) > _MOST_ALLOWANCES:
            del known[next(iter(known))]
        usual = self._estimate(charge.prompt_tokens, charge.reply_tokens)
        if self._workers > 1 and usual > self._limit:
            self.problem = (
                f"A quota of {self._whole:,} tokens cannot be kept: a call takes about {usual:,}, "
                f"and each of {self._workers} workers has {self._limit:,}. Use fewer workers."
            )

    def _expiry_s(self, charge: Charge) -> float:
        """When a charge stops counting. One that is larger than the quota counts for longer."""
        return charge.at_s + self._period_s * max(1.0, charge.amount / self._limit)

    def _add(self, charge: Charge) -> Charge:
        self._charges[charge.number] = charge
        self._used += charge.amount
        return charge
