target:
  kind: http
  url: http://127.0.0.1:8000/chat
  body: {conversation: "{{ task_id }}", message: "{{ message }}"}
  answer: reply

tasks:
  - name: order
    vars:
      count: {int: [2, 500]}
    turns:
      - say: "I want {{ count }} mugs."
      - say: "What is my total?"
        expect: [{number: "{{ count * 12 }}"}]

stages:
  - {name: alone, role: baseline, users: 1, tasks: 30}
  - {name: peak, rate: 40, duration: 15s}

slo: {success: 0.9, p90: 2s}
