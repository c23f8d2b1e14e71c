"""Finds keys that are allowed, and may not do what their author thinks."""

from collections.abc import Iterator

from loadgen.profile.models.profile import Profile
from loadgen.profile.models.requests import RequestSpec
from loadgen.profile.models.targets.http import DescribedTarget
from loadgen.profile.models.values import Path


def cautions(profile: Profile) -> Iterator[tuple[Path, str]]:
    """Each warning, with the place that it is about."""
    target = profile.target
    sums = isinstance(target, DescribedTarget) and target.tokens == "sum"
    if sums and not target.given("input_tokens", "output_tokens"):
        mend = "add `input_tokens` or `output_tokens`"
        yield ("target", "tokens"), f"tokens: there is nothing to sum; {mend}"
    for place, task in enumerate(profile.tasks):
        if task.verify and all(
            isinstance(step, RequestSpec) and not step.expect and not step.save
            for step in task.verify
        ):
            yield (
                ("tasks", place, "verify"),
                "verify: no step has an `expect`, so any reply of 2xx passes, whatever it says; "
                "add one, like {jmespath: status, equals: refunded}",
            )
