# yaml-language-server: $schema=profile.schema.json
# Production load for five minutes, beside the same tasks with no load. It suits `loadgen sandbox`.
name: production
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
        think: {median: 2s, p95: 6s}
        expect: [{contains: "{{ order }}"}, {contains: status is refunded}]

stages:
  - {name: alone, role: baseline, users: 2, tasks: 100}
  - {name: warm, role: warmup, rate: {from: 1, to: 30}, duration: 30s}
  - {name: peak, rate: 30, duration: 5m}

benchmark: {name: your benchmark, completion: 0.91}
slo: {success: 0.95, p95: 8s, silent_failures: 0.02}
cost: {tasks_per_day: 100000}
