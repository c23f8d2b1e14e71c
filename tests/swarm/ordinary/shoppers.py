"""An ordinary locustfile with a mix of users and tasks. It names no loadgen."""

from locust import FastHttpUser, HttpUser, SequentialTaskSet, constant_pacing, task


class Checkout(SequentialTaskSet):
    @task
    def add(self):
        self.client.post("/add")

    @task
    def pay(self):
        with self.client.post("/pay", catch_response=True) as response:
            assert "paid" in response.text

    @task
    def leave(self):
        self.interrupt()


def browse(user):
    user.client.get("/browse?token=token-in-the-url")
    user.client.get("/browse?token=token-in-the-url")


class Shopper(HttpUser):
    weight = 3
    wait_time = constant_pacing(0.1)
    tasks = {browse: 3, Checkout: 1}

    def on_start(self):
        self.client.post("/shopper/login")

    def on_stop(self):
        self.client.post("/logout")


class Guest(FastHttpUser):
    wait_time = constant_pacing(0.1)

    def on_start(self):
        self.client.post("/guest/login")

    @task
    def search(self):
        self.client.get("/search/500")


class Admin(HttpUser):
    fixed_count = 1
    wait_time = constant_pacing(0.1)

    def on_start(self):
        self.client.post("/admin/login")

    @task
    def audit(self):
        self.client.get("/audit")
