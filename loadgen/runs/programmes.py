"""The plain programmes: the profile's stages, each task once, and load set by hand."""

import math
from typing import Any

import anyio
from pydantic import ValidationError

from loadgen.analysis.live.in_force import level_at
from loadgen.control import ChangeLoad
from loadgen.faults.isolation import could_harm_earlier_tasks
from loadgen.profile.load import Loaded
from loadgen.profile.models.stages import Stage
from loadgen.profile.references import fault_mistakes
from loadgen.records import Note
from loadgen.runs.session import LEAD_S, Session
from loadgen.runs.supervise import Programme

_UNTIL_STOPPED = "30d"
_SHORTEST_RAMP_S = 1.0
_LEAST_RATE = 0.1  # held when a change finds a ramp at zero, which is no load


def require_stages(loaded: Loaded) -> None:
    if not loaded.profile.stages and not loaded.profile.signoff:
        mistake = 'missing key "stages"; add one like {name: peak, rate: 10, duration: 1m}'
        raise loaded.document.error((), mistake)
    if not loaded.profile.stages:
        raise loaded.document.error((), "has no `stages`; add some, or use `loadgen signoff`")


async def stages(session: Session) -> None:
    """Run the profile's stages. A change by hand takes over from them."""
    changes: list[ChangeLoad] = []
    async with anyio.create_task_group() as group:

        async def await_change() -> None:
            async for change in session.changes:
                changes.append(change)
                group.cancel_scope.cancel()
                return

        group.start_soon(await_change)
        profile = session.loaded.profile
        for place, stage in enumerate(profile.stages):
            if place and could_harm_earlier_tasks(profile, profile.stages[place - 1], stage):
                await session.drain()
            await session.issue(stage)
        await session.drain()
        group.cancel_scope.cancel()
    if changes:
        session.write(Note("The profile's stages were cut short by a change by hand.", True))
        await by_hand(session, changes[0])
    session.stages_done = True


async def each_task_once(session: Session) -> None:
    count = len(session.info.workflows or session.loaded.profile.tasks)
    await session.issue(Stage.model_validate({"name": "check", "users": 1, "tasks": count}))


def limited(programme: Programme, limit_s: float) -> Programme:
    """Return the programme, made to stop as if by hand after this many seconds of load."""

    async def stop_in_time(session: Session) -> None:
        while not session.issued:
            await anyio.sleep(0.01)
        # A stop takes effect half a lead later.
        await anyio.sleep(session.issued[0].start_s + limit_s - LEAD_S / 2 - session.now_s())
        if not session.stopping.is_set():
            with anyio.CancelScope(shield=True):  # the stop must reach every process
                await session.stop_by_hand()

    async def run(session: Session) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(stop_in_time, session)
            await programme(session)
            group.cancel_scope.cancel()

    return run


async def by_hand(session: Session, first: ChangeLoad | None = None) -> None:
    """Run a new stage for each change by hand, until the next change."""
    wanted = await _apply_change(session, ChangeLoad(), first) if first else ChangeLoad()
    async for change in session.changes:
        wanted = await _apply_change(session, wanted, change)


async def _apply_change(session: Session, before: ChangeLoad, change: ChangeLoad) -> ChangeLoad:
    """Start the stage that this change asks for. Return all that is now set by hand."""
    current, level = _current_stage(session)
    load = next((each for each in (change, before) if each.users or each.rate), level)
    lasting = [f for f in current.get("faults", []) if "after" not in f and "for" not in f]
    faults = next(each for each in (change.faults, before.faults, lasting) if each is not None)
    shaped = load.rate and isinstance(current.get("arrivals"), str)  # a trace has its own rate
    kept = ["depth", "deadline"]
    if shaped:
        kept += ["arrivals", "burst"]
    number = sum(s.purpose == "manual" and s.spec["role"] == "load" for s in session.issued) + 1
    spec = {key: current[key] for key in kept if key in current} | {"faults": faults}
    spec |= {"rate": load.rate} if load.rate else {"users": load.users}
    specs = [spec | {"name": f"manual {number}", "duration": _UNTIL_STOPPED}]
    if load.users and load.spawn_rate:
        users_now = level.users or 0
        if (ramp_s := abs(load.users - users_now) / load.spawn_rate) > _SHORTEST_RAMP_S:
            ramp = {"users": {"from": users_now, "to": load.users}, "duration": f"{ramp_s:.3f}s"}
            specs.insert(0, spec | ramp | {"name": f"ramp to manual {number}", "role": "warmup"})
    try:
        new = [Stage.model_validate(each) for each in specs]
        mistakes = [text for _, text in fault_mistakes(session.loaded.profile, new[0].faults, ())]
    except ValidationError as error:
        mistakes = [details["msg"] for details in error.errors()]
    if mistakes:
        await session.stop(f"A change by hand could not be made: {mistakes[0]}.")
        return before
    await session.cut()
    for stage in new:
        await session.issue(stage, "manual")
    return ChangeLoad(load.users, load.rate, load.spawn_rate, faults)


def _current_stage(session: Session) -> tuple[dict[str, Any], ChangeLoad]:
    """Return the running stage, and the load that it has reached so far."""
    now_s = session.now_s() + LEAD_S  # a stage just issued counts, though it is a moment away
    begun = [stage for stage in session.issued if stage.start_s <= now_s]
    if not begun:
        return {}, ChangeLoad()
    stage = Stage.model_validate(begun[-1].spec)
    level = level_at(stage, now_s - begun[-1].start_s)
    if stage.rate:
        return begun[-1].spec, ChangeLoad(rate=max(level, min(_LEAST_RATE, max(stage.load))))
    return begun[-1].spec, ChangeLoad(users=max(math.ceil(level), 1))
