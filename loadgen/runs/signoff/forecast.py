"""What a sign-off is likely to take in time and money, worked out without sending anything."""

import math
from collections.abc import Iterator
from copy import copy
from typing import Literal, NamedTuple

from loadgen.analysis import words
from loadgen.faults.kinds import CONTENT_FAULTS
from loadgen.profile.models.objectives import Slo
from loadgen.profile.models.stages import Stage
from loadgen.records import Purpose
from loadgen.runs.signoff.measured import MeasuredTask
from loadgen.runs.signoff.needs import Need
from loadgen.runs.signoff.parts import Part
from loadgen.runs.signoff.plan import BRIEF_PROBE_TASKS, MOST_TASKS, PROBE_TASKS, Plan
from loadgen.runs.signoff.search import CapacitySearch
from loadgen.workload.arrivals import length_s
from loadgen.workload.depth import turns_at

# Stand-ins for what only a run can measure. They are printed with the forecast.
_TURN_S = 3.0
_INPUT_TOKENS, _OUTPUT_TOKENS = 1000, 200
_CLOSING_IN = 3  # steps, once one has failed
_RECOVERY_TASKS = 3  # within the limit; with fewer, chance may leave it with none
_STAGE_OF = {"production": "production", "fault": "each fault", "depth": "each depth"}


class ForecastRow(NamedTuple):
    """One stage, or several alike. A figure that rests on an unknown length of task is None."""

    stage: str
    load: str
    lasts_s: float | None
    tasks: float | None
    spend: float | None
    bound: Literal["at least", "at most"] | None = None  # of the tasks and the spend


class NeedRow(NamedTuple):
    objective: str
    stage: str
    needs: int | None  # None where no number of tasks would do
    planned: ForecastRow | None  # the smallest stage that it is judged on


class Forecast(NamedTuple):
    rows: list[ForecastRow]  # all but the search
    search: list[ForecastRow]
    needs: list[NeedRow]
    unsettled: list[str]  # why the sign-off cannot pass, however good the agent is
    totals: list[str]
    least_times: bool  # the stages last longer than shown if tasks are slow


def forecast(plan: Plan, measured: MeasuredTask | None = None) -> Forecast:
    """Work out the stages, and the objectives that they cannot settle."""
    plan, attempts = copy(plan), None
    if measured:
        plan.task_s, plan.mean_task_s = measured.long_s, measured.mean_s
        plan.loaded_task_s = measured.loaded_s
        if plan.sized_in_tasks and plan.signoff.rate:
            plan.build_up_s = measured.build_up_s
        tasks = plan.rate * plan.production_s
        # A short run may have missed a rare call, and a run without the gateway saw none.
        if all((name, None) in measured.attempts for name in plan.dependencies):
            attempts = {key: each * tasks for key, each in measured.attempts.items()}
    elif plan.signoff.rate:
        plan.mean_task_s = plan.mean_depth * _TURN_S
        # A guess is no reason to show another length than the profile's `stage`.
        plan.task_s = plan.mean_task_s if plan.sized_in_tasks else 0.0
    spend = _spend_per_turn(plan, measured)
    parts, fallbacks = _with_fallbacks(plan.foreseen(attempts), measured)
    if plan.sized_in_tasks:
        parts.append(plan.closing())
    staged: list[tuple[Purpose, ForecastRow]] = []
    guessed = False  # how many tasks some users get done under a fault
    for part in parts:
        for stage in part.stages:
            row = _row(plan, stage, spend, _fewest_tasks(plan, part, stage))
            if stage.users and stage.faults and stage.duration:
                rate = measured.rate_in(stage) if measured else None
                guessed |= rate is None
                row = _with_tasks(row, rate * stage.duration) if rate else row
            staged.append((part.purpose, row))
    rows = [row for _, row in staged] + [_probes(plan, _probe_count(parts), spend)]
    search = _search(plan, spend)
    repeats = [_row(plan, stage, spend) for part in fallbacks for stage in part.stages]
    more = list(_more_under_faults(repeats, guessed))
    needs = [(need, _judged_on(need, staged)) for need in plan.needs]
    unsettled = [*_short_of_tasks(plan, needs)]
    if plan.profile.slo:
        unsettled += _never_tested(plan, plan.profile.slo, parts)
    return Forecast(
        rows,
        search,
        [
            NeedRow(need.objective, _STAGE_OF[need.part], None if need.obstacle else need.tasks, on)
            for need, on in needs
        ],
        list(dict.fromkeys(unsettled)),
        list(_totals(plan, rows, search, more, measured)),
        least_times=_is_untimed(plan),
    )


def _with_fallbacks(
    parts: list[Part], measured: MeasuredTask | None
) -> tuple[list[Part], list[Part]]:
    """Return the parts with the fallbacks that an earlier sign-off ran, and the other fallbacks."""
    ran = {stage.name for stage in measured.faulted} if measured else set()
    likely, others = [], []
    for part in parts:
        likely.append(part)
        if part.fallback is None:
            continue
        if part.fallback.stages[0].name in ran:
            likely.append(part.fallback)
        else:
            others.append(part.fallback)
    return likely, others


def _is_untimed(plan: Plan) -> bool:
    """Whether the load is a number of users, and nothing shows how many tasks they get done."""
    return not plan.mean_task_s and not plan.signoff.rate


def _fewest_tasks(plan: Plan, part: Part, stage: Stage) -> int:
    """The tasks that this stage is sure to be long enough for, however slow they are."""
    match part.purpose:
        case "production" | "fault" | "depth" as purpose if stage.role != "warmup":
            return plan.fewest_tasks(purpose)
    return 0


def _probe_count(parts: list[Part]) -> int:
    """How many checks for recovery are made. One follows each part that tests the agent."""
    return sum(part.purpose not in ("unloaded", "settle") for part in parts)


def _row(plan: Plan, stage: Stage, per_turn: float | None, fewest: int = 0) -> ForecastRow:
    turns, profile = plan.mean_depth, plan.profile
    if stage.depth and profile.tasks:
        turns = sum(task.weight * turns_at(task, stage.depth) for task in profile.tasks)
        turns /= sum(task.weight for task in profile.tasks)
    elif stage.depth:
        turns = stage.depth
    if stage.rate:
        lasts_s = length_s(stage, profile.seed) or (stage.tasks or 0) / stage.load[1]
        tasks = stage.tasks or stage.load[1] * lasts_s
        load = f"{words.number(tasks / lasts_s)}/s"
    elif _is_untimed(plan):
        return _untimed_row(stage, None if per_turn is None else per_turn * turns, fewest)
    else:
        users, task_s = stage.load[1], plan.mean_task_s
        if users >= plan.signoff.load:
            task_s = max(task_s, plan.loaded_task_s)
        task_s *= turns / plan.mean_depth
        # Each user begins a task at the start, and has half of one to go at the end.
        in_time = users * max((stage.duration or math.inf) / task_s + 0.5, 1)
        tasks = min(stage.tasks or math.inf, in_time)
        lasts_s = min(tasks * task_s / users, stage.duration or math.inf)
        load = words.counted(round(users), "user")
    spend = None if per_turn is None else per_turn * turns * tasks
    return ForecastRow(stage.name, load, lasts_s, tasks, spend)


def _with_tasks(row: ForecastRow, tasks: float) -> ForecastRow:
    return row._replace(tasks=tasks, spend=row.spend and row.spend * tasks / (row.tasks or 1))


def _untimed_row(stage: Stage, per_task: float | None, fewest: int) -> ForecastRow:
    """What is known of a stage of users when the length of a task is not."""
    load = words.counted(round(stage.load[1]), "user")
    count = stage.tasks or fewest
    if not count:
        return ForecastRow(stage.name, load, stage.duration, None, None)
    spend = None if per_task is None else per_task * count
    if stage.tasks:
        return ForecastRow(stage.name, load, None, count, spend, "at most")
    return ForecastRow(stage.name, load, stage.duration, count, spend, "at least")


def _probes(plan: Plan, count: int, per_turn: float | None) -> ForecastRow:
    """The row for so many checks that the target has recovered, if each finds that it has."""
    unloaded = _row(plan, plan.unloaded().stages[0], None).tasks or 0
    tasks = count * (BRIEF_PROBE_TASKS if unloaded >= PROBE_TASKS else unloaded)
    spend = None if per_turn is None else per_turn * plan.mean_depth * tasks
    lasts_s = None if _is_untimed(plan) else tasks * plan.mean_task_s / 2
    return ForecastRow("checks between parts", "2 users", lasts_s, tasks, spend)


def _search(plan: Plan, per_turn: float | None) -> list[ForecastRow]:
    rows = [_row(plan, part.stages[0], per_turn) for part in CapacitySearch(plan).foreseen()]
    if not rows:
        return []
    step = _row(plan, plan.search(math.sqrt(plan.signoff.load * plan.top)).stages[0], per_turn)
    closing_in = ForecastRow(
        "search, if a step fails",
        "as found",
        step.lasts_s and _CLOSING_IN * step.lasts_s,
        step.tasks and _CLOSING_IN * step.tasks,
        step.spend and _CLOSING_IN * step.spend,
    )
    return [*rows, closing_in, _probes(plan, len(rows) + _CLOSING_IN, per_turn)]


def _judged_on(need: Need, staged: list[tuple[Purpose, ForecastRow]]) -> ForecastRow | None:
    """The smallest stage that this objective is judged on."""
    rows = [row for purpose, row in staged if purpose == need.part]
    if need.part == "production":
        return rows[-1]  # after its warm-up
    return min(rows, key=lambda row: row.tasks or 0, default=None)


def _short_of_tasks(plan: Plan, needs: list[tuple[Need, ForecastRow | None]]) -> Iterator[str]:
    for need, row in needs:
        if need.obstacle:
            yield f"{need.objective} cannot pass: {need.obstacle}."
        if need.obstacle or row is None or round(row.tasks or 0) >= need.tasks:
            continue
        stage, mend = _STAGE_OF[need.part], f"Set `signoff.tasks` to {need.tasks} or more"
        if not plan.sized_in_tasks and need.tasks <= MOST_TASKS:
            mend += ", or leave `stage` out"
        flawless = f"even a flawless agent needs {need.tasks:,}"
        if not _is_untimed(plan):
            has = f"{stage} has about {words.counted(round(row.tasks or 0), 'task')}"
            yield f"{need.objective} cannot pass: {has}, and {flawless}. {mend}."
            continue
        longest_s = plan.signoff.load * (row.lasts_s or 0) / need.tasks
        turns = max(plan.tested_depths, default=1) if need.part == "depth" else 1
        if longest_s < _TURN_S * max(turns, plan.mean_depth):
            yield (
                f"{need.objective} cannot pass if a task takes over {words.duration(longest_s)}: "
                f"{stage} then has too few tasks, as {flawless}. {mend}."
            )


def _never_tested(plan: Plan, slo: Slo, parts: list[Part]) -> Iterator[str]:
    """The objectives for which the plan has no stage, or none that goes far enough."""
    purposes = {part.purpose for part in parts}
    faults = [part.stages[0].faults[0] for part in parts if part.purpose == "fault"]
    if not faults:
        for key in slo.given("faults", "fault_recovery", "fault_recovery_time", "cascade_length"):
            yield f"{key} cannot pass: no fault is run. Declare `dependencies`, or list `faults`."
    elif slo.cascade_length and not any(fault.kind in CONTENT_FAULTS for fault in faults):
        yield "cascade_length cannot pass: no fault alters a reply. Add one, such as `corrupt`."
    if slo.recovery and not purposes & {"outage", "burst"}:
        yield "recovery cannot pass: no drill is run. Add `burst` to `drills`."
    elif slo.recovery and plan.signoff.rate and slo.recovery * plan.rate < _RECOVERY_TASKS:
        yield (
            f"recovery may stay unproven: at this rate, no task may begin within "
            f"{words.duration(slo.recovery)} of a drill's end. Allow "
            f"{words.duration(_RECOVERY_TASKS / plan.rate)} or more."
        )
    # A step serves a little less than its load, unless that is a number of users.
    wanted = (slo.headroom or 0) * plan.signoff.load
    if wanted > plan.top or (plan.signoff.rate and wanted == plan.top):
        yield (
            f"headroom cannot pass: the search stops at {words.number(plan.top)}. "
            f"Set `search_up_to` to {words.number(1.25 * wanted)} or more."
        )
    tasks = plan.profile.tasks
    turns = [task.depth for task in tasks]
    for depth in plan.tested_depths:
        turns += [turns_at(task, depth) for task in tasks] or [depth]
    if slo.holds_to_depth and max(turns, default=0) < slo.holds_to_depth:
        depth = slo.holds_to_depth
        yield f"holds_to_depth cannot pass: no task is so deep. Add {depth} to `depths`."


def _steps_per_turn(plan: Plan) -> int:
    """Return the likely model calls in a turn: two if it uses a tool."""
    return 2 if any(plan.profile.all_dependencies.values()) else 1


def _spend_per_turn(plan: Plan, measured: MeasuredTask | None) -> float | None:
    cost = plan.profile.cost
    if cost is None or not (cost.prices or cost.expected_per_task):
        return None
    if cost.expected_per_task:
        return cost.expected_per_task / plan.mean_depth
    if measured and measured.spend is not None:
        return measured.spend / plan.mean_depth
    if _is_untimed(plan):
        return None
    return sum(
        price.call
        + _steps_per_turn(plan)
        * (price.input * _INPUT_TOKENS + price.output * _OUTPUT_TOKENS)
        / 1e6
        for price in cost.prices.values()
    )


def _totals(
    plan: Plan,
    rows: list[ForecastRow],
    search: list[ForecastRow],
    under_faults: list[str],
    measured: MeasuredTask | None,
) -> Iterator[str]:
    if _is_untimed(plan):
        yield (
            f"About {words.duration(sum(row.lasts_s or 0 for row in rows))} of load or more, the "
            "search aside. The count of tasks and the spend are unknown: they depend on how long "
            "a task takes, and no run has measured that."
        )
        yield f"To get them, {_how_to_measure(plan)}."
    else:
        yield f"About {_size(rows)}, the search aside."
        if search:
            yield f"The search adds about {_size(search)}, depending on where the limit lies."
        yield from under_faults
        yield from _basis(plan, measured)
        yield from _spend(plan, rows + search, measured)
    if not plan.dependencies:
        yield "Failure modes will not be tested: no dependencies are declared."


def _more_under_faults(repeats: list[ForecastRow], guessed: bool) -> Iterator[str]:
    """Says how an agent that copes badly with faults is sent more tasks than shown."""
    if repeats:
        yield (
            "A fault that ends tasks early, as when retries run out or a breaker opens, is run "
            f"again less often. That can add {_size(repeats)}."
        )
    if guessed:
        yield (
            "A user whose task fails begins the next one. So if tasks fail quickly, the stages "
            "with a fault send many times the tasks shown. An earlier sign-off shows how many."
        )


def _size(rows: list[ForecastRow]) -> str:
    lasts = words.duration(sum(row.lasts_s or 0 for row in rows))
    return f"{lasts} of load and {sum(row.tasks or 0 for row in rows):,.0f} tasks"


def _how_to_measure(plan: Plan) -> str:
    stage = f"{{name: trial, users: {plan.signoff.users}, duration: 1m}}"
    return (
        f"add `stages: [{stage}]` to the profile, run it with `loadgen run`, and then use --plan "
        "again"
    )


def _basis(plan: Plan, measured: MeasuredTask | None) -> Iterator[str]:
    """Says what length of task the figures rest on, and when they would be wrong."""
    if measured is None:
        yield (
            f"A turn is guessed to take {_TURN_S:g} s. The stages are longer than shown if one "
            f"task in ten takes over {words.duration(plan.longest_task_s)}, or if few tasks call a "
            "dependency. For a better forecast, name a run or a recording of these tasks with "
            "--from."
        )
        return
    yield (
        f"A task takes {words.duration(measured.mean_s)} on average, as measured on "
        f"{words.counted(measured.tasks, 'task')} in {measured.source}."
    )
    if plan.signoff.users and not measured.loaded_s:
        yield (
            f"That run had no load stage of {words.counted(plan.signoff.users, 'user')}. If so "
            f"many slow the agent, they send fewer tasks. To see, {_how_to_measure(plan)}."
        )


def _spend(plan: Plan, rows: list[ForecastRow], measured: MeasuredTask | None) -> Iterator[str]:
    cost = plan.profile.cost
    if cost is None or rows[0].spend is None:
        yield "The spend is unknown: the profile has no `cost: {prices: ...}`."
        return
    spend = sum(row.spend or 0 for row in rows)
    if cost.expected_per_task:
        basis = "from cost.expected_per_task"
    elif measured and measured.spend is not None:
        basis = f"from the measured {words.number(measured.spend)} {cost.currency} a task"
    else:
        basis = (
            f"a guess from {words.counted(_steps_per_turn(plan), 'model call')} a turn, each "
            f"of {_INPUT_TOKENS:,} tokens in and {_OUTPUT_TOKENS} out"
        )
    yield f"The likely spend is {words.number(spend)} {cost.currency}, {basis}."
    if cost.cap and cost.cap < spend:
        yield f"The cap of {cost.cap:g} {cost.currency} would stop it before the end."
