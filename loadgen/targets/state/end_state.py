"""One task's `setup`, `verify` and `cleanup`, and the notes of what is left to clean."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from loadgen.failures import FailureKind
from loadgen.profile.models.profile import Profile
from loadgen.profile.models.requests import RequestSpec
from loadgen.profile.models.state import ACCOUNT, PHASES, FunctionStep
from loadgen.profile.models.tasks import Task
from loadgen.profile.models.turns import REQUEST_NAMES
from loadgen.profile.secrets import HIDDEN, Secrets, is_credential, names_a_secret, secrets_among
from loadgen.profile.templates import templates_in, variables_in
from loadgen.records import Leftover, Note
from loadgen.targets.core.context import Ended, Job, Network, Shared
from loadgen.targets.state.functions import plain
from loadgen.targets.state.steps import StepResult, Steps, label_of
from loadgen.workload.checks import text_of

_ABSENT = (404, 410)
_CLEANUP_PAUSES_S = (0.5, 2.0)  # before a DELETE or PUT that may work later is sent again
_NOT_NEEDED = {ACCOUNT, "row", "trace", "turn", "task_tools", *REQUEST_NAMES}


@dataclass
class _Round:
    """A stage's `depth` can play a task several times, each with its own values and state."""

    number: int
    values: dict[str, Any]
    set_up: bool = False
    unsure: bool = False  # a step of setup may have made something that it did not name
    noted: Leftover | None = None


class EndState:
    def __init__(
        self, task: Task, shared: Shared, job: Job, network: Network, secrets: Secrets
    ) -> None:
        self.account: str | None = None  # as messages name it
        self.verifies = bool(task.verify)
        self._task = task
        self._shared = shared
        self._steps = shared.steps or Steps(shared.loaded)
        self._job = job
        self._network = network
        self._secrets = secrets
        self._rounds: list[_Round] = []

    def set_up(self, values: dict[str, Any]) -> None:
        """Run `setup` for a new round, and add what it saves to `values`. Raises Ended."""
        this = _Round(len(self._rounds), values)
        if not self._note(this, wait=True):
            raise Ended(FailureKind.SETUP, "setup failed: the run folder could not be written")
        self._rounds.append(this)
        for step in self._task.setup:
            if self._shared.aborted:
                raise Ended(FailureKind.STOPPED)
            this.unsure = True
            result = self._run(step, values)
            this.unsure = bool(result.problem) and not _did_nothing(result)
            self._note(this, wait=True)
            if result.problem:
                reason = f"setup failed: {label_of(step)}"
                raise Ended(FailureKind.SETUP, reason, _with_reply(result))
        this.set_up = True

    def note_values(self) -> None:
        """Note what the turns have saved so far, if the cleanup needs it. It does not wait."""
        if self._rounds:
            self._note(self._rounds[-1], wait=False)

    def verify(self, on_check: Callable[[str, bool], None]) -> Ended | None:
        """Ask for the real end state. Returns how the task ended, unless all is as it should be."""
        for this in self._rounds:
            for step in self._task.verify:
                if self._shared.aborted:
                    return Ended(FailureKind.STOPPED)
                label = label_of(step)
                ended = _judged(self._run(step, this.values), label)
                on_check(f"verify {label}", ended is None)
                if ended:
                    return ended
        return None

    def clean_up(self) -> None:
        """Run every step of `cleanup`, whatever came of those before it."""
        if not self._task.cleanup:
            return
        for this in reversed(self._rounds):
            failed = [
                (step, problem)
                for step in self._task.cleanup
                if (problem := self._clean(step, this))
            ]
            left = self._leftover(this, [step for step, _ in failed])
            if failed:
                left.failure = self._secrets.excerpt(failed[0][1])
            else:
                left = Leftover(left.task, this.number, cleaned=True)
            self._shared.note_leftover(left, False)

    def _clean(self, step: RequestSpec | FunctionStep, this: _Round) -> str | None:
        """Run one step of `cleanup`, and return why it failed, if it did."""
        method = step.method if isinstance(step, RequestSpec) else None
        result = self._run(step, this.values)
        for pause_s in _CLEANUP_PAUSES_S:
            if method in ("DELETE", "PUT") and result.failure and not _did_nothing(result):
                time.sleep(pause_s)
                result = self._run(step, this.values)
        if result.status in _ABSENT and (method == "DELETE" or not this.set_up):
            return None
        if result.unfilled and not this.set_up and not this.unsure:
            return None  # what it would remove was never made
        return result.problem

    def _run(self, step: RequestSpec | FunctionStep, values: dict[str, Any]) -> StepResult:
        result = self._steps.run(step, values, self._network, self._secrets)
        named = {name: value for name, value in result.saved.items() if is_credential(name)}
        self._secrets.add(*secrets_among(named))
        values |= {name: value for name, value in result.saved.items() if name != ACCOUNT}
        return result

    def _note(self, this: _Round, wait: bool) -> bool:
        """Tell the run folder what would be left if the run were killed now."""
        if not self._task.cleanup:
            return True
        left = self._leftover(this, self._task.cleanup)
        if left == this.noted:
            return True
        this.noted = left
        return self._shared.note_leftover(left, wait)

    def _leftover(self, this: _Round, steps: Iterable[RequestSpec | FunctionStep]) -> Leftover:
        secrets, names, lines = self._secrets, set[str](), []
        for step in steps:
            line = label_of(step)
            if isinstance(step, FunctionStep):
                names |= this.values.keys() - _NOT_NEEDED
            else:
                for _, text in templates_in(step.templates()):
                    names |= variables_in(text) - {ACCOUNT}
                with suppress(Exception):  # as written, until it can be filled in
                    line = f"{step.method} {self._steps.request(step, this.values).address.url}"
            lines.append(secrets.excerpt(line))
        values = {}
        for name in sorted(names & this.values.keys()):
            value = plain(this.values[name])
            if isinstance(value, dict):  # a whole row, say
                value = {key: HIDDEN if names_a_secret(key) else v for key, v in value.items()}
            values[name] = HIDDEN if is_credential(name) else secrets.excerpt(text_of(value))
        name, account = secrets.name(self._job.name), self.account and secrets.mask(self.account)
        return Leftover(self._job.owner.id, this.number, name, account, values, lines)


def unused_steps(profile: Profile) -> list[Note]:
    """What the report must say where a locustfile's tasks take the place of the profile's."""
    unused = [phase for phase in PHASES if any(getattr(task, phase) for task in profile.tasks)]
    if not unused:
        return []
    keys = ", ".join(f"`{phase}`" for phase in unused)
    text = f"The locustfile's tasks took the place of the profile's, whose {keys} did not run."
    return [Note(text, unsettles="verify" in unused)]


def _did_nothing(result: StepResult) -> bool:
    """Whether a step that failed is known to have changed nothing, and would fail so again."""
    unsent = (FailureKind.UNREACHABLE, FailureKind.GENERATOR)
    refused = result.status is not None and result.status < 500 and result.status not in (408, 429)
    return refused or bool(result.failure and result.failure.kind in unsent)


def _with_reply(result: StepResult) -> str:
    return (
        f"{result.miss}; it gave {result.reply}"
        if result.miss and result.reply
        else (result.problem or "")
    )


def _judged(result: StepResult, label: str) -> Ended | None:
    """A miss is the agent's. A question that got no answer is neither its failure nor a success."""
    wrong, unknown = f"the end state is wrong: {label}", f"verify could not be asked: {label}"
    if result.miss or result.status in _ABSENT:
        return Ended(FailureKind.CHECK, wrong, _with_reply(result))
    if result.failure:
        return Ended(FailureKind.VERIFY, unknown, str(result.failure))
    if (returned := result.returned) is None or returned.truth:
        return None
    if returned.truth is False or returned.value in ("", [], {}):
        return Ended(FailureKind.CHECK, wrong, f"it returned {text_of(returned.value)}")
    what = "nothing" if returned.value is None else f"a {returned.type_name}"
    return Ended(FailureKind.VERIFY, unknown, f"it returned {what}; return True or False")
