"""How a target is connected to: proxy, protocol, certificates and tokens."""

from loadgen.profile.values import Model, Name, Url


class Connection(Model):
    proxy: Url | None = None
    """Proxies named in the environment are not used."""
    http2: bool = False
    ca: Name | None = None
    """A file of certificates to trust in place of the usual ones."""
