"""Decides who may use the web UI. It stands before every route, Locust's and loadgen's."""

import hashlib
import hmac
import ipaddress
import os
import socket
from typing import Any
from urllib.parse import urlsplit

from flask import Response, request

from loadgen.errors import BadInput
from loadgen.launch_options import PASSWORD

_HEADERS = {
    # Locust's page has inline scripts and styles; nothing may come from another server.
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' data: blob:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def guard(web_ui: Any, password: str) -> None:
    """Refuse to serve where that is unsafe or impossible, and check each request from now on."""
    host, port = web_ui.host, web_ui.port
    local = _is_loopback(host)
    if not local and not password:
        raise BadInput(
            f"the web UI on {host or 'every address'} could be reached from other machines, so it "
            f"needs a login; set {PASSWORD} in the environment, or listen on 127.0.0.1"
        )
    _require_free_port(host, port)

    def check() -> Response | None:
        # A page elsewhere can point its own name at 127.0.0.1, and so count as the same site.
        if local and not _is_loopback(_hostname(request.headers.get("Host", ""))):
            return _refusal("This server answers only to a loopback name.", 403)
        if _is_cross_site() and not _opens_the_page():
            return _refusal("Requests from other sites are refused.", 403)
        if password and not _has_password(password):
            refusal = _refusal(f"Log in with any name, and the password in {PASSWORD}.", 401)
            refusal.headers["WWW-Authenticate"] = 'Basic realm="loadgen", charset="UTF-8"'
            return refusal
        return None

    app = web_ui.app
    app.debug = False
    app.before_request_funcs.setdefault(None, []).insert(0, check)
    # Flask calls these last to first, so this one sees what Locust's CORS has added.
    app.after_request_funcs.setdefault(None, []).insert(0, _secure_headers)


def _require_free_port(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except (OSError, OverflowError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else str(error)
        raise BadInput(
            f"the web UI cannot listen on {host}:{port} ({cause}); stop what is using it, "
            "or give --web-bind (--web-port, with plain locust) another"
        ) from None


def _hostname(authority: str) -> str:
    try:
        return urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _is_cross_site() -> bool:
    """Return whether a browser sent the request from another site, or another port.

    A script sends none of these headers.
    """
    if site := request.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    # Browsers leave that header out over plain HTTP to another machine.
    source = request.headers.get("Origin") or request.headers.get("Referer")
    return source is not None and source.split("/")[2:3] != [request.headers.get("Host")]


def _opens_the_page() -> bool:
    """Return whether the request only follows a link to the UI, which changes nothing."""
    mode = request.headers.get("Sec-Fetch-Mode", "navigate")
    return request.method == "GET" and request.endpoint == "locust.index" and mode == "navigate"


def _has_password(password: str) -> bool:
    given = request.authorization.password if request.authorization else None
    # Digests are all one length, so the time taken does not tell the password's either.
    ours, theirs = (
        hashlib.sha256(text.encode(errors="surrogateescape")).digest()
        for text in (password, given or "")
    )
    return hmac.compare_digest(ours, theirs)


def _refusal(text: str, status: int) -> Response:
    return Response(text + "\n", status, mimetype="text/plain")


def _secure_headers(response: Response) -> Response:
    for name, _ in list(response.headers):
        if name.lower().startswith("access-control-"):
            response.headers.remove(name)
    response.headers.update(_HEADERS)
    return response
