# yaml-language-server: $schema=profile.schema.json
# Does the candidate with the better benchmark score still win in production? Run it on each, then
# `loadgen compare` the two. It suits: loadgen sandbox --tools-url http://127.0.0.1:9102
# For A, precise but forgetful and trusting, add: --slip-rate 0.005 --window 300
# For B, sloppier but wary and with a long memory: --slip-rate 0.04 --no-trust
name: candidates
deadline: 2m

target:
  kind: http
  url: http://127.0.0.1:8000/chat
  answer: reply

tasks:
  - name: track
    weight: 2
    marks: [order]
    turns:
      - vars: {notes: {words: 10}}
        say: "Note {{ turn }}: {{ notes }}"
        repeat: 1               # a stage's `depth` stretches this turn
      - say: "Where is order {{ order }}?"
        expect: [{contains: "{{ order }}"}, {regex: "status is (packed|shipped|delivered)"}]
  - {name: remember, probe: retention}

dependencies:
  orders:
    kind: http
    listen: 127.0.0.1:9102
    upstream: http://127.0.0.1:8002
    tools:
      lookup: {route: "GET /orders/{order}"}

stages:
  - {name: benchmark, role: baseline, users: 4, tasks: 400, depth: 2}
  - name: production
    users: 20
    tasks: 400
    depth: 25
    faults: [{dependency: orders, kind: corrupt, field: order, probability: 0.2}]

slo: {success: 0.85}
