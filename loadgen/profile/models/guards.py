"""The `guards` of a dependency: limits that the gateway enforces on the agent's calls to it."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from loadgen.profile.models.values import Count, Model, Share, Whole, wrong

# The gateway and the proxy configurations that `remedy` prints both keep to these.
REFUSAL_STATUS = 503  # also Envoy's own
RETRY_RESERVE = 10  # the retries that a budget starts with, and the most that it saves


class Guards(Model):
    """Limits that the gateway enforces on the agent's calls to one dependency."""

    concurrency: Count | None = None
    """The most attempts at the dependency at once; the rest wait in order of arrival."""
    queue: Annotated[Whole, Field(ge=0)] | None = None
    """Attempts that may wait; more are refused. No limit when left out."""
    retry_budget: Share | None = None
    """Retries let through, as a share of first attempts. 0 refuses every retry."""
    cancel: bool = False
    """Drop work whose caller has gone. A write that was already sent is never dropped."""
    dedupe: bool = False
    """Answer a repeated write with the stored reply, and do not send it again."""

    @property
    def active(self) -> list[str]:
        """The keys of the guards that are on. `queue` is a part of `concurrency`."""
        switches = [name for name in ("cancel", "dedupe") if getattr(self, name)]
        return [*self.given("concurrency", "retry_budget"), *switches]

    @model_validator(mode="after")
    def _queue_has_a_limit_to_wait_for(self) -> Self:
        if self.queue is not None and self.concurrency is None:
            raise wrong("nothing waits without `concurrency`; add it", "queue")
        return self
