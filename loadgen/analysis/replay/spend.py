"""What a replayed run really paid: a recording's tokens cost nothing."""

from msgspec.structs import replace

from loadgen.analysis.metrics.cost import CostFigures, total_spend
from loadgen.analysis.metrics.figures import Scope
from loadgen.profile.models.objectives import Cost, Price
from loadgen.profile.models.targets.base import AGENT
from loadgen.records import RunInfo

FROM_A_RECORDING = ("matched", "adapted", "missed")


def payable(cost: Cost, info: RunInfo) -> Cost:
    """The prices, less that of the agent's own tokens if all its models were replayed."""
    dependencies = info.profile.get("dependencies", {})
    models = [each for each in dependencies.values() if each.get("kind") not in ("http", "mcp")]
    is_free = all("replay" in each and "upstream" not in each for each in models)
    if not (models and is_free and AGENT in cost.prices):
        return cost
    prices = cost.prices | {AGENT: Price(call=cost.prices[AGENT].call)}
    return cost.model_copy(update={"prices": prices})


def with_real_spend(
    figures: CostFigures, whole: Scope, cost: Cost | None, info: RunInfo
) -> CostFigures:
    """The figures with only what was paid in `spent`. The rest say what the load would cost."""
    if not info.replays or cost is None or figures.spent is None:
        return figures
    is_paid = ~whole.of_calls("replay").isin(FROM_A_RECORDING)
    paid, prices = whole.narrowed([True] * len(whole.tasks), is_paid), payable(cost, info)
    spent = total_spend(paid, prices)
    return replace(
        figures, spent=spent, estimated_spend=spent - total_spend(paid, prices, "reported")
    )
