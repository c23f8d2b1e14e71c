"""What a sign-off is likely to take in time and money, worked out without sending anything."""

import math
from typing import NamedTuple

from loadgen.analysis import words
from loadgen.profile.models.stages import Stage
from loadgen.runs.signoff.plan import MAX_SEARCH_STEPS, Plan
from loadgen.workload.arrivals import length_s

# Stand-ins for what only a run can measure. They are printed with the forecast.
_TURN_S = 3.0
_INPUT_TOKENS, _OUTPUT_TOKENS = 1000, 200
_CLOSING_STEPS = 3  # after the doubling, to bring the bracket within a few percent


class ForecastRow(NamedTuple):
    stage: str
    load: str
    lasts_s: float
    tasks: float
    spend: float | None


def forecast(plan: Plan) -> tuple[list[ForecastRow], list[str]]:
    """Return a row for each stage, and sentences that sum them up."""
    rows = [_row(plan, stage) for part in plan.foreseen() for stage in part.stages]
    closing = _row(plan, plan.search(math.sqrt(plan.signoff.load * plan.top)).stages[0])
    rows += [closing._replace(stage="search, closing in", load="as found")] * _CLOSING_STEPS
    return rows, _totals(plan, rows)


def _row(plan: Plan, stage: Stage) -> ForecastRow:
    turns = max(stage.depth or 0, plan.mean_depth)
    if stage.rate:
        lasts_s = length_s(stage, plan.profile.seed) or (stage.tasks or 0) / stage.load[1]
        tasks = stage.tasks or stage.load[1] * lasts_s
        load = f"{words.number(tasks / lasts_s)}/s"
    else:
        each_s = turns * _TURN_S / stage.load[1]
        tasks = min(stage.tasks or math.inf, (stage.duration or math.inf) / each_s)
        lasts_s, load = tasks * each_s, words.counted(round(stage.load[1]), "user")
    per_turn = _spend_per_turn(plan)
    return ForecastRow(
        stage.name, load, lasts_s, tasks, None if per_turn is None else per_turn * turns * tasks
    )


def _steps_per_turn(plan: Plan) -> int:
    """Return the likely model calls in a turn: two if it uses a tool."""
    return 2 if any(plan.profile.all_dependencies.values()) else 1


def _spend_per_turn(plan: Plan) -> float | None:
    cost = plan.profile.cost
    if cost is None or not (cost.prices or cost.expected_per_task):
        return None
    if cost.expected_per_task:
        return cost.expected_per_task / plan.mean_depth
    return sum(
        price.call
        + _steps_per_turn(plan)
        * (price.input * _INPUT_TOKENS + price.output * _OUTPUT_TOKENS)
        / 1e6
        for price in cost.prices.values()
    )


def _totals(plan: Plan, rows: list[ForecastRow]) -> list[str]:
    cost = plan.profile.cost
    sentences = [
        f"About {words.duration(sum(row.lasts_s for row in rows))} of load and "
        f"{sum(row.tasks for row in rows):,.0f} tasks, plus the waits for the target to recover. "
        f"Stages with users assume {_TURN_S:g} s a turn.",
        f"The search stops doubling once something gives way, within {MAX_SEARCH_STEPS} steps.",
    ]
    if cost is None or rows[0].spend is None:
        sentences.append("The spend is unknown: the profile has no `cost: {prices: ...}`.")
    else:
        spend = sum(row.spend or 0 for row in rows)
        basis = "from cost.expected_per_task"
        if not cost.expected_per_task:
            basis = (
                f"a guess from {words.counted(_steps_per_turn(plan), 'model call')} a turn, each "
                f"of {_INPUT_TOKENS:,} tokens in and {_OUTPUT_TOKENS} out; for a better one, set "
                "cost.expected_per_task from a small run"
            )
        sentences.append(f"The likely spend is {words.number(spend)} {cost.currency}, {basis}.")
        if cost.cap and cost.cap < spend:
            sentences.append(
                f"The cap of {cost.cap:g} {cost.currency} would stop it before the end."
            )
    production = _row(plan, plan.production().stages[-1])
    if production.tasks < plan.fewest_tasks:
        needed_s = production.lasts_s * plan.fewest_tasks / production.tasks
        sentences.append(
            f"The production stage has about {production.tasks:,.0f} tasks, and even a flawless "
            f"agent needs {plan.fewest_tasks:,} to pass. Set `stage` to {words.duration(needed_s)} "
            "or more."
        )
    if not plan.dependencies:
        sentences.append("Failure modes will not be tested: no dependencies are declared.")
    return sentences
