"""An ordinary locustfile with a task for each way in which one can end. It names no loadgen."""

import contextlib
import threading
import time

import gevent
from locust import FastHttpUser, HttpUser, SequentialTaskSet, User, events, task
from locust.exception import RescheduleTask, StopUser

LOCAL = threading.local()


@events.init_command_line_parser.add_listener
def add_options(parser):
    parser.add_argument("--shop-path", env_var="LOCUST_SHOP_PATH", default="/unset")


@events.init.add_listener
def prepare(environment, **_):
    time.sleep(0.3)
    environment.prepared = "/prepared"


@events.test_start.add_listener
def start(environment, **_):
    environment.started_at = environment.host


@events.spawning_complete.add_listener
def never(**_):
    pass


def twice(user):
    user.client.get("/twice")
    user.client.get("/twice")


def server_error(user):
    user.client.get("/500?api_key=key-in-the-url")
    user.client.get("/500?api_key=key-in-the-url")


def excused(user):
    with user.client.get("/404", catch_response=True) as response:
        response.success()


def rejected(user):
    headers = {"Authorization": "Bearer token-of-the-user"}
    with user.client.post("/rejected", headers=headers, catch_response=True) as response:
        response.failure("no refund for token-of-the-user")


def asserts(user):
    with user.client.get("/asserts", catch_response=True) as response:
        assert "refunded" in response.text


def bad_json(user):
    user.client.get("/html").json()


def swallows(user):
    while True:
        with contextlib.suppress(BaseException):
            user.client.get("/swallows/hang")


def tidies(user):
    try:
        user.client.get("/tidies/hang")
    except Exception:
        user.client.get("/never")
    finally:
        user.client.delete("/tidied")


def named(user):
    user.client.get("/orders/17", name="an order")
    user.client.get("/orders/18")


def parallel(user):
    gevent.joinall([gevent.spawn(user.client.get, path) for path in ("/parallel", "/p/500")])


def unreachable(user):
    user.client.get(user.environment.parsed_options.shop_path)


def hides_a_cut(user):
    with contextlib.suppress(Exception):
        list(user.client.get("/cut", stream=True).iter_content())


def cut_body(user):
    user.client.get("/cut")


def hides_an_error(user):
    with contextlib.suppress(KeyError), user.client.get("/", catch_response=True) as response:
        response.json()["refund"]


def gives_up(user):
    with user.client.get("/", catch_response=True):
        raise RescheduleTask


def raises_in_a_greenlet(user):
    gevent.spawn(lambda: user.client.get("/").json()["order"]).join()


SHARED = [twice, server_error, excused, rejected, asserts, bad_json, swallows, tidies, named]
SHARED += [parallel, unreachable, hides_a_cut, cut_body, hides_an_error, gives_up]
SHARED += [raises_in_a_greenlet]


class Checkout(SequentialTaskSet):
    def on_start(self):
        self.client.post("/cart")

    @task
    def pay(self):
        with self.client.post("/pay", catch_response=True):
            self.interrupt()

    def on_stop(self):
        self.client.delete("/cart")


class Slow(HttpUser):
    tasks = [*SHARED, Checkout]

    def on_start(self):
        LOCAL.token = self.client.post("/login").json()["token"]
        self.client.get("/401")
        assert LOCAL.token

    def on_stop(self):
        self.client.post("/logout")

    @task
    def stream(self):
        assert self.environment.started_at == self.host
        assert len(list(self.client.get("/stream", stream=True).iter_lines())) == 4

    @task
    def cut(self):
        list(self.client.get("/cut", stream=True).iter_lines())

    @task
    def reschedules(self):
        self.client.get(self.environment.prepared)
        raise RescheduleTask

    @task
    def stops(self):
        self.client.get("/stops")
        raise StopUser

    @task
    def after_the_stop(self):
        assert LOCAL.token
        self.client.get("/after")


class Fast(FastHttpUser):
    tasks = SHARED


class Own(User):
    @task
    def own_success(self):
        with self.environment.events.request.measure("grpc", "Ask"):
            time.sleep(0.01)

    @task
    def own_failure(self):
        self.environment.events.request.fire(
            request_type="grpc",
            name="Ask",
            response_time=5,
            response_length=0,
            exception=KeyError(),
        )
