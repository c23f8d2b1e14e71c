"""The plain programmes: the profile's stages, each task once, and load set by hand."""

from typing import Any

import anyio
from msgspec.structs import asdict
from pydantic import ValidationError

from loadgen.control import Change
from loadgen.profile.load import Loaded
from loadgen.profile.references import fault_mistakes
from loadgen.profile.stages import Stage
from loadgen.runs.session import Session

_UNTIL_STOPPED = "30d"
_SHORTEST_RAMP_S = 1.0


def require_stages(loaded: Loaded) -> None:
    if not loaded.profile.stages:
        raise loaded.document.error((), "has no `stages`; add some, or use `loadgen signoff`")


async def stages(session: Session) -> None:
    """The profile's stages. A change by hand takes over from them."""
    changes: list[Change] = []
    async with anyio.create_task_group() as group:

        async def await_change() -> None:
            async for change in session.changes:
                changes.append(change)
                group.cancel_scope.cancel()

        group.start_soon(await_change)
        for stage in session.loaded.profile.stages:
            await session.issue(stage)
        await session.drain()
        group.cancel_scope.cancel()
    if changes:
        session.note("The profile's stages in full: the load was changed by hand.")
        await _follow(session, changes[0])
        await by_hand(session)


async def each_task_once(session: Session) -> None:
    count = len(session.info.workflows or session.loaded.profile.tasks)
    await session.issue(Stage.model_validate({"name": "check", "users": 1, "tasks": count}))


async def by_hand(session: Session) -> None:
    async for change in session.changes:
        await _follow(session, change)


async def _follow(session: Session, change: Change) -> None:
    """Start a stage that is the current one with this change made."""
    now_s = session.now_s()
    begun = [s for s in session.issued if s.start_s <= now_s or s.purpose == "manual"]
    current: dict[str, Any] = begun[-1].spec if begun else {}
    kept = {key: current[key] for key in ("rate", "users") if key in current}
    kept = {key: load["to"] if isinstance(load, dict) else load for key, load in kept.items()}
    given = {key: value for key, value in asdict(change).items() if value is not None}
    spawn_rate = given.pop("spawn_rate", None)
    lasting = [f for f in current.get("faults", []) if "after" not in f and "for" not in f]
    spec = {"faults": lasting} | ({} if change.users or change.rate else kept) | given
    number = sum(s.purpose == "manual" and s.spec["role"] == "load" for s in session.issued) + 1
    try:
        stage = Stage.model_validate(
            spec | {"name": f"manual {number}", "duration": _UNTIL_STOPPED}
        )
        mistakes = [text for _, text in fault_mistakes(session.loaded.profile, stage.faults, ())]
    except ValidationError as error:
        mistakes = [details["msg"] for details in error.errors()]
    if mistakes:
        await session.stop(f"A change by hand could not be made: {mistakes[0]}.")
        return
    await session.cut()
    before = kept.get("users", 0)
    ramp_s = abs(change.users - before) / spawn_rate if change.users and spawn_rate else 0
    if ramp_s > _SHORTEST_RAMP_S:
        ramp = {"users": {"from": before, "to": change.users}, "duration": f"{ramp_s:.3f}s"}
        ramp |= {"name": f"ramp to manual {number}", "role": "warmup"}
        await session.issue(Stage.model_validate(spec | ramp), "manual")
    await session.issue(stage, "manual")
