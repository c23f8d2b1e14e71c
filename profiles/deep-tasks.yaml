# yaml-language-server: $schema=profile.schema.json
# Long conversations: success against depth, at a steady number of users.
# It suits `loadgen sandbox`; add `--window 1000` to see it forget the order.
name: deep-tasks
deadline: 5m

target:
  kind: http
  url: http://127.0.0.1:8000/chat
  answer: reply

tasks:
  - name: long conversation
    marks: [order]
    turns:
      - say: "My order is {{ order }}."
      - vars: {notes: {words: 20}}
        say: "Note {{ turn }}: {{ notes }}"
        repeat: 8               # a stage's `depth` stretches this turn
      - say: "Where is my order?"
        expect: [{contains: "{{ order }}"}, {regex: "status is (packed|shipped|delivered)"}]

stages:
  - {name: 10 turns, users: 20, tasks: 200, depth: 10}
  - {name: 50 turns, users: 20, tasks: 200, depth: 50}
  - {name: 100 turns, users: 20, tasks: 200, depth: 100}

slo: {success: 0.9}
