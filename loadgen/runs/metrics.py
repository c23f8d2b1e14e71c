"""Serves the live figures of a run as a Prometheus endpoint."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager

from aiohttp import web
from msgspec.structs import asdict
from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

from loadgen.analysis.live.monitor import LiveFigures
from loadgen.profile.models.dependencies import split_address
from loadgen.runs.processes.launch import free_port

_QUANTILES = {"p50": "0.5", "p90": "0.9", "p95": "0.95", "p99": "0.99", "p999": "0.999"}


def _metric(
    name: str, kind: str, meaning: str, label: str | None, values: Mapping[str, float | None]
) -> Metric:
    """A metric with a sample for each value of its label. What was not measured has no sample."""
    # The library adds `_total` to a counter's name itself.
    metric = Metric(f"loadgen_{name}".removesuffix("_total"), meaning, kind)
    for label_value, value in values.items():
        if value is not None:
            metric.add_sample(f"loadgen_{name}", {label: label_value} if label else {}, value)
    return metric


def _unlabelled(name: str, kind: str, meaning: str, value: float | None) -> Metric:
    return _metric(name, kind, meaning, None, {"": value})


def _seconds(value_ms: float | None) -> float | None:
    return None if value_ms is None else value_ms / 1000


def _guard_attempts(figures: LiveFigures) -> Metric:
    meaning = "Attempts that met guards, by what became of them."
    metric = Metric("loadgen_guard_attempts", meaning, "counter")
    for name, counts in figures.guards.items():
        for result, count in asdict(counts).items():
            labels = {"dependency": name, "result": result}
            metric.add_sample("loadgen_guard_attempts_total", labels, count)
    return metric


def _metrics_of(figures: LiveFigures) -> Iterator[Metric]:
    load = figures.load
    yield _metric(
        "tasks_total",
        "counter",
        "Tasks of the load stages that have ended.",
        "outcome",
        {name: count for name, count in asdict(load.tasks).items() if name != "scheduled"},
    )
    yield _unlabelled("tasks_in_flight", "gauge", "Tasks in flight.", figures.in_flight)
    yield _metric(
        "success_ratio",
        "gauge",
        "The production success rate, and the ends of its 95% interval.",
        "estimate",
        asdict(load.success),
    )
    yield _unlabelled("benchmark_ratio", "gauge", "The claimed benchmark score.", figures.claim)
    yield _metric(
        "latency_seconds",
        "summary",
        "End-to-end latency of the load stages' tasks.",
        "quantile",
        {share: _seconds(getattr(load.latency_ms, name)) for name, share in _QUANTILES.items()},
    )
    yield _metric(
        "amplification",
        "gauge",
        "Attempts a call that the agent offered, of the latest calls.",
        "dependency",
        figures.amplification,
    )
    yield _metric(
        "storm",
        "gauge",
        "1 while a dependency is in a retry storm.",
        "dependency",
        {name: int(name in figures.storms) for name in figures.amplification},
    )
    yield _guard_attempts(figures)
    yield _unlabelled(
        "spend_total", "counter", "Spend so far, in the profile's currency.", figures.spent
    )
    yield _metric(
        "lag_seconds",
        "gauge",
        "p95 lag of loadgen's own event loops, over the last seconds.",
        "process",
        {
            "generator": _seconds(figures.generator_lag_ms),
            "gateway": _seconds(figures.gateway_lag_ms),
        },
    )
    yield _unlabelled("simulated", "gauge", "1 if the target is simulated.", int(figures.simulated))


class Metrics(Collector):
    """A `View` of the run that keeps its newest figures for Prometheus to scrape."""

    def __init__(self) -> None:
        self._figures: LiveFigures | None = None
        self._registry = CollectorRegistry()
        self._registry.register(self)

    @property
    def text(self) -> str:
        """The newest figures in Prometheus's text format."""
        return generate_latest(self._registry).decode()

    def say(self, text: str) -> None:
        pass

    def show(self, figures: LiveFigures) -> None:
        self._figures = figures

    def collect(self) -> Iterator[Metric]:
        if self._figures is not None:
            yield from _metrics_of(self._figures)


@asynccontextmanager
async def serving(address: str) -> AsyncIterator[Metrics]:
    metrics = Metrics()

    async def scrape(_: web.Request) -> web.Response:
        content_type = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=metrics.text.encode(), headers={"content-type": content_type})

    host, port = split_address(address)
    app = web.Application()
    app.router.add_get("/metrics", scrape)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, free_port(host, port, "--metrics")).start()
        yield metrics
    finally:
        await runner.cleanup()
