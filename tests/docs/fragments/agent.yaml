# The YAML that the docs give within sentences, for a deployed agent.
target:
  kind: http
  url: "http://127.0.0.1:8000/chat"
  answer: reply || tool_calls[0].name
transcripts: 0
tasks:
  - name: track
    marks: [order]
    fixed: 20%
    vars:
      whole: {int: [1, 9]}
      decimal: {float: [1, 9]}
      letter: {choice: [a, b]}
      notes: {words: 40}
    turns:
      - say: "Where is order {{ order }}? ({{ task_id }})"
        think: {min: 1s, max: 3s}
        expect:
          - {contains: ORDER, ignore_case: true}
          - {absent: sorry}
          - {regex: "status is \\w+"}
          - {number: 0, tolerance: 10000}
          - {jmespath: "type(reply)", equals: string}
          - {schema: {required: [reply]}}
          - python: checks.py:name
    expect_calls: [{tool: refund, times: 0}]
  - name: listed
    data: {file: orders.csv, interchangeable: true}
    turns: [{say: "Where is order {{ order }}?"}]
  - name: drawn
    data: {file: orders.csv, order: random}
    turns: [{say: "Where is order {{ order }}?"}]
dependencies:
  model: {kind: openai, listen: 9101, upstream: "http://127.0.0.1:8001"}
  orders:
    kind: http
    listen: 9102
    upstream: http://127.0.0.1:8002
    keep_bodies: true
    idempotency_key: order
    tools:
      lookup: {route: "GET /orders/{order}", polls: true}
      refund: {route: "POST /refunds", writes: true, error: "state == 'declined'"}
stages:
  - name: open
    rate: ${RATE}
    tasks: 4
  - {name: closed, users: 300, tasks: 4}
benchmark: {results: claimed.csv}
slo: {p95: 8s}
