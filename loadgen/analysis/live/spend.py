"""The spend of a run that is still going, and what its tasks in flight will add to it."""

from collections import OrderedDict, deque
from collections.abc import Sequence

import numpy as np

from loadgen.analysis.data.columns import Array, Columns, Labels
from loadgen.analysis.data.token_estimates import call_estimates, task_estimates
from loadgen.analysis.metrics.cost import cache_write_gaps, call_fee, prices_tokens, token_spend
from loadgen.analysis.replay.spend import FROM_A_RECORDING
from loadgen.profile.models.objectives import Cost, Price
from loadgen.profile.models.targets.base import AGENT
from loadgen.records import CallRecord, Outcome, TaskRecord, Uncounted

_EXAMPLES = 100  # of each dependency's latest replies, to estimate from
_MOST_HELD = 5_000  # records that wait for a first example to be estimated from
_REMEMBERED_TASKS = 10_000
_TYPICAL_AFTER = 10  # ended tasks; until then `expected_per_task` counts too
_ESTIMATED = (Uncounted.OMITTED, Uncounted.ABANDONED)
_ANSWERED = (Outcome.SUCCEEDED, Outcome.WRONG)


class LiveSpend:
    """Prices records as they arrive, by the same rules as the report, in bounded memory."""

    def __init__(self, cost: Cost) -> None:
        self.total = 0.0
        self.estimated = 0.0  # the part of the total that is an estimate
        self.answered_tasks = 0
        self._cost = cost
        self._ended_tasks = self._priced_calls = 0
        self._of_calls = self._untied = 0.0
        self._of_open_task: dict[str, float] = {}
        self._lately_ended: OrderedDict[str, None] = OrderedDict()
        self._seen_tools: set[str | None] = set()
        self._called: set[str] = set()
        self._models: set[str] = set()
        self._cache_writers: set[str] = set()
        self._with_tokens: set[str] = set()  # counted or estimated
        self._examples: dict[str, deque[CallRecord]] = {}
        self._guessed: dict[str, list[tuple[CallRecord, float]]] = {}  # by their size alone
        self._task_examples: deque[TaskRecord] = deque(maxlen=_EXAMPLES)
        self._uncounted_tasks: deque[TaskRecord] = deque(maxlen=_MOST_HELD)

    def add(self, tasks: Sequence[TaskRecord], calls: Sequence[CallRecord]) -> None:
        self._add_calls(calls)
        for task in tasks:
            self._of_open_task.pop(task.id, None)
            self._lately_ended[task.id] = None
            self._ended_tasks += task.outcome is not Outcome.DROPPED
            self.answered_tasks += task.outcome in _ANSWERED
        while len(self._lately_ended) > _REMEMBERED_TASKS:
            self._lately_ended.popitem(last=False)
        if price := self._cost.prices.get(AGENT):
            self._add_agent(tasks, price)

    def still_due(self, in_flight: float, to_start: float = 0.0) -> float:
        """What the tasks in flight, and `to_start` more, are likely to add before they end."""
        of_open = sum(self._of_open_task.values())
        ended, expected = self._ended_tasks, self._cost.expected_per_task or 0.0
        # A task in flight has made about half of its calls.
        untied = self._untied / max(ended + in_flight / 2, 1)
        each = (self.total - self._untied - of_open) / max(ended, 1)
        if ended < max(_TYPICAL_AFTER, in_flight):
            # The first tasks to end are the quick ones, and cheaper than those still at work.
            each = max(each, max(self._of_open_task.values(), default=0.0))
        if ended < _TYPICAL_AFTER:
            each = max(each, expected - untied)
        due = max(each * in_flight - of_open, 0.0) + untied * in_flight / 2
        return due + (each + untied) * to_start

    @property
    def task_cost_is_known(self) -> bool:
        """Whether enough tasks have ended for `still_due` to be more than a lower bound."""
        return self._ended_tasks >= _TYPICAL_AFTER

    @property
    def per_call(self) -> float:
        return self._of_calls / max(self._priced_calls, 1)

    @property
    def is_blind(self) -> bool:
        """Whether tokens have a price, and none of them could be counted or estimated."""
        priced = {name for name, price in self._cost.prices.items() if prices_tokens(price)}
        return bool(priced) and not priced & self._with_tokens

    def gaps(self) -> list[str]:
        """The spend that can be neither counted nor estimated so far, as reasons."""
        prices, found = self._cost.prices, cache_write_gaps(self._cache_writers, self._cost)
        if not prices_tokens(prices.get(AGENT)):
            found += [f'"{name}" has no price' for name in sorted(self._models - prices.keys())]
        if not self.answered_tasks:
            return found
        for name, price in prices.items():
            if name != AGENT and name not in self._called:
                if prices_tokens(price) or (price.call and not self.total):
                    found.append(f'no call to "{name}" has been seen')
            elif prices_tokens(price) and name not in self._with_tokens:
                found.append(f'"{name}" reports no token counts')
        return found

    def _add_calls(self, calls: Sequence[CallRecord]) -> None:
        self._seen_tools.update(call.tool for call in calls if not call.revealed)
        uncounted: dict[str, list[CallRecord]] = {}
        for call in calls:
            name = call.dependency
            self._called.add(name)
            if call.replay in FROM_A_RECORDING:
                self._with_tokens.add(name)
                continue
            if call.model:
                self._models.add(name)
            price = self._cost.prices.get(name)
            twice = call.revealed and call.tool in self._seen_tools
            if price is None or twice or call.uncounted is Uncounted.UNSENT:
                continue
            if call.cache_write_tokens:
                self._cache_writers.add(name)
            spend = _reported_spend(price, call) + call_fee(name, price)
            self._charge(call, spend)
            if call.uncounted in _ESTIMATED and prices_tokens(price):
                uncounted.setdefault(name, []).append(call)
                self._priced_calls += 1
            elif spend:
                self._priced_calls += 1
            if call.input_tokens is not None and call.output_tokens is not None:
                self._with_tokens.add(name)
                self._examples.setdefault(name, deque(maxlen=_EXAMPLES)).append(call)
        for name in self._guessed.keys() & self._examples.keys():
            for call, guess in self._guessed.pop(name):
                self._charge(call, -guess)
                self.estimated -= guess
                uncounted.setdefault(name, []).append(call)
        for name, own in uncounted.items():
            self._estimate(name, own)

    def _estimate(self, name: str, calls: list[CallRecord]) -> None:
        examples = self._examples.get(name, ())
        columns = Columns(CallRecord, {"dependency": Labels()})
        columns.add([*calls, *examples])
        estimates = call_estimates(columns.finish())
        kinds = ("input", "output", "cached", "cache_write")
        tokens = (estimates[f"likely_{kind}"] for kind in kinds)
        spends = token_spend(self._cost.prices[name], *tokens).tolist()
        self.estimated += sum(spends)
        self._with_tokens.add(name)
        for call, spend in zip(calls, spends, strict=False):
            self._charge(call, spend)
            if not examples and len(self._guessed.setdefault(name, [])) < _MOST_HELD:
                self._guessed[name].append((call, spend))

    def _charge(self, call: CallRecord, spend: float) -> None:
        self.total += spend
        self._of_calls += spend
        if call.task is None:
            self._untied += spend
        elif call.task not in self._lately_ended:
            self._of_open_task[call.task] = self._of_open_task.get(call.task, 0.0) + spend

    def _add_agent(self, tasks: Sequence[TaskRecord], price: Price) -> None:
        for task in tasks:
            self.total += _reported_spend(price, task)
            self.total += len(task.turns) * price.call
            if task.cache_write_tokens:
                self._cache_writers.add(AGENT)
            if task.uncounted_requests:
                if prices_tokens(price):
                    self._uncounted_tasks.append(task)
            elif task.input_tokens is not None or task.output_tokens is not None:
                self._task_examples.append(task)
            if task.input_tokens or task.output_tokens:
                self._with_tokens.add(AGENT)
        if self._uncounted_tasks and AGENT in self._with_tokens:
            estimates = task_estimates(_usage_of([*self._uncounted_tasks, *self._task_examples]))
            spends = token_spend(price, estimates["likely_input"], estimates["likely_output"])
            self.total += float(spends.sum())
            self.estimated += float(spends.sum())
            self._uncounted_tasks.clear()


def _reported_spend(price: Price, record: CallRecord | TaskRecord) -> float:
    return token_spend(
        price,
        record.input_tokens or 0,
        record.output_tokens or 0,
        record.cached_tokens or 0,
        record.cache_write_tokens or 0,
    )


def _usage_of(tasks: Sequence[TaskRecord]) -> dict[str, Array]:
    return {
        "turns": np.array([len(task.turns) for task in tasks]),
        "input_tokens": np.array([task.input_tokens for task in tasks], float),
        "output_tokens": np.array([task.output_tokens for task in tasks], float),
        "uncounted_requests": np.array([task.uncounted_requests or 0 for task in tasks], float),
    }
