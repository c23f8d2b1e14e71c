"""A limit as Envoy configuration: circuit breakers on a cluster that speaks HTTP/1.1.

A connection then carries one request at a time. So `max_connections` is the concurrency, and the
requests that wait for a connection, `max_pending_requests`, are the queue.
"""

import json
from textwrap import indent

from loadgen.analysis.shipping.endpoints import HostPort, ProxyRoute
from loadgen.analysis.shipping.limit import CA_BUNDLE, ProxyLimit
from loadgen.analysis.shipping.model import ProxyConfig

_NO_LIMIT = 1_000_000_000  # a threshold that is left out is 1,024
_TYPES = "type.googleapis.com/envoy.extensions"
_BY_NAME = "LOGICAL_DNS\n    dns_lookup_family: V4_PREFERRED"

_FILE = """\
static_resources:
  listeners:
  - address:
      socket_address: {listen}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": {types}.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: service
          stream_idle_timeout: 3600s
          route_config:
            virtual_hosts:
            - name: service
              domains: ["*"]
              routes:
              - match: {{prefix: /}}
                route:  # no retry_policy, so no retries of its own
                  cluster: service
                  timeout: 0s  # the default would cut a stream at 15 s
                  host_rewrite_literal: {host}
                  prefix_rewrite: {prefix}
          http_filters:
          - name: envoy.filters.http.router
            typed_config:
              "@type": {types}.filters.http.router.v3.Router
  clusters:
  - name: service
    type: {discovery}
    circuit_breakers:
      thresholds:
      - max_connections: {connections}
        max_pending_requests: {pending}
        max_requests: {requests}
    load_assignment:
      cluster_name: service
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address: {upstream}
"""

_TLS = """\
transport_socket:
  name: envoy.transport_sockets.tls
  typed_config:
    "@type": {types}.transport_sockets.tls.v3.UpstreamTlsContext
{sni}    common_tls_context:
      tls_params: {{tls_maximum_protocol_version: TLSv1_3}}
      validation_context:
        trusted_ca: {{filename: {bundle}}}
        match_typed_subject_alt_names:
        - san_type: {kind}
          matcher: {{exact: {name}}}
"""


def envoy_config(limit: ProxyLimit, route: ProxyRoute) -> ProxyConfig:
    """A whole static bootstrap file for Envoy's v3 API."""
    slots = limit.concurrency or _NO_LIMIT
    # A request is pending while its connection opens too, so a limit of 0 would refuse them all.
    no_queue = limit.queue == 0
    text = _FILE.format(
        types=_TYPES,
        listen=_socket_address(route.listen),
        host=json.dumps(route.host_header),
        prefix=json.dumps(f"{route.prefix}/"),
        discovery="STATIC" if route.upstream.is_ip else _BY_NAME,
        connections=_NO_LIMIT if no_queue else slots,
        pending=limit.queue or _NO_LIMIT,
        requests=slots if no_queue else _NO_LIMIT,
        upstream=_socket_address(route.upstream),
    )
    if route.scheme == "https":
        text += indent(_tls(route.upstream), "    ")
    return ProxyConfig("Envoy", "envoy.yaml", text, _notes(limit, route))


def _socket_address(address: HostPort) -> str:
    return f"{{address: {json.dumps(address.host)}, port_value: {address.port}}}"


def _tls(upstream: HostPort) -> str:
    name = json.dumps(upstream.host)
    sni, kind = ("", "IP_ADDRESS") if upstream.is_ip else (f"    sni: {name}\n", "DNS")
    return _TLS.format(types=_TYPES, sni=sni, bundle=CA_BUNDLE, kind=kind, name=name)


def _notes(limit: ProxyLimit, route: ProxyRoute) -> list[str]:
    notes = [
        "loadgen's tests do not run Envoy. Check this file with `envoy --mode validate -c "
        "envoy.yaml`, and rerun the profile through it."
    ]
    if limit.retry_budget is not None:
        notes.append(
            "This leaves out `retry_budget`, so it may not be enough. Envoy's own budget limits "
            "only the retries that Envoy itself makes."
        )
    if limit.queues:
        notes.append(
            "Start Envoy with `--concurrency 1`. Each further worker may open a connection over "
            "the limit, and has its own queue."
        )
    if limit.concurrency and limit.queue and limit.queue < limit.concurrency:
        notes.append(
            "A request counts as queued while its connection opens, so Envoy may refuse part of a "
            "burst that the guard let through."
        )
    if limit.has_writes:
        notes.append(
            "Envoy hangs up on the upstream when the caller leaves, even during a write. The guard "
            "let writes finish."
        )
    if limit.concurrency:
        notes.append(
            "Envoy frees a slot when the caller leaves, and the guard did not. An upstream that "
            "works on can then get more than the limit, and the storm may come back."
        )
    if not route.listen.is_ip:
        notes.append(f"Envoy listens only on an IP address. Replace {route.listen.host} with one.")
    return notes
