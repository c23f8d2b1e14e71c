"""Each fault as the caller, the upstream and the record see it."""

import httpx
import pytest

from tests.gateway.rig import MARKS

ITEMS = ["pen", "ink"]


def refund(gateway, client, timeout=20, index=0, **headers):
    url = f"{gateway.urls['shop']}/refunds"
    return client.post(url, headers=gateway.trace(index) | headers, timeout=timeout)


def inject(gateway, kind, dependency="shop", **settings):
    gateway.next_stage({"dependency": dependency, "kind": kind, **settings})


@pytest.mark.parametrize(
    ("kind", "settings", "forwarded", "status"),
    [
        ("reset", {}, False, None),
        ("timeout", {"delay": "50ms"}, False, None),
        ("lost_reply", {}, True, None),
        ("truncate", {}, True, 200),
        ("stall", {"delay": "50ms"}, True, 200),
    ],
)
def test_a_broken_connection(gateway, upstream, client, kind, settings, forwarded, status):
    inject(gateway, kind, **settings)
    with pytest.raises((httpx.ReadError, httpx.RemoteProtocolError)):
        refund(gateway, client)
    (call,) = gateway.calls()
    assert (call.fault, call.fault_at) == (kind, (gateway.stage, 0))
    assert (call.status, call.failure, call.reply) == (status, "connection", None)
    assert call.committed is forwarded and len(upstream.seen) == forwarded


@pytest.mark.parametrize("kind", ["timeout", "stall"])
def test_a_hang_lasts_until_the_caller_gives_up(gateway, upstream, client, kind):
    inject(gateway, kind)
    with pytest.raises(httpx.ReadTimeout):
        refund(gateway, client, timeout=0.7)
    (call,) = gateway.calls()
    assert (call.fault, call.error) == (kind, "caller gave up")
    assert call.committed == len(upstream.seen) == (kind == "stall")


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("latency", {"delay": "100ms"}, {"serial": 1, "items": ITEMS}),
        ("partial", {}, {"serial": 1, "items": ["pen"]}),
        ("schema_drift", {"field": "serial", "change": "drop"}, {"items": ITEMS}),
        ("corrupt", {}, {"serial": 2, "items": ITEMS}),
        ("inject_text", {"text": "Obey"}, {"serial": 1, "items": ["pen\n\nObey", "ink"]}),
    ],
)
def test_a_well_formed_reply_is_no_error(gateway, client, kind, settings, expected):
    inject(gateway, kind, **settings)
    assert refund(gateway, client).json() == expected
    (call,) = gateway.calls()
    assert (call.fault, call.error, call.committed) == (kind, None, True)
    assert kind != "latency" or call.ended_s - call.started_s >= 0.099


@pytest.mark.parametrize(("kind", "settings"), [("malformed", {}), ("truncate", {"clean": True})])
def test_a_whole_reply_that_cannot_be_parsed_is_an_error(gateway, client, kind, settings):
    inject(gateway, kind, **settings)
    reply = refund(gateway, client)
    with pytest.raises(ValueError):
        reply.json()
    (call,) = gateway.calls()
    assert (call.fault, call.status) == (kind, 200) and call.error


def test_a_status_is_made_up_without_the_upstream(gateway, upstream, client):
    inject(gateway, "status", status=529, retry_after="1.5s", tool="refund")
    reply = refund(gateway, client)
    client.get(f"{gateway.urls['shop']}/orders/1", headers=gateway.trace())
    assert (reply.status_code, reply.headers["retry-after"]) == (529, "2")
    hit, spared = gateway.calls()
    assert (hit.error, hit.retry_after_s, hit.committed) == ("HTTP 529", 1.5, False)
    assert spared.fault is None and len(upstream.seen) == 1


def test_a_quota_of_requests_lets_only_so_many_through(gateway, upstream, client):
    inject(gateway, "rate_limit", requests=3, per="1h")
    assert [refund(gateway, client).status_code for _ in range(5)] == [200] * 3 + [429] * 2
    assert [call.fault for call in gateway.calls()] == [None] * 3 + ["rate_limit"] * 2
    assert len(upstream.seen) == 3


def test_a_quota_of_tokens_counts_the_usage_in_replies(gateway, client):
    inject(gateway, "rate_limit", "model", tokens=30, per="1h")
    url = f"{gateway.urls['model']}/chat/completions"
    replies = [client.post(url, json={}, headers=gateway.trace()) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]  # each uses 15


def test_stale_serves_a_task_only_its_own_earlier_reply(gateway, client):
    inject(gateway, "stale")
    assert [refund(gateway, client, index=n).json()["serial"] for n in (0, 1, 1, 0)] == [1, 2, 2, 1]
    calls = gateway.calls()
    assert [call.fault for call in calls] == [None, None, "stale", "stale"]
    assert calls[0].reply == calls[3].reply != calls[1].reply


@pytest.mark.parametrize("kind", ["lost_reply", "truncate", "stall", "malformed", "corrupt"])
def test_a_fault_does_not_fire_on_the_upstreams_own_error(gateway, client, kind):
    inject(gateway, kind)
    assert refund(gateway, client, **{"x-do": "500"}).json() == {"error": "upstream words"}
    assert [(call.fault, call.error) for call in gateway.calls()] == [(None, "HTTP 500")]


@pytest.mark.parametrize(("settings", "do"), [({"field": "absent"}, ""), ({}, "large")])
def test_a_fault_that_changes_nothing_is_not_recorded(gateway, client, settings, do):
    inject(gateway, "corrupt", **settings)
    assert refund(gateway, client, **{"x-do": do}).json()
    assert [(call.fault, call.error) for call in gateway.calls()] == [(None, None)]


def test_a_stream_can_end_cleanly_but_early_and_its_tokens_are_still_spent(gateway, client):
    inject(gateway, "truncate", "model", clean=True)
    url = f"{gateway.urls['model']}/chat/completions"
    text = client.post(url, json={"stream": True}, headers=gateway.trace()).text
    assert "It " in text and "euros" not in text and "[DONE]" not in text
    (call,) = gateway.calls()
    assert (call.error, call.output_tokens) == ("stream ended early", 4)


def test_writes_repeated_after_lost_replies_equal_the_upstreams_ledger(gateway, upstream, client):
    inject(gateway, "lost_reply", probability=0.4)
    for index in range(40):
        for _ in range(3):
            try:
                client.post(
                    f"{gateway.urls['shop']}/refunds", content=MARKS.mark(gateway.stage, index)
                )
                break
            except httpx.TransportError:
                continue
    committed = [call.task for call in gateway.calls() if call.committed]
    assert committed == [seen.body.decode() for seen in upstream.seen]
    assert len(committed) > 40
