# yaml-language-server: $schema=profile.schema.json
# Long conversations: success against depth, at a steady number of users.
# It suits `loadgen sandbox`; add `--slip-rate 0.002` to see small errors compound.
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
      - say: "My reference is {{ order }}."
      - vars: {notes: {words: 30}}
        say: "Note {{ turn }}: {{ notes }}"
        repeat: 8               # a stage's `depth` stretches this turn
      - say: "What was my reference?"
        expect: [{contains: "{{ order }}"}]

stages:
  - {name: 10 turns, users: 20, tasks: 200, depth: 10}
  - {name: 50 turns, users: 20, tasks: 100, depth: 50}
  - {name: 100 turns, users: 20, tasks: 100, depth: 100}

slo: {success: 0.9}
