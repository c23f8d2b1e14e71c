"""Plays one arm of a long-horizon probe."""

from collections.abc import Callable

from loadgen.failures import Failure
from loadgen.profile.models.targets.model import ModelTarget
from loadgen.profile.models.tasks import Task
from loadgen.targets.core.context import Lent
from loadgen.targets.task import TaskRun
from loadgen.wire.core.reply import Reply, ToolSpec
from loadgen.workload.probes.answers import ParsedAnswer
from loadgen.workload.probes.kinds import KINDS, TOOL, retention
from loadgen.workload.probes.scenario import Scenario
from loadgen.workload.variables import draw_into

_SPEC = ToolSpec(
    TOOL,
    "Looks up the value of a named record.",
    {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]},
)


def play_probe(task: Task, run: TaskRun) -> None:
    assert task.probe
    assert run.job.arm
    record = run.job.arm.record
    run.probe, run.depth = record, task.probe_turns(record.depth)
    run.values |= {name: run.mark() for name in task.marks}
    draw_into(run.values, task.vars, run.job.random)
    scene = Scenario(run.job.arm, task.wording)
    script = KINDS[task.probe](scene)
    target = run.shared.loaded.profile.target
    if script.replies and isinstance(target, ModelTarget):
        run.job.lent = Lent(_SPEC, _Lookup(script.replies, record.facts, run.shared.now_s))
    elif script.replies:  # a task that sent nothing would be a free success
        record.facts["no_tools"] = 1
        script = retention(scene)
    # The mark ties the agent's own calls to this task, and shows if it reaches another's answer.
    hello = f"Our chat is filed under {run.mark()}."
    messages = scene.messages(script, record.depth, task.context, hello)
    doubts = (task.wording and task.wording.doubts) or ()
    for message in messages[: record.depth - 1]:
        run.say(message)
    answers = [
        ParsedAnswer(run.say(message).text, message, question, doubts)
        for message, question in zip(messages[record.depth - 1 :], script.questions, strict=True)
    ]
    passed, facts = script.judge(answers)
    record.facts |= {name: float(held) for name, held in facts.items()}
    run.check(passed, f"the {task.probe} probe", lambda: script.expects)


class _Lookup:
    """The probe's tool. Its last reply is the good one, and is given from then on."""

    def __init__(
        self, replies: list[str | None], facts: dict[str, float], now_s: Callable[[], float]
    ) -> None:
        self._replies = list(replies)
        self._facts = facts
        self._now_s = now_s
        self._faulted_s: float | None = None

    def __call__(self, turn: int) -> Reply:
        facts = self._facts
        if len(self._replies) > 1:
            reply, self._faulted_s = self._replies.pop(0), self._now_s()
            facts |= {"faulted_at_turn": turn, "garbled": float(reply is not None)}
            return (
                Reply(text=reply)
                if reply
                else Reply(failure=Failure.of_status(503, "busy; try again"))
            )
        if self._faulted_s is not None and "recovery_s" not in facts:
            facts["recovery_s"] = round(self._now_s() - self._faulted_s, 6)
            facts["recovery_turns"] = turn - facts["faulted_at_turn"]
        return Reply(text=self._replies[0] or "")
