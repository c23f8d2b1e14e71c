"""Where a proxy listens and forwards to, read from a dependency as run.json stores it.

Every text here is matched against a narrow pattern or percent-encoded, so it is safe in any
configuration file. A URL's login and query are never read out, as they may be secrets.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from loadgen.profile.models.dependencies import is_address, split_address
from loadgen.profile.secrets import HIDDEN

UNKNOWN_HOST = "your-service.invalid"  # can never resolve, so it cannot be shipped by mistake
UNKNOWN_PATH = "/YOUR-PATH"
_USUAL_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[a-z0-9_][a-z0-9_.-]*|[0-9a-f.]*:[0-9a-f:.]+")


class HostPort(NamedTuple):
    host: str  # an IPv6 address has no brackets
    port: int

    @property
    def is_ip(self) -> bool:
        return ":" in self.host or bool(re.fullmatch(r"[\d.]+", self.host))

    @property
    def url_host(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host

    def __str__(self) -> str:
        return f"{self.url_host}:{self.port}"


class ProxyRoute(NamedTuple):
    listen: HostPort
    upstream: HostPort
    scheme: str
    prefix: str  # goes before each request's path; empty, or with no slash at its end
    notes: list[str]  # what the reader must fill in

    @property
    def host_header(self) -> str:
        usual = self.upstream.port == _USUAL_PORTS[self.scheme]
        return self.upstream.url_host if usual else str(self.upstream)


def proxy_route(dependency: Mapping[str, Any]) -> ProxyRoute:
    """The gateway's own route, with a placeholder and a note for each part that is not known."""
    notes: list[str] = []
    listen = _listen(str(dependency.get("listen", "")), notes)
    url = dependency.get("upstream")
    origin = _origin(url) if url else None
    if not url or not origin:
        why = "The run had no real upstream"
        if url:
            why = "The run folder does not hold the upstream's address"
        notes.append(
            f"{why}. Replace {UNKNOWN_HOST} with the service's host name. The configuration "
            "assumes https on port 443, and no path."
        )
        return ProxyRoute(listen, HostPort(UNKNOWN_HOST, 443), "https", "", notes)
    parts = urlsplit(url.replace(HIDDEN, "${}"))
    prefix = quote(parts.path.rstrip("/"), safe="/%:@,=+", errors="replace")
    if "${" in parts.path:
        prefix = UNKNOWN_PATH
        notes.append(f"The run folder does not hold the upstream's path. Replace {UNKNOWN_PATH}.")
    for part, found in (("login", "@" in parts.netloc), ("query", parts.query)):
        if found:
            notes.append(
                f"The {part} in the upstream's URL is left out, as it may be a secret. The "
                "gateway added it to each request; now the agent must send it."
            )
    return ProxyRoute(listen, origin, parts.scheme, prefix, notes)


def _listen(address: str, notes: list[str]) -> HostPort:
    if is_address(address):
        host, port = split_address(address)
        if _HOST.fullmatch(host.lower()):
            return HostPort("127.0.0.1" if host == "localhost" else host.lower(), port)
    fallback = HostPort("127.0.0.1", 8080)
    notes.append(f"Replace {fallback} with the address at which the agent calls this dependency.")
    return fallback


def _origin(url: str) -> HostPort | None:
    """None if the host or the port is hidden, or came from the environment."""
    try:
        parts = urlsplit(url.replace(HIDDEN, "${}"))
        host = (parts.hostname or "").encode("idna").decode()
        port = parts.port
    except ValueError:
        return None
    if parts.scheme not in _USUAL_PORTS or not _HOST.fullmatch(host):
        return None
    return HostPort(host, port or _USUAL_PORTS[parts.scheme])
