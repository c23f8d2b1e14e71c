# yaml-language-server: $schema=profile.schema.json
# A ten-second check that the agent works under a little load. Start here.
# As written it suits `loadgen sandbox`; for your own agent, change `target` and `tasks`.
name: smoke
deadline: 10s

target:
  kind: http
  url: http://127.0.0.1:8000/chat
  # headers: {Authorization: "Bearer ${AGENT_KEY}"}
  body: {conversation: "{{ task_id }}", message: "{{ message }}"}
  answer: reply                 # where the answer is in the JSON reply

tasks:
  - name: track
    weight: 3
    marks: [order]              # a fresh value for each task, which no cache has seen
    turns:
      - say: "Where is order {{ order }}?"
        expect:                 # ask for something that only real work can give
          - contains: "{{ order }}"
          - regex: status is (packed|shipped|delivered)
  - name: refund
    marks: [order]
    turns:
      - say: "Where is order {{ order }}?"
      - say: "Refund it."
        expect: [{contains: "{{ order }}"}, {contains: status is refunded}]

stages:
  - {name: smoke, rate: 15, duration: 10s}

slo: {success: 0.9, p90: 3s}
