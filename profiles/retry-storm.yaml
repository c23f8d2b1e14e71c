# yaml-language-server: $schema=profile.schema.json
# Flaky tools, then a slow model: do the agent's retries double its writes, or keep it down?
# It suits: loadgen sandbox --model-url http://127.0.0.1:9101 --tools-url http://127.0.0.1:9102
# Add `--policy blind` to that to see a storm.
name: retry-storm
deadline: 30s

target:
  kind: http
  url: http://127.0.0.1:8000/chat
  answer: reply

tasks:
  - name: track
    weight: 3
    marks: [order]
    turns:
      - say: "Where is order {{ order }}?"
        expect: [{contains: "{{ order }}"}, {regex: "status is (packed|shipped|delivered)"}]
  - name: refund
    marks: [order]
    turns:
      - say: "Where is order {{ order }}?"
      - say: "Refund it."
        expect: [{contains: "{{ order }}"}, {contains: status is refunded}]
    expect_calls: [{tool: refund, args: {order: "{{ order }}"}, times: 1}]

dependencies:                   # the agent's base URLs must point at each `listen`
  model: {kind: openai, listen: "127.0.0.1:9101", upstream: "http://127.0.0.1:8001"}
  orders:
    kind: http
    listen: 127.0.0.1:9102
    upstream: http://127.0.0.1:8002
    tools:
      lookup: {route: "GET /orders/{order}"}
      refund: {route: "POST /refunds", writes: true}

stages:
  - {name: calm, rate: 50, duration: 30s}
  - name: flaky tools
    rate: 50
    duration: 30s
    faults:
      - {dependency: orders, tool: refund, kind: lost_reply, probability: 0.1}
      - {dependency: orders, kind: status, status: 429, retry_after: 1s, probability: 0.03}
  - name: slow model
    role: drill
    rate: 50
    duration: 90s
    faults: [{dependency: model, kind: latency, delay: 1s, after: 15s, for: 10s}]

slo: {success: 0.95, p95: 8s, amplification: 1.5, recovery: 30s}
