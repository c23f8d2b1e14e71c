"""Reads from the head of a reply how long it asks its caller to wait."""

import math
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

# On loadgen's own logins, setup, verify and cleanup: the gateway forwards them and does no more.
UNRECORDED = "x-loadgen-unrecorded"


def retry_after_s(headers: Mapping[str, str], now_epoch_s: float) -> float | None:
    """Return the wait that a reply asks for, or None. A date in the past means 0.

    `retry-after-ms` wins over `Retry-After`, as in the vendors' SDKs.
    """
    values = {name.lower(): value for name, value in headers.items()}
    wait_ms = _amount(values.get("retry-after-ms", ""))
    if wait_ms is not None:
        return wait_ms / 1000
    value = values.get("retry-after", "")
    wait_s = _amount(value)
    return wait_s if wait_s is not None else _until_s(value, now_epoch_s)


def _amount(text: str) -> float | None:
    try:
        amount = float(text)
    except ValueError:
        return None
    return amount if math.isfinite(amount) and amount >= 0 else None


def _until_s(text: str, now_epoch_s: float) -> float | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    # HTTP dates are in GMT even in the one format that names no zone.
    return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now_epoch_s)
