"""What is said about shipping a guard. test_real_nginx.py loads the configuration."""

import re

import pytest
from ruamel.yaml import YAML

from loadgen.analysis.calls.attempts import group_calls
from loadgen.analysis.shipping.endpoints import UNKNOWN_HOST, UNKNOWN_PATH
from loadgen.analysis.shipping.ship import how_to_ship
from loadgen.failures import FailureKind
from loadgen.profile.models.guards import Guards
from tests.analysis.builders import build_run, call, task
from tests.harness import ROOT

NO_CALLS = group_calls(build_run())
ORDERS = {"listen": "9102", "upstream": "https://orders.test/v2"}
BUSY = {"error": "HTTP 503", "status": 503}


def ship(dependency=ORDERS, calls=NO_CALLS, name="orders", **guards):
    return how_to_ship(name, Guards(**guards or {"concurrency": 2}), dependency, calls)


def cluster_of(shipping):
    return YAML(typ="safe").load(shipping.configs[1].text)["static_resources"]["clusters"][0]


def calls_of(attempts):
    """For 12 tasks whose one call is made of these attempts, each 1 s long, with no wait."""
    tasks = [task(f"t{n}", 20 * n, 15) for n in range(12)]
    calls = [
        call(each.id, each.scheduled_s + place, 1.0, key=each.id, **fields)
        for each in tasks
        for place, fields in enumerate(attempts)
    ]
    return group_calls(build_run(tasks, calls))


def changes(attempts, **guards):
    return " ".join(ship(calls=calls_of(attempts), **guards).agent_changes)


@pytest.mark.parametrize("guards", [{"retry_budget": 0}, {"dedupe": True}])
def test_a_guard_that_no_proxy_has_gets_no_configuration_or_is_said_to_be_left_out(guards):
    alone, mixed = ship(**guards), ship(concurrency=2, **guards)
    assert alone.configs == []
    assert alone.not_carried == mixed.not_carried == list(guards)
    assert "must go in the agent" in alone.notes[0]
    assert "only a part" in mixed.notes[1]
    assert mixed.configs == ship().configs


def test_only_nginx_carries_a_retry_budget_and_only_if_the_sdk_counted_every_retry():
    by_sdk = [BUSY | {"sdk_retry": n} for n in range(3)]
    alone = ship(calls=calls_of(by_sdk), retry_budget=0.1)
    assert ([config.proxy for config in alone.configs], alone.not_carried) == (["nginx"], [])
    envoy = ship(calls=calls_of(by_sdk), retry_budget=0.1, concurrency=2).configs[1]
    assert "leaves out `retry_budget`" in " ".join(envoy.notes)
    for attempts in (by_sdk * 2, [BUSY] * 3):
        assert ship(calls=calls_of(attempts), retry_budget=0.1).configs == []


def test_an_mcp_server_is_warned_that_its_streams_take_slots():
    assert "event stream" in ship(ORDERS | {"kind": "mcp"}).notes[-1]
    assert "event stream" not in ship(ORDERS | {"kind": "http"}).notes[-1]


def test_the_guide_shows_what_is_printed():
    text = ship(concurrency=3, queue=3, cancel=True).configs[0].text
    guide = (ROOT / "docs/guides/ship-a-guard.md").read_text()
    assert re.search(r"(?s)```\n( +location .*?)```", guide)[1] in text


def test_nginx_needs_lua_only_for_a_queue():
    for guards, lua in (({"queue": 0}, False), ({"queue": 1}, True), ({}, True)):
        nginx = ship(concurrency=2, **guards).configs[0]
        assert ("lua" in nginx.text) == ("Lua" in " ".join(nginx.notes)) == lua
        assert nginx.text.startswith("# Open-source nginx has no queue") == lua


@pytest.mark.parametrize(
    ("guards", "limits"),
    [
        ({"concurrency": 2, "queue": 5}, {"max_connections": 2, "max_pending_requests": 5}),
        ({"concurrency": 2, "queue": 0}, {"max_requests": 2}),
        ({"concurrency": 2}, {"max_connections": 2}),
        ({"cancel": True}, {}),
    ],
)
def test_envoy_has_these_limits_and_none_of_its_defaults(guards, limits):
    (thresholds,) = cluster_of(ship(**guards))["circuit_breakers"]["thresholds"]
    assert len(thresholds) == 3
    assert {key: value for key, value in thresholds.items() if value < 10**9} == limits


def test_envoy_checks_the_certificate_against_the_name_or_the_address():
    for host, sni, kind in (("a.test", "a.test", "DNS"), ("[::1]", None, "IP_ADDRESS")):
        cluster = cluster_of(ship({"listen": "1", "upstream": f"https://{host}"}))
        tls = cluster["transport_socket"]["typed_config"]
        wanted = tls["common_tls_context"]["validation_context"]["match_typed_subject_alt_names"]
        assert tls.get("sni") == sni
        assert wanted == [{"san_type": kind, "matcher": {"exact": host.strip("[]")}}]


@pytest.mark.parametrize(
    ("upstream", "shown", "note"),
    [
        ("https://sesame:sesame@a.test/v1", "a.test", "The login"),
        ("https://me:[hidden]@a.test/v1", "a.test", "The login"),
        ("https://a.test/v1?k=sesame#sesame", "a.test", "The query"),
        ("https://a.test/[hidden]/v1", UNKNOWN_PATH, "path"),
        ("https://a.test/${TENANT}", UNKNOWN_PATH, "path"),
        ("${URL}", UNKNOWN_HOST, "does not hold"),
        ("${URL:-http://a.test}", UNKNOWN_HOST, "does not hold"),
        ("http://a.test:${PORT}", UNKNOWN_HOST, "does not hold"),
        ("http://${HOST}/v1", UNKNOWN_HOST, "does not hold"),
        ("http://a.test;sesame{/", UNKNOWN_HOST, "does not hold"),
        ("http://[fe80::1%sesame]/", UNKNOWN_HOST, "does not hold"),
        (None, UNKNOWN_HOST, "no real upstream"),
    ],
)
def test_a_secret_or_unknown_part_of_the_url_is_left_out_and_named(upstream, shown, note):
    shipping = ship({"listen": "9102", "upstream": upstream})
    assert "sesame" not in repr(shipping)
    assert [shown in config.text for config in shipping.configs] == [True, True]
    assert note in shipping.notes[0]


def test_text_from_the_profile_cannot_change_the_shape_of_a_file():
    odd = "/a;}\"'$b{\\\x1b\u202e"
    dependency = {"listen": "1; }", "upstream": f"https://bücher.test{odd}"}
    shipping = ship(dependency, name="a\n}")
    for config, usual in zip(shipping.configs, ship().configs, strict=True):
        assert "xn--bcher-kva.test" in config.text
        assert re.findall(r"[^\w ./%-]", config.text, re.ASCII) == re.findall(
            r"[^\w ./%-]", usual.text
        )
    assert "Replace 127.0.0.1:8080" in shipping.notes[0]


def test_the_sdk_setting_is_named_only_where_an_sdk_counted_the_attempts():
    by_sdk = [BUSY | {"sdk_retry": n} for n in range(3)]
    assert "up to 3 attempts" in changes(by_sdk)
    assert "by 2 and not by 3" in changes(by_sdk)
    assert "up to 9 attempts, and 9.0 on average. The SDK makes 3" in changes(by_sdk * 3)
    assert "Allow 3 in all" in changes([BUSY] * 5)
    assert "max_retries" not in changes([BUSY] * 5)


def test_a_timeout_and_backoff_are_advised_only_on_evidence():
    gave_up = {"error": "timed out", "failure": FailureKind.TIMEOUT}
    assert "after about 1 s and sent the call again, 24 times" in changes([gave_up, gave_up, {}])
    assert "gave up" not in changes([BUSY, BUSY, {}])
    assert "double the wait" in changes([BUSY, BUSY, {}])
    assert changes([{}], retry_budget=0.1) == ""
    assert changes([{}]).startswith('Put a semaphore of 2 around calls to "orders"')


@pytest.mark.parametrize(
    ("keys", "said"),
    [((None, None), "no idempotency key"), ("ab", "a new idempotency key"), ("aa", "the same")],
)
def test_a_repeated_write_is_told_what_its_key_lacks(keys, said):
    first, second = ({"tool": "refund", "writes": True, "idempotency": key} for key in keys)
    assert changes([first | BUSY, second], dedupe=True).startswith(
        f'"refund" was retried with {said}'
    )
