"""Synthetic long tasks whose weaknesses are known by construction."""

from random import Random

from loadgen.records import ProbeRecord, TurnRecord
from tests.analysis.builders import call, fault, stage, task

CORRUPTING = stage(faults=[fault(kind="corrupt", probability=0.05)])


def talk(id, right, **fields):
    """A task with a turn of one second for each of `right`."""
    turns = [TurnRecord(1000, passed, at_s=float(n)) for n, passed in enumerate(right)]
    outcome = "succeeded" if all(right) else "wrong"
    return task(id, 0, len(turns), outcome, **{"depth": len(turns), "turns": turns} | fields)


def cascading(count=600, depth=10, length=3, noise=0.0, seed=1, **fields):
    """In every other task a corrupted reply makes its turn and the next `length` - 1 wrong."""
    random, tasks, calls = Random(seed), [], []
    for n in range(count):
        right = [random.random() >= noise for _ in range(depth)]
        if n % 2:
            at = random.randrange(depth - length + 1)
            right[at : at + length] = [False] * length
            calls.append(call(f"C{n}", at + 0.5, fault="corrupt", fault_at=(0, 0)))
        tasks.append(talk(f"C{n}", right, index=n, **fields))
    return tasks, calls


def remembering(limit, depths=(5, 10, 11, 20), each=80, stage=0):
    """Retention probes and their controls, for an agent that keeps `limit` turns."""
    return [
        task(
            f"P{stage}x{depth}x{n}x{control}",
            outcome="succeeded" if control or depth <= limit else "wrong",
            name="memory",
            stage=stage,
            depth=depth,
            probe=ProbeRecord("retention", depth, depth * each + n, control),
        )
        for depth in depths
        for n in range(each)
        for control in (False, True)
    ]


def everything():
    """Tasks, calls and stages with something for each figure and chart."""
    tasks, calls = cascading(noise=0.02, depth=12, name="chain")
    tasks += remembering(10) + remembering(11, stage=1) + remembering(5, stage=2)
    for index, loss in enumerate((3, 2, 5)):
        for depth in (2, 20, 50):
            for n in range(40):
                id = f"D{index}x{depth}x{n}"
                right = [True] * (depth - 1) + [n >= loss * depth / 8 + 2 * (n % 2)]
                order = ["lookup", "refund"]
                fields = {"context": depth * 300, "fixed": n % 2 == 0, "order": order}
                tasks.append(talk(id, right, stage=index, index=n, **fields))
                tools = order[:: 1 if n % 8 else -1] + ["lookup"] * (n % 5 == 0)
                calls += [call(id, at / 9, tool=tool, key=tool) for at, tool in enumerate(tools)]
                calls += [
                    call(id, at, model=True, dependency="model", key=str(at),
                         input_tokens=200 + 150 * at, output_tokens=50)
                    for at in range(min(depth, 8))
                ]  # fmt: skip
    return (
        tasks,
        calls,
        [CORRUPTING, stage("alone", users=1, role="baseline"), stage("hi", rate=40)],
    )
