"""The bodies that the reference agent sends. As with a real agent, no two are the same.

Each has a new id, a prompt holds the time, and a refund is reworded when it is tried again.
"""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from loadgen.sandbox.model import MODEL_ID

TOOL_DESCRIPTIONS = {"lookup": "Look up the status of an order.", "refund": "Refund an order."}

_ORDER = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
_TOOLS = [
    {"type": "function", "function": {"name": name, "description": text, "parameters": _ORDER}}
    for name, text in TOOL_DESCRIPTIONS.items()
]
_REASONS = (
    "The customer asked for a refund.",
    "Refund requested by the customer.",
    "The customer wants their money back.",
    "Returning the payment, as asked.",
    "A refund was asked for in the chat.",
    "Paying the customer back on request.",
    "The buyer would like a refund.",
    "Money back, at the customer's wish.",
)


class Sending(NamedTuple):
    """One attempt at a call."""

    number: int  # from 1
    request_id: str


def chat_body(messages: list[Any], attempt: Sending) -> dict[str, Any]:
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    instructions = f"You help the customers of a shop with their orders. The time is {now}."
    return {
        "model": MODEL_ID,
        "messages": [{"role": "system", "content": instructions}, *messages],
        "tools": _TOOLS,
        "metadata": {"request_id": attempt.request_id},
    }


def refund_body(order: str, attempt: Sending) -> dict[str, Any]:
    reason = _REASONS[(attempt.number - 1) % len(_REASONS)]
    return {"order": order, "reason": reason, "request_id": attempt.request_id}
