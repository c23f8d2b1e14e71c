"""Says where loadgen's own delay matters to a time objective."""

from collections.abc import Iterator

from loadgen.analysis import words
from loadgen.analysis.data.tables import StageRun
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.delay import delayed_times
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.slo.judgement import Judgement
from loadgen.analysis.timing.own_delay import TimeKind
from loadgen.profile.models.objectives import PercentileLimit

# A delay is material from this share of the time, unless it is next to nothing beside the limit.
_SHARE_OF_TIME, _SHARE_OF_LIMIT = 0.05, 0.01
_KINDS: dict[str, TimeKind] = {"": "latency", "ttft_": "ttft", "token_": "token"}


def kind_of(limit: PercentileLimit) -> TimeKind:
    return _KINDS[limit.prefix]


def judged_percentiles(
    evidence: Evidence, judged: list[Judgement]
) -> Iterator[tuple[Judgement, PercentileLimit, StageRun, Scope]]:
    """Each of these that judges a percentile of a time, with the tasks that it was judged on."""
    stages, slo = {stage.spec.name: stage for stage in evidence.run.stages}, evidence.slo
    for judgement in judged:
        if slo is None or judgement.stage not in stages:
            continue
        stage = stages[judgement.stage]
        wanted = slo.faults if stage.purpose == "fault" and slo.faults else slo
        if judgement.task:
            wanted = slo.tasks[judgement.task]
        for limit in wanted.percentiles():
            if limit.key == judgement.objective:
                scope = evidence.of(stage)
                yield (
                    judgement,
                    limit,
                    stage,
                    scope.named(judgement.task) if judgement.task else scope,
                )


def warnings(evidence: Evidence, judged: list[Judgement]) -> list[str]:
    """A warning for each kind of time, on the objective of which most was loadgen's own delay."""
    worst: dict[TimeKind, tuple[float, str]] = {}
    remedies = evidence.timing.delays.remedies
    for judgement, limit, stage, scope in judged_percentiles(evidence, judged):
        kind = kind_of(limit)
        times = delayed_times(scope, kind)
        if not times.by_source_ms or judgement.remedy in remedies.values():
            continue
        time_ms, delay_ms = times.percentile_ms(limit.share)
        material_ms = max(_SHARE_OF_TIME * time_ms, _SHARE_OF_LIMIT * limit.limit_s * 1000)
        if delay_ms < material_ms or evidence.shortfalls(stage):  # a void stage says so itself
            continue
        text = (
            f"{judgement.heading} was {words.latency(time_ms)}, and about "
            f"{words.latency(delay_ms)} of that ({delay_ms / time_ms:.0%}) was loadgen's own "
            f"delay. {remedies[times.main_source]}"
        )
        worst[kind] = max(worst.get(kind, (0.0, "")), (delay_ms / time_ms, text))
    return [text for _, text in worst.values()]
