"""Readies a worker for its target before the clock starts: code, certificates and a token."""

import sys
import time
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import gevent

from loadgen.profile.load import Loaded
from loadgen.profile.models.targets.agents import PythonTarget
from loadgen.profile.models.targets.base import Endpoint
from loadgen.profile.models.targets.http import WebSocketTarget
from loadgen.swarm.engine.python_executor import execute, warm_loop
from loadgen.swarm.http.client import HttpOptions, warm
from loadgen.swarm.http.token_fetch import fetch_token
from loadgen.swarm.http.token_refresh import Bearer, NoToken
from loadgen.targets.core.requests import address_of, http_url
from loadgen.targets.kinds.python import Imported, import_target
from loadgen.targets.kinds.table import target_class
from loadgen.workload.variables import prepare_draws

_YIELD_EVERY_S = 0.2


def set_up_target(loaded: Loaded, folder: Path, ca: str | None) -> tuple[Loaded, HttpOptions]:
    """Load the target's code, certificates and first token. Raises BadInput.

    `folder` is the profile's. The caller must close `options.bearer`.
    """
    target = loaded.profile.target
    target_class(target.kind)  # imported now, or the first task's latency would hold the import
    prepare_draws(loaded.profile.tasks)
    if isinstance(target, WebSocketTarget):
        import_module("loadgen.swarm.http.websocket")
    if isinstance(target, PythonTarget):
        return _with_code(loaded, target), HttpOptions()
    cert, key = (_own_file(loaded, folder, name) for name in ("cert", "key"))
    options = HttpOptions(target.proxy, target.http2, ca, cert, key)
    warm(options)  # which keeps the certificates, so their file can go
    return _with_tokens(loaded, target, folder, options)


def _own_file(loaded: Loaded, folder: Path, key: str) -> str | None:
    name = getattr(loaded.profile.target, key)
    if name and not (folder / name).is_file():
        raise loaded.document.error(
            ("target", key),
            f"{key}: no such file; its path starts from the profile's folder, "
            "and each worker needs its own copy",
        )
    return str(folder / name) if name else None


def _with_tokens(
    loaded: Loaded, target: Endpoint, folder: Path, options: HttpOptions
) -> tuple[Loaded, HttpOptions]:
    if target.auth is None:
        return loaded, options
    origin = "/".join(target.url.partition("?")[0].split("/")[:3])
    if "{" in origin:
        mistake = "tokens go to one host only; take the template out of the url's host"
        raise loaded.document.error(("target", "auth"), mistake)
    try:
        fetch = partial(fetch_token, target.auth, options, folder, loaded.secrets)
        bearer = Bearer(address_of(http_url(origin)).origin, fetch)
    except NoToken as error:
        raise loaded.document.error(("target", "auth"), f"auth: no token: {error}") from None
    return loaded, replace(options, bearer=bearer)


class _YieldingFinder:
    """An import finder that finds nothing, and lets the loop run between modules.

    A framework takes seconds to import, and Locust gives up a worker that misses three heartbeats.
    """

    def __init__(self) -> None:
        self._importer = gevent.getcurrent()
        self._due_s = 0.0

    def find_spec(self, *_: Any, **__: Any) -> None:
        if time.monotonic() >= self._due_s and gevent.getcurrent() is self._importer:
            gevent.sleep(0.001)
            self._due_s = time.monotonic() + _YIELD_EVERY_S


def _with_code(loaded: Loaded, target: PythonTarget) -> Loaded:
    finder = _YieldingFinder()
    sys.meta_path.insert(0, finder)
    try:
        kind = import_target(target, loaded)
    finally:
        sys.meta_path.remove(finder)
    if kind.is_async:
        warm_loop()
    imported = Imported(kind, execute)
    return replace(loaded, functions={**loaded.functions, target.function: imported})
