"""Workflows written in Python, for tasks that branch or compute. They replace the profile's tasks.

loadgen run profiles/smoke.yaml --locustfile locustfiles/workflow.py
locust -f locustfiles/workflow.py --headless --loadgen-profile profiles/smoke.yaml
"""

import re

from locust import task

from loadgen.swarm import AgentUser

STATUS = re.compile(r"status is (packed|shipped|delivered)")


class Shopper(AgentUser):
    @task(3)
    def track_orders(self) -> None:
        for _ in range(self.depth or self.random.randint(1, 3)):
            order = self.mark()
            answer = self.say(f"Where is order {order}?")
            self.check(order in answer.text, "the answer names the order")
            self.check(bool(STATUS.search(answer.text)), "the answer gives its status")

    @task
    def refund_unless_delivered(self) -> None:
        order = self.mark()
        answer = self.say(f"Where is order {order}?")
        status = STATUS.search(answer.text)
        assert status, "the answer gives the order's status"
        if status[1] == "delivered":
            return
        self.think(self.random.uniform(0.1, 0.3))
        assert f"{order}, status is refunded" in self.say("Refund it.").text
