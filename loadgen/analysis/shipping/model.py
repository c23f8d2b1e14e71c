"""What is said about shipping one dependency's guards."""

import msgspec


class ProxyConfig(msgspec.Struct, frozen=True):
    """A whole configuration file for one proxy."""

    proxy: str  # "nginx" or "Envoy"
    file_name: str
    text: str  # printable ASCII and line breaks; wrapping its lines would break it
    notes: list[str]  # what it needs, and how it differs from the guard


class Shipping(msgspec.Struct, frozen=True):
    dependency: str
    agent_changes: list[str]  # better than any proxy, the weightiest first
    configs: list[ProxyConfig]  # empty where no proxy can enforce any of the guards
    not_carried: list[str]  # the keys of the guards that all `configs` leave out
    notes: list[str]  # true of every proxy; those on `not_carried` come first
