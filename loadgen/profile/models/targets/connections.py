"""How a target is connected to: proxy, protocol, certificates and tokens."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from loadgen.profile.models.values import Model, Name, Span, Text, Url, wrong


class Auth(Model):
    """Where bearer tokens come from: an OAuth client-credentials grant, or a command."""

    token_url: Url | None = None
    """The OAuth token endpoint."""
    client_id: Name | None = None
    """Required with `token_url`."""
    client_secret: Name | None = None
    """Required with `token_url`."""
    scope: Name | None = None
    """The OAuth scope to ask for."""
    audience: Name | None = None
    """The API that the token is for, where the issuer asks for it."""
    command: Annotated[list[Text], Field(min_length=1)] | None = None
    """A program and its arguments, which prints a token. Each worker runs it, with no shell."""
    every: Span | None = None
    """The longest that one token is used. The next is fetched ahead of that."""

    @model_validator(mode="after")
    def _is_a_grant_or_a_command(self) -> Self:
        self.one_of("token_url", "command")
        required = ("client_id", "client_secret") if self.token_url else ("every",)
        for key in required:
            if getattr(self, key) is None:
                raise wrong(f'missing key "{key}"; add it')
        if self.command and (keys := self.given("client_id", "client_secret", "scope", "audience")):
            raise wrong("goes with token_url, not with a command; remove it", keys[0])
        if self.every is not None and self.every < 1:
            raise wrong("must be at least 1s", "every")
        return self


class Connection(Model):
    proxy: Url | None = None
    """Proxies named in the environment are not used."""
    http2: bool = False
    """Use HTTP/2 over TLS. It costs more CPU."""
    ca: Name | None = None
    """A file of certificates to trust in place of the usual ones."""
    cert: Name | None = None
    """A PEM file with the client's certificate. Each worker reads it from its own disk."""
    key: Name | None = None
    """A PEM file with that certificate's private key, unless `cert` holds it too."""
    auth: Auth | None = None
    """Bearer tokens that expire. One that does not goes in `headers`."""

    @model_validator(mode="after")
    def _has_one_identity(self) -> Self:
        if self.key and not self.cert:
            raise wrong("is the private key of a client certificate; add `cert`", "key")
        headers = [name.lower() for name in getattr(self, "headers", ())]
        if self.auth and ("authorization" in headers or getattr(self, "api_key", None)):
            raise wrong("sets the Authorization header; remove that header, or api_key", "auth")
        return self
