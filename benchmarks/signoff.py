"""Simulates sign-offs at 0.7 tasks a second, and prints what they cost and whom they pass.

    python -m benchmarks.signoff [good] [bad] [fail-fast] [--seeds N] [--stage 5m]

The programme, the analysis and the stopping rule are the real ones. Only the agent and the clock
are not. docs/reference/signoff.md has the figures.
"""

import argparse
from itertools import product
from statistics import median

from benchmarks.virtual_agent import Traits
from benchmarks.virtual_cases import BAD_IN_PRODUCTION, BAD_LATER, GOOD, passes
from benchmarks.virtual_signoff import PROFILE, VirtualSession, loaded_with, sign_off
from loadgen.analysis.stopping.certain import Lookout
from loadgen.analysis.stopping.progress import RunSoFar
from loadgen.analysis.stopping.rule import next_look
from loadgen.records import Health

_MORE_SEEDS = 20  # times as many, for the agents whose runs are short
_DRILLS = ("outage", "burst", "early")
_JUDGED_WHOLE = (*_DRILLS, "settle")  # a drill is judged with the probe that follows it


def _is_certain(session: VirtualSession, at_s: float, drained: int) -> bool:
    """Whether `--fail-fast` would stop the run, given the records of that moment."""
    heard = [Health("generator", at_s, {}), Health("gateway", at_s + 1, {})]
    so_far = RunSoFar(
        session.info,
        [task for task in session.tasks if task.ended_s <= at_s],
        [call for call in session.calls if call.ended_s <= at_s],
        [*session.events, *heard],
        drained,
    )
    return Lookout().look(so_far) is not None


def tasks_with_fail_fast(traits: Traits, seed: int, **changes: object) -> int:
    """How many tasks a sign-off with `--fail-fast` starts, those in flight included."""
    drained = 0

    def is_certain(session: VirtualSession) -> bool:
        nonlocal drained
        issued = len(session.issued)
        probed = session.issued[-1].purpose == "settle"
        drilled = issued > 1 and session.issued[-2].purpose in _DRILLS
        if (drilled or not probed) and _is_certain(session, session.clock_s, issued):
            return True
        drained = issued
        return False

    session = sign_off(loaded_with(seed=seed, **changes), traits, is_certain, fail_fast=True)
    if not session.stopping.is_set() or session.issued[-1].purpose in _JUDGED_WHOLE:
        return len(session.tasks)
    # A part is played whole, so go back over the last one for the look that would have stopped it.
    ends_s = sorted(task.ended_s for task in session.tasks if task.stage >= drained)
    count = 0
    while (count := next_look(count)) < len(ends_s):
        if _is_certain(session, ends_s[count], drained):
            return sum(task.scheduled_s <= ends_s[count] for task in session.tasks)
    return len(session.tasks)


def _good(seeds: int, signoff: dict[str, object]) -> None:
    for (name, traits), fail_fast in product(GOOD.items(), (False, True)):
        profiles = (loaded_with(seed=seed, signoff=signoff) for seed in range(seeds))
        runs = [sign_off(loaded, traits, fail_fast=fail_fast) for loaded in profiles]
        option = " with --fail-fast" if fail_fast else ""
        passed = sum(run.summary.verdict == "pass" for run in runs)
        found = [run.summary.capacity.rate or 0 for run in runs if run.summary.capacity]
        print(
            f"{name}{option}: {median(len(run.tasks) for run in runs):,.0f} tasks, "
            f"{median(run.clock_s for run in runs) / 60:.0f} min, PASS in {passed} of {seeds}, "
            f"capacity {median(found):.2f} ({min(found):.2f} to {max(found):.2f})",
            flush=True,
        )


def _bad(seeds: int, signoff: dict[str, object]) -> None:
    for agents, count in ((BAD_IN_PRODUCTION, _MORE_SEEDS * seeds), (BAD_LATER, seeds)):
        for name, traits in agents.items():
            passed = sum(passes(traits, seed, signoff=signoff) for seed in range(count))
            print(f"{name}: PASS in {passed} of {count}", flush=True)


def _fail_fast(seeds: int, signoff: dict[str, object]) -> None:
    for name, traits in (BAD_IN_PRODUCTION | BAD_LATER).items():
        tasks = [tasks_with_fail_fast(traits, seed, signoff=signoff) for seed in range(seeds)]
        print(f"{name}: {median(tasks):,.0f} tasks with --fail-fast", flush=True)


def main() -> None:
    parts = {"good": _good, "bad": _bad, "fail-fast": _fail_fast}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.signoff")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(parts)}")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--stage", help="set `signoff.stage` by hand")
    given = parser.parse_args()
    if unknown := [name for name in given.names if name not in parts]:
        parser.error(f"no part is named {unknown[0]}")
    signoff = PROFILE["signoff"] | ({"stage": given.stage} if given.stage else {})
    for name in given.names or parts:
        parts[name](given.seeds, signoff)


if __name__ == "__main__":
    main()
