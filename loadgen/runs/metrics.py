"""The live figures of a run as a Prometheus endpoint."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from aiohttp import web
from msgspec.structs import asdict

from loadgen.analysis.live.monitor import LiveFigures
from loadgen.profile.models.dependencies import split_address
from loadgen.runs.processes.launch import free_port

_QUANTILES = {"p50": "0.5", "p90": "0.9", "p95": "0.95", "p99": "0.99", "p999": "0.999"}
_KINDS = {"tasks_total": "counter", "spend_total": "counter", "latency_seconds": "summary"}
_Samples = dict[str, float | None]  # by their labels, as written


def _label(name: str, value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'{{{name}="{escaped}"}}'


def _seconds(value_ms: float | None) -> float | None:
    return None if value_ms is None else value_ms / 1000


def _families(figures: LiveFigures) -> Iterator[tuple[str, str, _Samples]]:
    load = figures.load
    outcomes = {name: n for name, n in asdict(load.tasks).items() if name != "scheduled"}
    yield (
        "tasks_total",
        "Tasks of the load stages that have ended.",
        {_label("outcome", name): count for name, count in outcomes.items()},
    )
    yield "tasks_in_flight", "Tasks in flight.", {"": figures.in_flight}
    yield (
        "success_ratio",
        "The production success rate, and the ends of its 95% interval.",
        {_label("estimate", name): value for name, value in asdict(load.success).items()},
    )
    yield "benchmark_ratio", "The claimed benchmark score.", {"": figures.claim}
    yield (
        "latency_seconds",
        "End-to-end latency of the load stages' tasks.",
        {
            _label("quantile", quantile): _seconds(getattr(load.latency_ms, name))
            for name, quantile in _QUANTILES.items()
        },
    )
    names = {name: _label("dependency", name) for name in figures.amplification}
    yield (
        "amplification",
        "Attempts a call, over the last seconds.",
        {label: figures.amplification[name] for name, label in names.items()},
    )
    yield (
        "storm",
        "1 while a dependency is in a retry storm.",
        {label: int(name in figures.storms) for name, label in names.items()},
    )
    yield "spend_total", "Spend so far, in the profile's currency.", {"": figures.spent}
    yield (
        "lag_seconds",
        "p95 lag of loadgen's own event loops, over the last seconds.",
        {
            _label("process", "generator"): _seconds(figures.generator_lag_ms),
            _label("process", "gateway"): _seconds(figures.gateway_lag_ms),
        },
    )
    yield "simulated", "1 if the target is simulated.", {"": int(figures.simulated)}


class Metrics:
    """A view of the run. What has not been measured has no sample."""

    def __init__(self) -> None:
        self.text = ""

    def say(self, text: str) -> None:
        pass

    def show(self, figures: LiveFigures) -> None:
        lines = []
        for name, meaning, samples in _families(figures):
            kind = _KINDS.get(name, "gauge")
            lines += [f"# HELP loadgen_{name} {meaning}", f"# TYPE loadgen_{name} {kind}"]
            lines += [f"loadgen_{name}{k} {v}" for k, v in samples.items() if v is not None]
        self.text = "\n".join(lines) + "\n"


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
