"""`--fail-fast` in whole runs, against the agent's own ledger."""

import pytest
from aiohttp import ClientSession, web

import loadgen as api
from tests.harness import ECHO_TASK, Echo, free_port, loadgen, profile_for, run, write_profile

SLO = {"success": 0.99}


class Flawed(Echo):
    """Answers 3 in every 20 of its requests wrongly, once the first `sound` are past."""

    def __init__(self, sound=0):
        super().__init__()
        self.sound, self.cleaned = sound, 0

    async def handle(self, request):
        if request.method == "DELETE":
            self.cleaned += 1
            return web.json_response({})
        number = len(self.ledger) - self.sound
        reply = await super().handle(request)
        if number >= 0 and number % 20 in (2, 9, 15):
            return web.json_response({"reply": "no"})
        return reply


@pytest.mark.slow
def test_an_85_percent_agent_fails_within_300_of_2000_tasks(tmp_path, serve):
    agent = Flawed()
    url = serve(agent.handle)
    stages = [
        {"name": "peak", "rate": 25, "tasks": 2000},
        {"name": "closed", "users": 2, "tasks": 50},
        {"name": "soak", "rate": 5, "duration": "1h"},
    ]
    task = ECHO_TASK | {"cleanup": [{"method": "DELETE", "url": url}]}
    profile = profile_for(url, stages, slo=SLO | {"p50": "20s"}, tasks=[task])
    ran = run(tmp_path, profile, "--fail-fast", "--processes", 2)
    summary, sent = ran.summary, len(agent.ledger)
    assert (ran.code, summary["verdict"]) == (1, "fail")
    assert sent <= 300 and sent == summary["tasks"]["scheduled"] == agent.cleaned
    assert 'FAIL is certain: success in "peak" was missed' in ran.words
    assert "closed model" not in ran.words  # that stage never ran
    assert summary["reasons"][0].startswith('Success in "peak" missed')
    assert summary["reasons"][1].startswith("Stopped early by --fail-fast")
    assert "pass" not in {each["result"] for each in summary["objectives"]}
    left = f'the rest of "peak" (it ran {sent} of its 2,000 tasks); "closed"; "soak".'
    assert summary["not_tested"][0].endswith(left)

    (ran.folder / "summary.json").unlink()
    again = loadgen("report", ran.folder)
    assert (again.code, ran.summary) == (1, summary)
    for name in ("report.html", "report.md", "junit.xml"):
        assert "Stopped early by" in (ran.folder / name).read_text()


@pytest.mark.slow
def test_a_good_agent_runs_to_the_end_in_spite_of_a_bad_warm_up(tmp_path, serve):
    agent = Echo()

    async def cold(request):
        reply = await agent.handle(request)
        return web.Response(status=503) if len(agent.ledger) <= 60 else reply

    stages = [
        {"name": "warm", "role": "warmup", "users": 2, "tasks": 60},
        {"name": "peak", "rate": 50, "tasks": 120},
    ]
    path = write_profile(tmp_path, profile_for(serve(cold), stages, slo={"success": 0.9}))
    result = api.run(path, out=tmp_path / "out", fail_fast=True)
    assert (result.verdict, len(agent.ledger)) == ("pass", 180)


@pytest.mark.slow
def test_the_first_duplicate_write_stops_the_run(tmp_path, serve):
    listen, refunds, tasks = f"127.0.0.1:{free_port()}", [], []

    async def shop(request):
        refunds.append(await request.json())
        return web.json_response({"refund": len(refunds)})

    async def agent(request):
        message = (await request.json())["message"]
        tasks.append(message)
        times = 2 if len(tasks) == 5 else 1
        async with ClientSession() as client:
            for _ in range(times):
                await client.post(f"http://{listen}/refunds", json={"order": message})
        return web.json_response({"reply": message})

    tools = {"refund": {"route": "POST /refunds", "writes": True}}
    orders = {"kind": "http", "listen": listen, "upstream": serve(shop), "tools": tools}
    stages = [{"name": "peak", "rate": 5, "tasks": 500}]
    profile = profile_for(serve(agent), stages, slo=SLO, dependencies={"orders": orders})
    result = api.run(write_profile(tmp_path, profile), out=tmp_path / "out", fail_fast=True)
    assert (result.exit_code, result.summary["duplicate_writes"]) == (1, 1)
    assert len(refunds) == len(tasks) + 1 < 100
    assert result.reasons[0].startswith("The agent made 1 duplicate write with refund")
    assert result.reasons[1].endswith("its first duplicate write, with refund.")


@pytest.mark.slow
def test_a_sign_off_stops_in_production_and_claims_no_capacity(tmp_path, serve):
    agent = Flawed(sound=10)
    signoff = {"rate": 25, "stage": "60s", "baseline_tasks": 10}
    profile = profile_for(serve(agent.handle), [], slo=SLO, signoff=signoff)
    del profile["stages"]
    ran = run(tmp_path, profile, "--fail-fast", verb="signoff")
    summary = ran.summary
    assert (ran.code, summary["verdict"], summary["capacity"]) == (1, "fail", None)
    assert summary["stages"][-1]["name"] == "production"
    assert summary["tasks"]["scheduled"] <= 300
    assert 'the rest of "production"' in summary["not_tested"][0]
    assert summary["not_tested"][0].endswith("the capacity search.")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "options", "said"),
    [({}, [], "has no `slo`, so --fail-fast"), ({"slo": SLO}, ["--web"], "not go with --web")],
)
def test_it_is_refused_where_it_could_do_nothing(tmp_path, serve, more, options, said):
    agent = Echo()
    profile = profile_for(serve(agent.handle), [{"name": "a", "users": 1, "tasks": 1}], **more)
    ran = run(tmp_path, profile, "--fail-fast", *options)
    assert (ran.code, agent.ledger) == (2, []) and said in ran.words


def test_the_api_takes_only_true_or_false(tmp_path):
    with pytest.raises(api.BadInput, match="fail_fast is 'no'"):
        api.run(tmp_path / "profile.yaml", fail_fast="no")
