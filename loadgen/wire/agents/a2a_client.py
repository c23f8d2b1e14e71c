"""Reads an A2A agent's card, and words requests in the version that the card gives."""

from typing import Any, Literal, NamedTuple

from loadgen.wire.core.readers import objects_in

CARD_PATH = "/.well-known/agent-card.json"

Mode = Literal["stream", "wait", "poll"]


class Card(NamedTuple):
    """What loadgen needs from an agent's card: where to send, and in which version."""

    url: str  # of its JSON-RPC interface
    legacy: bool  # version 0.3, and not 1.0
    streams: bool
    tenant: str | None = None

    @property
    def headers(self) -> dict[str, str]:
        return {} if self.legacy else {"a2a-version": "1.0"}

    def send(self, mode: Mode, text: str, ids: dict[str, str]) -> tuple[str, dict[str, Any]]:
        """Return a request's method and params. `ids` are the messageId, contextId and taskId."""
        if self.legacy:
            message = {"kind": "message", "role": "user", "parts": [{"kind": "text", "text": text}]}
            params = {"message": message | ids, "configuration": {"blocking": mode != "poll"}}
            return "message/stream" if mode == "stream" else "message/send", params
        params = {"message": {"role": "ROLE_USER", "parts": [{"text": text}], **ids}}
        if mode == "poll":
            params["configuration"] = {"returnImmediately": True}
        return "SendStreamingMessage" if mode == "stream" else "SendMessage", self._routed(params)

    def get(self, task: str) -> tuple[str, dict[str, Any]]:
        params = {"id": task, "historyLength": 0}
        return "tasks/get" if self.legacy else "GetTask", self._routed(params)

    def _routed(self, params: dict[str, Any]) -> dict[str, Any]:
        return params | {"tenant": self.tenant} if self.tenant else params


def read_card(card: Any) -> Card | None:
    """Return the card's newest JSON-RPC interface that loadgen speaks, if it has one."""
    if not isinstance(card, dict):
        return None
    capabilities = card.get("capabilities")
    streams = isinstance(capabilities, dict) and capabilities.get("streaming") is True
    main = {"url": card.get("url"), "transport": card.get("preferredTransport") or "JSONRPC"}
    found = []
    for listed in (card.get("supportedInterfaces"), [main], card.get("additionalInterfaces")):
        for each in objects_in(listed):
            if not isinstance(each.get("url"), str):
                continue
            binding = str(each.get("protocolBinding") or each.get("transport")).upper()
            usual = "1.0" if "protocolBinding" in each else "0.3"
            version = each.get("protocolVersion") or card.get("protocolVersion") or usual
            major = str(version).partition(".")[0]
            if binding == "JSONRPC" and major in ("0", "1"):
                found.append(Card(each["url"], major == "0", streams, each.get("tenant")))
    return min(found, key=lambda each: each.legacy, default=None)
