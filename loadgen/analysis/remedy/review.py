"""Puts the reruns of `loadgen remedy` together as `remedies` and `remedy_search`."""

from collections.abc import Iterator

import pandas as pd
from msgspec.structs import replace

from loadgen.analysis import words
from loadgen.analysis.data.reruns import RemedyRecords
from loadgen.analysis.data.tables import assemble
from loadgen.analysis.effects.model import Harm
from loadgen.analysis.evidence import Evidence
from loadgen.analysis.metrics.cost import cost_figures
from loadgen.analysis.metrics.figures import Scope
from loadgen.analysis.remedy.failures import Presence, RunFailure
from loadgen.analysis.remedy.model import (
    FailureChange,
    GuardPrice,
    Remedy,
    RemedySearch,
    RerunFigures,
)
from loadgen.analysis.remedy.results import (
    ReadRerun,
    RerunReader,
    held_s,
    most_refused_tasks,
    refusals,
)
from loadgen.analysis.remedy.search import LEAD, MOST_VOIDS, RemedyTrial, RerunResult
from loadgen.analysis.replay.spend import with_real_spend
from loadgen.analysis.shipping.model import Shipping
from loadgen.analysis.shipping.ship import how_to_ship
from loadgen.analysis.slo.verdict import Decision
from loadgen.analysis.stats.latency import latencies_ms, percentiles_of
from loadgen.analysis.summary import Summary
from loadgen.profile.models.guards import Guards
from loadgen.records import Finished

_WORST_FIRST = ("fail", "inconclusive", "none", "pass")
_REFUSES = "It refuses most tasks, which is no cure."
_NOT_TRIED = {
    "pass": "The agent passes as it is, so there is nothing to remedy.",
    "none": "No harm was seen, and the profile sets no `slo`, so there is nothing to remedy.",
    "inconclusive": "Nothing was tried, as the run is inconclusive. Settle that first.",
}


def with_remedies(evidence: Evidence, summary: Summary, records: RemedyRecords) -> Summary:
    """The summary of the agent as it is, with what its reruns showed beside it."""
    review = _Review(evidence, records)
    remedies = review.remedies()
    diagnosis = review.reader.diagnosis
    search = RemedySearch(
        finding=review.finding(remedies),
        causes=[cause.finding for cause in diagnosis.causes],
        beyond_guards=diagnosis.beyond_guards,
        stopped=review.stopped(),
        reruns=len(records.ended),
        tasks=len(records.all.tasks) - len(evidence.run.tasks),
        spent=_spent_on_reruns(evidence, summary, records),
    )
    return replace(summary, remedies=remedies, remedy_search=search)


def _spent_on_reruns(own: Evidence, summary: Summary, records: RemedyRecords) -> float | None:
    if summary.cost.spent is None:
        return None
    if len(records.all.tasks) == len(own.run.tasks):
        return 0.0
    info = own.run.info
    whole = Evidence(assemble(info, *records.all)).whole
    figures = cost_figures(whole, whole, summary.success, own.cost)
    spent = with_real_spend(figures, whole, own.cost, info).spent
    return None if spent is None else max(spent - summary.cost.spent, 0.0)


class _Review:
    def __init__(self, evidence: Evidence, records: RemedyRecords) -> None:
        self._evidence = evidence
        self._records = records
        self.reader = RerunReader(evidence)
        self._reruns = [self.reader.read(records, place) for place in range(len(records.ended))]
        results = [each.result for each in self._reruns]
        self._trial = RemedyTrial(self.reader.diagnosis, results, evidence.run.info.seed)
        # Other problems stop a run, so these are lost records, which may be of the very failure.
        self._is_whole = not evidence.run.problems
        # Such as a sign-off that ended early. The reruns repeat only the stages that it reached.
        self._is_unsettled = any(note.unsettles for note in evidence.run.notes)

    def _read(self, result: RerunResult) -> ReadRerun:
        return next(each for each in self._reruns if each.result is result)

    def stopped(self) -> list[str]:
        """Why the search did not reach its end."""
        if self._trial.voids > MOST_VOIDS:
            void = next(each for each in reversed(self._reruns) if each.voids)
            return [f"{self._trial.voids} reruns were void. {void.voids[0]}"]
        if self._trial.next_rerun() is None:
            return []
        if any(isinstance(event, Finished) for event in self._records.all.events):
            return self._records.last_words or ["The run was stopped."]
        return ["The run did not finish: it was killed, or is still going."]

    def finding(self, remedies: list[Remedy]) -> str:
        diagnosis = self.reader.diagnosis
        if remedies and remedies[0].confirmed:
            cured = [each.failure for each in remedies[0].failures if each.result == "cured"]
            return f"Confirmed. These guards cure: {', '.join(cured)}."
        if diagnosis.causes:
            if self.stopped():
                return "No remedy is confirmed, as the reruns ended early."
            return "No remedy is confirmed."
        if self.reader.verdict == "fail" or diagnosis.failures:
            return "No guard can help, so none was tried."
        return _NOT_TRIED[self.reader.verdict]

    def remedies(self) -> list[Remedy]:
        trial = self._trial
        tries = sorted(trial.tries, key=lambda each: (each is not trial.winner, trial.rank(each)))
        return [self._remedy(each) for each in tries]

    def _remedy(self, tried: RerunResult) -> Remedy:
        trial, own = self._trial, self._evidence
        won = tried is trial.winner
        confirmed = won and trial.standing() == "confirmed" and self._is_whole
        rounds = trial.rounds if won else []
        controls = [self._read(each.control) for each in rounds]
        guarded = [self._read(each.guarded) for each in rounds] or [self._read(tried)]
        later = [self._read(each) for each in (*trial.guarded, trial.whole) if each and won]
        repeats = tried.planned.repeats
        before = [(each.failures.evidence, each.scope) for each in controls]
        before = before or [(own, own.where(lambda stage: stage.index in repeats))]
        changes = self._changes(controls, later or guarded, confirmed)
        decision = _decision(later or guarded)
        verdict = decision.verdict
        finding = self._of_winner() if won else self._of_loser(tried)
        if confirmed:
            finding = " ".join([finding, *self._cautions(tried, decision)])
        if verdict == "pass" and self._is_unsettled:
            verdict = "inconclusive"
        return Remedy(
            guards=guarded[0].event.guards,
            verdict=verdict,
            confirmed=confirmed,
            finding=finding,
            stages=[own.run.stages[n].spec.name for n in repeats],
            rounds=len(rounds),
            before=_figures(before),
            after=_figures([(each.failures.evidence, each.scope) for each in guarded]),
            price=_price([each.scope for each in guarded]),
            failures=changes,
            leaves=[each.failure for each in changes if each.result in ("left", "new")],
            shipping=self._shipping(guarded[0]) if confirmed else [],
        )

    def _cautions(self, winner: RerunResult, decision: Decision) -> Iterator[str]:
        """Why the printed guards, pasted into the profile, may not give a pass."""
        run = self._evidence.run
        if decision.verdict == "inconclusive":
            yield f"One rerun left this open. {decision.reasons[0]}"
        if self._is_unsettled:
            yield (
                "The first run ended early or left a doubt that no rerun settles. Put the guards "
                "in the profile, and run it again."
            )
        for name in winner.planned.added:
            stages = [f'"{s.spec.name}"' for s in run.stages if name in (s.spec.guards or {})]
            if stages:
                yield (
                    f"A stage's own `guards` replace those of {name}, so add these to "
                    f"{words.listed(stages, 5)} too."
                )

    def _changes(
        self, controls: list[ReadRerun], guarded: list[ReadRerun], confirmed: bool
    ) -> list[FailureChange]:
        known = self.reader.diagnosis.failures
        aimed_at = [cause.failures for cause in self._trial.causes_of(guarded[0].event.added)]
        new = {failure for each in guarded for failure in each.result.new}
        others = {failure for each in guarded for failure in each.others}
        changes = []
        for failure in [*known, *sorted(new | others, key=lambda each: each.label)]:
            showing = [each for each in guarded if failure in each.failures.present]
            without = [each.failures for each in controls if failure in each.failures.present]
            after = (showing or guarded)[-1]
            if failure not in known:
                measured = after.failures.sighting(failure).measured
            else:
                measured = after.sightings[failure].measured
            change = FailureChange(
                failure.label,
                "unproven",
                [self.reader.own, *without][-1].sighting(failure).measured,
                measured,
                len(without),
                sum(each.event.step == "confirm" for each in showing),
            )
            if showing:
                change = replace(change, result="new" if failure in new and not without else "left")
            elif confirmed and self._trial.lead(failure) >= LEAD:
                change = replace(change, result="cured")
            elif measured is None and not any(failure in each for each in aimed_at):
                change = replace(change, result="left")
            changes.append(change)
        return changes

    def _of_winner(self) -> str:
        trial = self._trial
        standing, claims, count = trial.standing(), trial.claims(), len(trial.rounds)
        if standing == "confirmed" and not self._is_whole:
            return "Some of the run's records are lost."
        if standing == "confirmed":
            return (
                f"It held in {count} rounds on fresh tasks, each run with the guards and without."
            )
        if standing == "came_back":
            return f"On fresh tasks it did not stop {_labels(trial.came_back())}."
        if standing == "chance":
            failure, _ = min(claims, key=lambda claim: trial.lead(*claim))
            seen = sum(each.control.shows(failure) for each in trial.rounds)
            return (
                f"Chance could explain it: {failure.label} showed in {seen} of {count} runs "
                "without the guards, and too few rounds had a clear cure. Make the failure more "
                "likely, with a longer stage or a harsher fault."
            )
        if standing == "lowers":
            stages = words.listed([f'"{name}"' for name in trial.lowered()], 5)
            return f"Fewer tasks succeed with it in {stages}, and no `success` objective is met."
        if standing == "breaks":
            return f"It brings new failures: {_labels(trial.broken())}."
        return _REFUSES if standing == "refuses" else "Its confirmation was not finished."

    def _of_loser(self, tried: RerunResult) -> str:
        trial = self._trial
        if tried.refuses_most:
            return _REFUSES
        for cause in trial.causes_of(tried.planned.added):
            if not tried.acted_on(cause):
                return f"The guards on {cause.dependency} never acted."
            if not trial.cleared(cause, tried):
                failure = cause.failures[0]
                if tried.presence[failure] is Presence.PRESENT:
                    return f"It did not stop {failure.label}."
                return f"It was not clear of {failure.label}."
        return "It worked in one try. Another was simpler or left less, and was put to the test."

    def _shipping(self, rerun: ReadRerun) -> list[Shipping]:
        own = self._evidence
        dependencies = own.run.info.profile["dependencies"]
        calls = own.where(lambda stage: stage.index in rerun.event.repeats).calls
        return [
            how_to_ship(name, Guards.model_validate(guards), dependencies[name], calls)
            for name, guards in rerun.event.guards.items()
        ]


def _decision(reruns: list[ReadRerun]) -> Decision:
    """The worst verdict. A rerun of every stage settles what those of a few left open."""
    if reruns[-1].event.step == "whole":
        # A drill that is run alone can fail only because no task succeeds during its outage.
        failing = [r for r in reruns if r.decision.verdict == "fail" and r.failures.present]
        reruns = [*failing, reruns[-1]]
    return min(
        (each.decision for each in reruns), key=lambda each: _WORST_FIRST.index(each.verdict)
    )


def _labels(failures: list[RunFailure]) -> str:
    return words.joined([each.label for each in failures])


def _figures(runs: list[tuple[Evidence, Scope]]) -> RerunFigures:
    """Several runs of the same stages, taken together."""
    scopes = [scope.judged for _, scope in runs]
    tasks = sum(len(scope.tasks) for scope in scopes)
    latency = percentiles_of(pd.concat([latencies_ms(scope.tasks) for scope in scopes]))
    duplicates = storms = 0
    for evidence, scope in runs:
        rows = set(scope.of_calls("stage").index)
        harms = evidence.outcomes.certain(Harm.DUPLICATE)
        duplicates += sum(each.attempt.row in rows for each in harms)
        from_s, until_s = scope.tasks["scheduled_s"].min(), scope.tasks["ended_s"].max()
        own = [each for each in evidence.storms if each.start_s < until_s and each.end_s > from_s]
        storms += sum(bool(storm.self_sustaining) for storm in own)
    return RerunFigures(
        tasks,
        sum(scope.counts.succeeded for scope in scopes) / tasks if tasks else None,
        latency.p50,
        latency.p95,
        min(filter(None, (scope.figures.deadline_ms for scope in scopes)), default=None),
        duplicates if runs[0][0].run.info.sees_writes else None,
        storms,
    )


def _price(scopes: list[Scope]) -> GuardPrice:
    refused = pd.concat([refusals(scope) for scope in scopes])
    tasks = sum(len(scope.tasks) for scope in scopes)
    waited_s = sum(map(held_s, scopes))
    return GuardPrice(
        sum(map(most_refused_tasks, scopes)) if refused["tied"].all() else None,
        len(refused),
        round(1000 * waited_s / tasks, 3) if tasks else None,
    )
