import json
from random import Random

import pytest

from loadgen.errors import BadInput
from loadgen.profile.load import Source, load
from loadgen.profile.templates import render
from loadgen.runs.signoff.plan import Plan
from loadgen.workload.arrivals import offsets_s, seeded
from loadgen.workload.checks import Answer, passes
from loadgen.workload.rows import DataFeeder, OutOfRows
from tests.harness import profile_for

IDS = "id\n" + "".join(f"{n:03}\n" for n in range(100))
ONE = {"users": 1, "tasks": 1}


def task(order="sequential", name="t", say="{{ id }}", expect=(), **more):
    turns = [{"say": say, "expect": expect}]
    return {"name": name, "data": {"file": "d", "order": order}, "turns": turns} | more


def read(tasks, stages=(ONE,), text=IDS, **more):
    stages = [{"name": f"s{place}"} | stage for place, stage in enumerate(stages)]
    profile = profile_for("http://127.0.0.1:1", stages, tasks=tasks, **more)
    return load(Source("p.yaml", json.dumps(profile), ".", {"d": text}), {})


def sent(loaded, worker=0, workers=1):
    """The id that each stage and index gets."""
    feeder, profile, ids = DataFeeder(loaded), loaded.profile, {}
    for stage in map(DataFeeder(loaded).with_end, profile.stages):
        shard = feeder.shard_for(stage)
        count = len(list(offsets_s(stage, profile.seed))) if stage.rate else stage.tasks
        for index in range(worker, count, workers):
            draw, weights = index // stage.trials, [each.weight for each in profile.tasks]
            drawn = seeded(profile.seed, stage, draw).choices(profile.tasks, weights)[0]
            ids[stage.name, index] = shard.values(drawn, draw, index % stage.trials).get("id")
    return ids


def test_rows_do_not_depend_on_the_workers_and_once_uses_each_exactly_once():
    stages = [{"rate": 10, "duration": "2s"}, {"users": 3, "trials": 2}, {"rate": 5, "tasks": 9}]
    plain = {"name": "plain", "turns": [{"say": "Hello"}]}
    for seed in range(12):
        order, workers = ["once", "sequential", "random"][seed % 3], Random(seed).randint(2, 5)
        ends = [stage | {"tasks": 9} if order == "random" else stage for stage in stages]
        loaded = read([task(order, weight=3), task(order, "u"), plain], ends, seed=seed)
        alone = sent(loaded)
        shards = [sent(loaded, worker, workers) for worker in range(workers)]
        assert alone == {key: row for shard in shards for key, row in shard.items()}
        repeats = {key: row for key, row in alone.items() if key[0] == "s1" and key[1] % 2}
        if order == "once":
            rows = [row for row in alone.values() if row]
            assert len(rows) == len(set(rows)) >= 99  # two trials cannot share a last, odd row
            assert rows == sorted(rows, key=IDS.split().index)
        else:
            assert all(row == alone["s1", index - 1] for (_, index), row in repeats.items())


def test_sequential_data_starts_from_the_top_in_each_stage_and_comes_round():
    loaded = read([task()], [{"users": 1, "tasks": 3}, {"rate": 1}], "id\na\nb\n")
    assert "".join(sent(loaded).values()) == "abaab"


def test_too_few_rows_are_refused_up_front_where_that_can_be_known():
    stages = [{"users": 1, "tasks": 60}, {"rate": 41, "arrivals": "constant", "duration": "1s"}]
    with pytest.raises(BadInput, match='with "s1" the run needs more than the 100 rows of d'):
        DataFeeder(read([task("once")], stages))
    profile = read([task("once")], signoff={"users": 2}).profile
    with pytest.raises(BadInput, match="give it a `rate`"):
        Plan(profile, profile.signoff)


def test_stages_whose_need_is_unknown_share_the_rest_and_say_when_it_runs_out():
    timed = {"users": 1, "duration": "1s"}
    loaded = read([task("once")], [timed, timed, {"users": 1, "tasks": 20}])
    feeder, drawn = DataFeeder(loaded), loaded.profile.tasks[0]
    shards = [feeder.shard_for(stage) for stage in loaded.profile.stages]
    assert [shard.values(drawn, 0)["id"] for shard in shards] == ["000", "040", "080"]
    with pytest.raises(OutOfRows, match='"s0" used up its 40 rows'):
        shards[0].values(drawn, 40)


def test_cells_are_data_and_numbers_may_have_decimal_commas():
    say, expect = '{{ question }} {{ row["Odd (name)"] }}', [{"number": "{{ answer }}"}]
    text = "QUESTION;Odd (name);Answer\n{{ 1 + 1 }} ${HOME};007;1.234,5\n"
    loaded = read([task(say=say, expect=expect)], text=text)
    values, check = loaded.data["t"].values(0), loaded.profile.tasks[0].turns[0].expect[0]
    assert render(say, values) == "{{ 1 + 1 }} ${HOME} 007"
    assert passes(check, Answer("It is 1234.5."), values, {})
    assert not passes(check, Answer("It is 1.2345."), values, {})


@pytest.mark.parametrize(
    ("more", "text", "message"),
    [
        ({"say": "{{ qestion }}"}, "question,b\n1,2", 'no column "qestion".* mean "question"'),
        ({"say": '{{ row["x y"] }}'}, "id\n1", 'no column "x y"'),
        ({"say": "{{ task_id }}"}, "task_id\n1", r'write row\["task_id"\]'),
        ({"say": "{{ row }}"}, "row\n1", r'write row\["row"\]'),
        ({}, "id\n", "has no rows"),
        ({}, '{"id": 1}\n{"id": null}', 'd:2: has no "id"'),
        ({"expect": [{"regex": "{{ a }}"}]}, "id,a\n1,x\n2,", 'd:3: has no "a"'),
        ({"expect": [{"number": "{{ a }}"}]}, "id,a\n1,n/a", "d:2: .* is not a number"),
        ({"tools": "{{ id }}"}, "id\n1", "needs a model as the target"),
    ],
)
def test_data_that_a_task_cannot_use_is_refused_at_load(more, text, message):
    with pytest.raises(BadInput, match=r"p\.yaml:\d+: .*" + message):
        read([task(**more)], text=text)


def test_tools_and_calls_from_a_row_are_checked_at_load():
    target = {"kind": "openai", "url": "http://127.0.0.1:1", "model": "m"}
    tasks = [task(tools="{{ tools }}", expect=[{"calls": "{{ truth }}"}])]
    row = {"id": 1, "tools": [{"name": "f"}], "truth": [{"name": "f", "args": {"a": [1]}}]}
    read(tasks, text=json.dumps(row), target=target)
    with pytest.raises(BadInput, match=r'd:1: "truth": .*write a list of \{name, args'):
        read(tasks, text=json.dumps(row | {"truth": [{"f": {"a": [1]}}]}), target=target)
