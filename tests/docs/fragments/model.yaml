# The YAML that the docs give within sentences, for a model.
target:
  kind: responses
  url: http://127.0.0.1:8001/v1
  model: simulated
  stream: false
  body: {store: false, include: [reasoning.encrypted_content]}
  auth: {command: [program, argument], every: 5m}
  tools:
    lookup:
      description: Look up an order.
      parameters: &order {type: object, properties: {order: {type: string}}, required: [order]}
      stub: {reply: {order: "{{ order }}"}, latency: {mean: 2s}}
    refund:
      description: Refund an order.
      parameters: *order
      stub: {reply: {order: "{{ order }}"}, latency: {median: 2s, p95: 6s}}
tasks:
  - name: refund
    marks: [order]
    turns: [{say: "Where is order {{ order }}?"}, {say: Refund it.}]
    expect_order: [lookup, refund]
stages:
  - {name: few, users: 4, tasks: 4}
benchmark: {name: vendor suite, completion: 0.91}
slo: {ttft_p95: 800ms, token_p95: 50ms}
