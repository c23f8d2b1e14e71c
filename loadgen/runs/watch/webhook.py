"""Tells a webhook of drift. Its URL may be a secret, so no message here repeats it."""

import httpx
import msgspec

from loadgen.analysis import words
from loadgen.analysis.drift.checks import DriftCheck, Pin, change
from loadgen.errors import BadInput

_TIMEOUT_S = 10.0


def require_url(url: str) -> None:
    try:
        parsed = httpx.URL(url)
        sound = parsed.scheme in ("http", "https") and parsed.host and (parsed.port or 0) < 2**16
    except (httpx.InvalidURL, ValueError):
        sound = False
    if not sound:
        raise BadInput(
            "--webhook or LOADGEN_WEBHOOK: not a URL; write it like https://example.com/hook"
        )


def deliver(url: str, name: str, check: DriftCheck, pin: Pin) -> str | None:
    """Post a drift alarm to the webhook. Return the cause if that failed."""
    label = " (simulated)" if check.simulated else ""
    body = {
        "event": "drift",
        "text": f"{name}: success has drifted down to {words.percent(check.success.rate)}, "
        f"{change(check)} points from the baseline{label}.",
        "name": name,
        "check": check.number,
        "started": check.started,
        "folder": check.folder,
        "success": check.success,
        "baseline": pin.sample.rate,
        "difference": check.difference,
    }
    try:
        # Streamed, so that the reply's body is never waited for.
        with httpx.stream("POST", url, json=msgspec.to_builtins(body), timeout=_TIMEOUT_S) as reply:
            return None if reply.is_success else f"status {reply.status_code}"
    except (httpx.HTTPError, OSError, ValueError, ImportError) as error:  # the last two: a proxy
        return type(error).__name__
