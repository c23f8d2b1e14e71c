"""An ordinary locustfile whose every task returns well, though the server fails."""

from concurrent.futures import ThreadPoolExecutor

import requests
from locust import HttpUser, TaskSet, task


class Chat(TaskSet):
    def on_start(self):
        if not self.client.post("/500", name="open").ok:
            self.interrupt()

    @task
    def say(self):
        self.client.post("/say")


class Common(HttpUser):
    weight = 4
    tasks = [Chat]

    def on_start(self):
        self.pool = ThreadPoolExecutor(1)
        self.pool.submit(int).result()

    @task
    def bare(self):
        requests.get(f"{self.host}/500")

    @task
    def pooled(self):
        self.client.get("/health")
        self.pool.submit(self.client.get, "/500", name="pooled").result()


class Rare(HttpUser):
    @task
    def health(self):
        self.client.get("/health")
