"""Every guard, by its key in the profile, in the order in which an attempt meets them."""

from loadgen.gateway.guards.base import Guard
from loadgen.gateway.guards.cancel import CancelGuard
from loadgen.gateway.guards.concurrency import ConcurrencyGuard
from loadgen.gateway.guards.dedupe import DedupeGuard
from loadgen.gateway.guards.retry_budget import RetryBudgetGuard

# A stored reply costs the dependency nothing, so it needs neither budget nor slot. A retry that
# is refused takes no place in the queue.
GUARDS: dict[str, type[Guard]] = {
    "cancel": CancelGuard,
    "dedupe": DedupeGuard,
    "retry_budget": RetryBudgetGuard,
    "concurrency": ConcurrencyGuard,
}
