# yaml-language-server: $schema=profile.schema.json
# Four times the usual load for a moment: does the agent come back? It suits `loadgen sandbox`.
name: spike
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

stages:
  - {name: usual, rate: 30, duration: 1m}
  - {name: spike, role: drill, rate: 120, arrivals: bursty, duration: 20s}
  - {name: after, role: drill, rate: 30, duration: 2m}

slo: {success: 0.95, p95: 8s, recovery: 30s}
