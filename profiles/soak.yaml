# yaml-language-server: $schema=profile.schema.json
# Four hours of steady users. Each hour must meet the SLO, so a slow decline cannot hide in the
# average. It suits `loadgen sandbox`.
name: soak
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
  - {name: warm, role: warmup, users: {from: 1, to: 20}, duration: 1m}
  - {name: hour 1, users: 20, duration: 1h}
  - {name: hour 2, users: 20, duration: 1h}
  - {name: hour 3, users: 20, duration: 1h}
  - {name: hour 4, users: 20, duration: 1h}

slo: {success: 0.95, p99: 10s}
