# yaml-language-server: $schema=../profiles/profile.schema.json
# A pydantic-ai agent, whose model fails now and then.
# It needs `pip install 'pydantic-ai-slim[openai]'`, and `loadgen sandbox` in another terminal.
name: pydantic-ai
deadline: 30s

target: {kind: python, function: "pydantic_ai_agent.py:agent"}

tasks:
  - name: refund
    marks: [order]
    turns:
      - say: "Where is order {{ order }}?"
        expect: [{contains: "{{ order }}"}, {regex: "status is (packed|shipped|delivered)"}]
      - say: "Refund it."
        expect: [{contains: "{{ order }}"}, {contains: status is refunded}]
    expect_calls: [{tool: refund, args: {order: "{{ order }}"}, times: 1}]

dependencies:                   # shop.py points the agent at each `listen`
  model: {kind: openai, listen: "127.0.0.1:9101", upstream: "http://127.0.0.1:8001"}
  orders:
    kind: http
    listen: 127.0.0.1:9102
    upstream: http://127.0.0.1:8002
    tools:
      lookup: {route: "GET /orders/{order}"}
      refund: {route: "POST /refunds", writes: true}

stages:
  - {name: warm, role: warmup, users: 1, tasks: 1}    # SDKs import much at their first call
  - name: flaky model
    rate: 2
    duration: 1m
    faults: [{dependency: model, kind: status, status: 503, probability: 0.1}]

slo: {success: 0.8}
