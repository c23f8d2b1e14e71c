"""Puts together all that is said about shipping one dependency's guards."""

from collections.abc import Mapping
from textwrap import TextWrapper
from typing import Any

import pandas as pd
from msgspec.structs import replace

from loadgen.analysis.calls.retry_timing import retry_timings
from loadgen.analysis.shipping import agent_changes
from loadgen.analysis.shipping.endpoints import proxy_route
from loadgen.analysis.shipping.envoy import envoy_config
from loadgen.analysis.shipping.limit import ProxyLimit
from loadgen.analysis.shipping.model import ProxyConfig, Shipping
from loadgen.analysis.shipping.nginx import nginx_config
from loadgen.profile.models.guards import Guards

_wrap = TextWrapper(78, break_on_hyphens=False).wrap
_WHY_NOT_CARRIED = {
    "retry_budget": (
        "`retry_budget` must go in the agent. Its retries do not all say that they are retries, so "
        "nginx cannot count them, and Envoy's budget limits only the retries that Envoy makes."
    ),
    "dedupe": (
        "`dedupe` must go in the agent and the service, as an idempotency key. Neither nginx nor "
        "Envoy can tell a repeated write from a new one."
    ),
}


def how_to_ship(
    name: str, guards: Guards, dependency: Mapping[str, Any], calls: pd.DataFrame
) -> Shipping:
    """The proxy configuration for these guards, and the changes to the agent that are better.

    `dependency` is as run.json stores it. `calls` is a slice of what `group_calls` gave, to any
    dependency: that of the stages without these guards, as it must show the agent as it is.
    """
    changes = _agent_changes(name, guards, dependency, calls)
    not_carried = [key for key in guards.active if key in _WHY_NOT_CARRIED]
    budget = guards.retry_budget if _sdk_counts_every_retry(name, calls) else None
    if budget is not None:
        not_carried.remove("retry_budget")
    notes = [_WHY_NOT_CARRIED[key] for key in not_carried]
    if not_carried == guards.active:
        return Shipping(name, changes, [], not_carried, notes)
    if not_carried:
        notes.append("The configuration is only a part of these guards, and may not be enough.")
    route = proxy_route(dependency)
    notes += route.notes
    if guards.concurrency is not None:
        notes.append("The limit holds for one proxy. If you run several, divide it among them.")
    if dependency.get("kind") == "mcp":
        notes.append(
            "The guards saw only tool calls, but a proxy counts every request, and an open event "
            "stream takes a slot. It refuses with HTTP 503, which ends some clients' sessions."
        )
    has_writes = any(tool.get("writes") for tool in dependency.get("tools", {}).values())
    limit = ProxyLimit(guards.concurrency, guards.queue, budget, guards.cancel, has_writes)
    configs = [nginx_config(limit, route)]
    if guards.concurrency is not None or guards.cancel:
        configs.append(envoy_config(limit, route))
    return Shipping(name, changes, [_commented(each) for each in configs], not_carried, notes)


def _commented(config: ProxyConfig) -> ProxyConfig:
    """Puts its notes at the top of the file, which may be passed on without the report."""
    comments = [f"# {line}\n" for note in config.notes for line in _wrap(note)]
    return replace(config, text="".join(comments) + config.text)


def _sdk_counts_every_retry(name: str, calls: pd.DataFrame) -> bool:
    counts = calls.loc[(calls["dependency"] == name) & (calls["attempt"] > 1), "sdk_retry"]
    return len(counts) > 0 and bool((counts > 0).all())


def _agent_changes(
    name: str, guards: Guards, dependency: Mapping[str, Any], calls: pd.DataFrame
) -> list[str]:
    own = calls[calls["dependency"] == name]
    changes: list[str] = []
    if guards.dedupe:
        header = dependency.get("idempotency_key", "Idempotency-Key")
        changes += agent_changes.idempotency_keys(own, header)
    changes += agent_changes.semaphore(name, guards)
    if guards.active != ["dedupe"]:
        changes += agent_changes.fewer_retries(name, own)
        changes += agent_changes.longer_timeout(name, own)
        changes += agent_changes.backoff(retry_timings(calls).get(name))
    changes += agent_changes.cancellation(name, guards)
    return changes
