"""A limit as nginx configuration.

Open-source nginx can refuse requests over a limit, but cannot make them wait: `queue` in an
upstream is commercial, and `limit_req` paces a rate. So a queue is a semaphore of the Lua module,
which also keeps a retry budget.
"""

from textwrap import indent

from loadgen.analysis.shipping.endpoints import ProxyRoute
from loadgen.analysis.shipping.limit import CA_BUNDLE, ProxyLimit
from loadgen.analysis.shipping.model import ProxyConfig
from loadgen.profile.models.guards import REFUSAL_STATUS, RETRY_RESERVE

_SPARE_CONNECTIONS = 4096  # idle ones, and those in a queue that has no limit
_LUA_MODULES = [
    "load_module /usr/lib/nginx/modules/ndk_http_module.so;",
    "load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;",
]


def nginx_config(limit: ProxyLimit, route: ProxyRoute) -> ProxyConfig:
    """A whole nginx.conf, with the paths and the user of Debian and Ubuntu."""
    connections = _SPARE_CONNECTIONS + 2 * (limit.concurrency or 0) + (limit.queue or 0)
    main = ["user www-data;", f"worker_rlimit_nofile {2 * connections};"]
    http = ["access_log off;"]
    server = [
        f"listen {route.listen};",
        "absolute_redirect off;",
        "client_max_body_size 0;",
        "underscores_in_headers on;",
    ]
    forward = [*_on_abort(limit), *_forward(route)]
    if state := _lua_state(limit):
        main = [*_LUA_MODULES, *main, "worker_processes 1;  # each would keep its own count"]
        http += _block("init_worker_by_lua_block", state)
    if limit.retry_budget is not None:
        server += _block("rewrite_by_lua_block", _spend_the_budget(limit.retry_budget))
    if limit.queues:
        server += _block("location /", _wait_for_a_slot(limit))
        # A second location, or the check on the caller would also end a request that was sent.
        server += _block("location @send", ["log_by_lua_block { slots:post(1) }", *forward])
    elif limit.concurrency is not None:
        http.append("limit_conn_zone $server_port zone=slots:64k;")
        refuse = [f"limit_conn slots {limit.concurrency};", f"limit_conn_status {REFUSAL_STATUS};"]
        server += _block("location /", [*refuse, *forward])
    else:
        server += _block("location /", forward)
    upstream = [f"server {route.upstream} max_fails=0;", "keepalive 32;", "keepalive_timeout 1s;"]
    lines = [
        *main,
        f"events {{ worker_connections {connections}; }}",
        *_block("http", [*http, *_block("upstream service", upstream), *_block("server", server)]),
    ]
    return ProxyConfig("nginx", "nginx.conf", "\n".join(lines) + "\n", _notes(limit, route))


def _block(head: str, lines: list[str]) -> list[str]:
    return [f"{head} {{", *(indent(line, "  ") for line in lines), "}"]


def _lua_state(limit: ProxyLimit) -> list[str]:
    state = []
    if limit.queues:
        state.append(f'slots = require("ngx.semaphore").new({limit.concurrency})')
    if limit.retry_budget is not None:
        state.append(f"budget = {{ left = {RETRY_RESERVE if limit.retry_budget else 0} }}")
    return state


def _spend_the_budget(share: float) -> list[str]:
    return [
        "if ngx.req.is_internal() then return end",
        "if (tonumber(ngx.var.http_x_stainless_retry_count) or 0) == 0 then",
        f"  budget.left = math.min(budget.left + {share!r}, {RETRY_RESERVE})",
        "elseif budget.left > 0.999999 then",
        "  budget.left = budget.left - 1",
        "else",
        '  ngx.header["x-should-retry"] = "false"',
        f"  ngx.exit({REFUSAL_STATUS})",
        "end",
    ]


def _wait_for_a_slot(limit: ProxyLimit) -> list[str]:
    lines, wait = [], []
    if limit.cancel:
        lines.append("lua_check_client_abort on;  # leave the queue with the caller")
    if limit.queue is not None:  # the count is the free slots less the waiting requests
        wait.append(f"if slots:count() <= -{limit.queue} then ngx.exit({REFUSAL_STATUS}) end")
    wait += [f"if not slots:wait(3600) then ngx.exit({REFUSAL_STATUS}) end", 'ngx.exec("@send")']
    # An unread body hides that the caller has left, and so does reading it in the same phase.
    lines.append("access_by_lua_block { ngx.req.read_body() }")
    return [*lines, *_block("content_by_lua_block", wait)]


def _on_abort(limit: ProxyLimit) -> list[str]:
    if limit.hangs_up:
        return ["proxy_ignore_client_abort off;  # hang up when the caller does"]
    return ["proxy_ignore_client_abort on;  # a sent request runs to its end"]


def _forward(route: ProxyRoute) -> list[str]:
    # Without `$request_uri`, nginx would decode a path such as /a%2Fb before it added the prefix.
    path = f"{route.prefix}$request_uri" if route.prefix else ""
    lines = [
        f"proxy_pass {route.scheme}://service{path};",
        f"proxy_redirect {route.scheme}://{route.host_header}{route.prefix}/ /;",
        f"proxy_set_header Host {route.host_header};",
        'proxy_set_header Connection "";',
        "proxy_http_version 1.1;",
        "proxy_next_upstream off;  # no retries of its own",
        "proxy_buffering off;  # pass each token on at once",
        "proxy_read_timeout 1h;",
    ]
    if route.scheme == "https":
        lines += [
            "proxy_ssl_server_name on;",
            f"proxy_ssl_name {route.upstream.url_host};",
            "proxy_ssl_protocols TLSv1.2 TLSv1.3;",
            "proxy_ssl_verify on;",
            "proxy_ssl_verify_depth 4;",
            f"proxy_ssl_trusted_certificate {CA_BUNDLE};",
        ]
    return lines


def _notes(limit: ProxyLimit, route: ProxyRoute) -> list[str]:
    notes = []
    if _lua_state(limit):
        lacks = "queue for an upstream" if limit.queues else "retry budget"
        notes.append(
            f"Open-source nginx has no {lacks}, so this uses its Lua module: "
            "`apt install nginx libnginx-mod-http-lua`."
        )
    if limit.retry_budget is not None:
        notes.append(
            "nginx knows a retry by the SDK's `x-stainless-retry-count` header. Every retry of "
            "this run had it; one that the code around the SDK makes would not."
        )
    if limit.cancel and limit.concurrency is None and limit.has_writes:
        notes.append(
            "nginx lets every request that it has sent finish, so that no write is cut off. The "
            "guard also cancelled reads."
        )
    if limit.concurrency is not None:
        notes.append("If a caller leaves in the middle of a stream, nginx frees its slot.")
    if not route.upstream.is_ip:
        notes.append("nginx looks the host up only when it starts. Reload it if the address moves.")
    elif route.scheme == "https":
        notes.append(
            "nginx checks a certificate against a name, not an IP address. Put the certificate's "
            "name in `proxy_ssl_name`."
        )
    return notes
