import pytest

from loadgen.analysis.compare.config_diff import differences, set_up_changes
from loadgen.records import Problem
from tests.analysis.builders import build_run, fault, stage, task

NAMES = ("A", "B")
REFUND = {"name": "refund", "weight": 1.0, "turns": [{"say": "Hello"}]}


def run(tasks=(REFUND,), stages=None, deadline_s=30, command="run", profile=None, **fields):
    stored = {"tasks": list(tasks)} | (profile or {})
    ran = [task("T", deadline_s=deadline_s)]
    return build_run(ran, stages=stages, command=command, profile=stored, **fields)


@pytest.mark.parametrize(
    ("changed", "named"),
    [
        ({"tasks": [REFUND | {"weight": 2.0}]}, 'task "refund", weight: 1 in A, 2 in B'),
        (
            {"tasks": [REFUND | {"turns": [{"say": "Hi"}]}]},
            'task "refund", turns[0].say: "Hello" in A, "Hi" in B',
        ),
        ({"tasks": [REFUND, {"name": "track"}]}, 'task "track": only in B'),
        ({"deadline_s": 10}, 'deadline: "30s" in A, "10s" in B'),
        ({"stages": [stage(rate=20)]}, 'stage "peak", rate: 10 in A, 20 in B'),
        ({"stages": [stage(), stage("more")]}, 'number of stages ("more"): 1 in A, 2 in B'),
        (
            {"stages": [stage(faults=[fault()])]},
            'stage "peak", fault 1 (status 503 on orders): only in B',
        ),
        ({"command": "signoff"}, 'command: "run" in A, "signoff" in B'),
        ({"workflows": ["buy"]}, 'the locustfile\'s workflows: not set in A, ["buy"] in B'),
    ],
)
def test_each_difference_is_named(changed, named):
    assert differences(run(), run(**changed), NAMES) == [named]


def test_a_faults_own_key_is_named():
    runs = (run(stages=[stage(faults=[fault(probability=p)])]) for p in (0.1, 0.2))
    assert differences(*runs, NAMES) == [
        'stage "peak", fault 1 (status 503 on orders), probability: 0.1 in A, 0.2 in B'
    ]


def test_a_changed_check_file_shows_though_the_profiles_read_alike():
    (found,) = differences(*(run(hashes={"tasks": own}) for own in "xy"), NAMES)
    assert found.startswith("a file that the profile names")


def test_long_values_are_cut_around_the_place_where_they_part():
    runs = (run([REFUND | {"turns": [{"say": "x" * 500 + end}]}]) for end in ("yes", "no"))
    (found,) = differences(*runs, NAMES)
    assert 'xyes"' in found and 'xno"' in found and len(found) < 200


def test_targets_and_seeds_are_shown_and_not_refused():
    runs = [run(profile={"target": {"model": name}}, seed=n) for n, name in enumerate("st")]
    assert differences(*runs, NAMES) == []
    assert set_up_changes(*runs, NAMES) == [
        'target.model: "s" in A, "t" in B',
        "seed: 0 in A, 1 in B",
    ]


def test_a_run_that_was_cut_short_was_not_given_other_work():
    whole, cut = run(stages=[stage(), stage("more")]), run(events=[Problem(1, "Stopped.")])
    assert differences(whole, cut, NAMES) == []


def test_sign_offs_are_held_to_their_block_and_not_to_the_stages_that_came_of_it():
    def signoff(rate, stages=None, **fields):
        return run(stages=stages, command="signoff", profile={"signoff": {"rate": rate}}, **fields)

    adapted = [stage(rate=10.7, faults=[fault(probability=0.3)]), stage("search 20/s")]
    assert differences(signoff(10), signoff(10, adapted), NAMES) == []
    assert differences(signoff(10), signoff(20), NAMES) == ["signoff.rate: 10 in A, 20 in B"]
    from_environment = (signoff("${RATE}", production=rate) for rate in (10, 20))
    assert differences(*from_environment, NAMES) == ["production load: 10 in A, 20 in B"]
