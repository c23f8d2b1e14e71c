# The demo's profile. The demo fills in its name and addresses before it is read.
name: $name
seed: 7
deadline: 4s
target: {kind: http, url: "$agent/chat", answer: reply}
tasks:
  - name: refund
    marks: [order]
    turns:
      - say: "Where is order {{ order }}?"
        expect: [{contains: "{{ order }}"}, {regex: "status is (packed|shipped|delivered)"}]
      - say: "Refund it."
        expect: [{contains: "{{ order }}"}, {contains: status is refunded}]
    expect_calls: [{tool: refund, args: {order: "{{ order }}"}, times: 1}]
dependencies:
  model: {kind: openai, listen: $model_port, upstream: "$model"}
  orders:
    kind: http
    listen: $tools_port
    upstream: $tools
    tools:
      lookup: {route: "GET /orders/{order}"}
      refund: {route: "POST /refunds", writes: true}
stages:
  - {name: alone, role: baseline, users: 10, tasks: 50}
  - {name: peak, rate: 18, arrivals: constant, duration: 6s}
  - name: flaky tools
    rate: 18
    arrivals: constant
    duration: 6s
    faults:
      - {dependency: orders, tool: refund, kind: lost_reply, probability: 0.25}
  - name: slow model
    role: drill
    rate: 18
    arrivals: constant
    duration: 13s
    faults: [{dependency: model, kind: latency, delay: 600ms, after: 0.5s, for: 3.5s}]
benchmark: {name: a simulated benchmark, completion: 0.91}
slo: {success: 0.8, p90: 3s, recovery: 6s}
cost:
  prices: {model: {input: 3, output: 15}}
  tasks_per_day: 100000
# The target shares this machine, and a hiccup of a tenth of a second does not change the story.
generator: {max_lag: 250ms}
