"""Repeats a profile's stages, and holds each run against the pinned baseline."""

import dataclasses
import gc
import re
import signal
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from loadgen.analysis.compare import config_diff
from loadgen.analysis.compare.compared_run import ComparedRun
from loadgen.analysis.data.tables import RunTables, StageRun, read_run
from loadgen.analysis.drift.checks import DriftCheck, baseline_problem, check_of, pin_of
from loadgen.control import Ready
from loadgen.errors import BadInput, Cancelled
from loadgen.profile.load import Loaded
from loadgen.profile.models.stages import Stage
from loadgen.records import RunFolder
from loadgen.runs import folder as folders
from loadgen.runs import programmes
from loadgen.runs.session import Session
from loadgen.runs.supervise import Options, Programme, Ran
from loadgen.runs.watch import webhook
from loadgen.runs.watch.history import Delivery, History

RunProgramme = Callable[[Loaded, Programme, Options], Ran]
_MAX_LISTED = 10  # differences in a refusal
_POLL_S = 0.2


def default_folder(name: str) -> Path:
    slug = re.sub(r"\W+", "-", name).strip("-")[:40] or "run"
    return Path("results", f"watch-{slug}")


class Watch:
    """Runs the checks of one watch, and adds each to its history."""

    def __init__(self, loaded: Loaded, history: History, baseline: Path | None) -> None:
        self._loaded, self._history = loaded, history
        self._folder = history.path.parent
        self._stopping = False
        self._baseline = self._pin(baseline) if baseline else self._pinned()

    def checks(
        self, run_programme: RunProgramme, every_s: float, times: int | None
    ) -> Iterator[tuple[DriftCheck, Ran]]:
        """Run a check at each multiple of `every_s`, skipping any that fall within a long one."""
        first_s = time.monotonic()
        for done in count(1):
            try:
                yield self._check(run_programme)
            except Cancelled:
                if done == 1:
                    raise
                return
            if done == times:
                return
            gc.collect()  # a run's tables and charts hold cycles, and the wait allocates nothing
            due_s = first_s + ((time.monotonic() - first_s) // every_s + 1) * every_s
            while not self._stopping and (left_s := due_s - time.monotonic()) > 0:
                time.sleep(min(left_s, _POLL_S))
            if self._stopping:
                return

    def notify(self, url: str) -> str | None:
        """Deliver the pending alarm, if there is one, and return a sentence on how that went."""
        check, pin = self._history.pending_alarm, self._history.trend.pin
        if check is None or pin is None:
            return None
        cause = webhook.deliver(url, self._loaded.name, check, pin)
        self._history.add(Delivery(check.number, cause is None))
        if cause:
            return f"The webhook failed ({cause}); it will be tried again at the next check."
        return f"The webhook was told of the drift at check {check.number}."

    def _check(self, run_programme: RunProgramme) -> tuple[DriftCheck, Ran]:
        trend = self._history.trend
        name = f"{trend.count + 1:05}-{datetime.now(UTC):%Y%m%d-%H%M%S}"
        try:
            ran = run_programme(self._loaded, self._stages, Options("watch", self._folder / name))
        finally:
            self._catch_signals()  # the run's event loop has put the default handlers back
        side = ComparedRun("", name, ran.evidence.run)
        check = check_of(trend.count + 1, side, self._baseline)
        if check.state == "baseline":
            self._baseline = side
            self._history.add(pin_of(side), check)
        else:
            self._history.add(check)
        return trend.checks[-1], ran

    async def _stages(self, session: Session) -> None:
        # The run still hears each signal, through its loop's wake-up socket. This way the watch
        # does too, even of one that comes while the reports are being written.
        self._catch_signals()
        self._stopping |= session.stopping.is_set()
        await programmes.stages(session)

    def _catch_signals(self) -> None:
        def stop(*_: object) -> None:
            self._stopping = True

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, stop)

    def _pin(self, path: Path) -> ComparedRun:
        run, place, home = read_run(RunFolder(path)), path.resolve(), self._folder.resolve()
        side = ComparedRun(
            "", str(place.relative_to(home) if home in place.parents else place), run
        )
        if reason := baseline_problem(side):
            raise BadInput(f"{path}: cannot be the baseline; pin another run. {reason}")
        self._require_same_work(run, path)
        # Cron gives the same --baseline each time, which must not start the CUSUM afresh.
        if (pin := self._history.trend.pin) is None or pin.key != run.info.key:
            self._history.add(pin_of(side))
        return side

    def _pinned(self) -> ComparedRun | None:
        if (pin := self._history.trend.pin) is None:
            return None
        folder = RunFolder(self._folder / pin.folder)
        side = ComparedRun("", pin.folder, read_run(folder)) if folder.info.exists() else None
        if side is None or baseline_problem(side) or side.run.info.key != pin.key:
            raise BadInput(
                f"{folder.path}: the pinned baseline is gone or damaged; restore it, or pin "
                "another run with --baseline"
            )
        self._require_same_work(side.run, folder.path)
        return side

    def _require_same_work(self, baseline: RunTables, path: Path) -> None:
        planned = _planned(self._loaded, baseline)
        names = "the baseline", "the profile"
        found = config_diff.differences(baseline, planned, names)
        found += config_diff.guards(baseline, planned, names)
        if (old := baseline.info.seed) != (new := planned.info.seed):  # it draws other tasks
            found.append(f"seed: {old} in the baseline, {new} in the profile")
        if found:
            lines = [f"{self._loaded.source.name}: no longer matches the baseline, {path}."]
            lines += [f"- {self._loaded.secrets.mask(text)}" for text in found[:_MAX_LISTED]]
            if len(found) > _MAX_LISTED:
                lines.append(f"- and {len(found) - _MAX_LISTED} more")
            lines += [
                "Undo the change, pin a run of this profile with --baseline, or start a new "
                "history with --out."
            ]
            raise BadInput("\n".join(lines))


def _planned(loaded: Loaded, baseline: RunTables) -> RunTables:
    """Return the run that the profile would make, so that a mismatch is refused before load."""
    stages = []
    for index, stage in enumerate(loaded.profile.stages):
        spec = stage.model_dump(mode="json", exclude_none=True)
        if index < len(baseline.stages):
            # A stage is stored with its free text masked.
            stored = baseline.stages[index].spec.model_dump(mode="json", exclude_none=True)
            if loaded.secrets.mask_json(spec) == loaded.secrets.mask_json(stored):
                spec = stored
        stages.append(StageRun(index, Stage.model_validate(spec), index, index + 1))
    return dataclasses.replace(
        baseline,
        info=folders.describe(loaded, "watch", "", Ready(), None, warnings=[]),
        stages=stages,
        tasks=baseline.tasks.assign(deadline_s=loaded.profile.deadline),
    )
