# yaml-language-server: $schema=profile.schema.json
# The pre-release programme. See what it will do with: loadgen signoff profiles/signoff.yaml --plan
# It suits: loadgen sandbox --model-url http://127.0.0.1:9101 --tools-url http://127.0.0.1:9102
name: signoff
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

signoff: {rate: 2}              # your production load, in tasks a second

benchmark: {name: your benchmark, completion: 0.91}   # or {results: FILE}
slo:
  success: 0.95
  p95: 8s
  silent_failures: 0.02
  amplification: 1.5
  recovery: 30s
  headroom: 1.5
  cost_per_task: 0.02
  tasks:
    refund: {success: 0.97}
cost:
  prices: {model: {input: 3, output: 15}}             # for a million tokens
  expected_per_task: 0.002
  cap: 500
  tasks_per_day: 100000
