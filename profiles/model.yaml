# yaml-language-server: $schema=profile.schema.json
# A model with tools and no agent of your own: loadgen runs the loop. Without `tools` it is a
# plain test of a chat endpoint. It suits `loadgen sandbox`.
name: model
deadline: 30s

target:
  kind: openai
  url: http://127.0.0.1:8001/v1
  model: simulated
  # api_key: ${OPENAI_API_KEY}
  system: You are the support agent of a shop.
  timeout: 10s
  retry: {attempts: 3, backoff: 500ms, budget: 0.1}
  tools:
    lookup:
      description: Look up an order.
      parameters: &order {type: object, properties: {order: {type: string}}, required: [order]}
      http: GET http://127.0.0.1:8002/orders/{order}
    refund:
      description: Refund an order.
      parameters: *order
      stub: {reply: {order: "{{ order }}", status: refunded}, latency: {median: 80ms, p95: 300ms}}
      writes: true

tasks:
  - name: refund
    marks: [order]
    turns:
      - say: "Where is order {{ order }}?"
      - say: "Refund it."
        expect: [{contains: "{{ order }}"}, {contains: status is refunded}]
    expect_calls: [{tool: refund, args: {order: "{{ order }}"}, times: 1}]

stages:
  - {name: steady, rate: 20, duration: 1m}

slo: {success: 0.95, p95: 8s, ttft_p95: 1s, tool_failures: 0.01}
