"""Seeded targets for the CUSUM. Run, it prints the table in docs/reference/watch.md."""

from dataclasses import dataclass

import numpy as np

from loadgen.analysis.drift.cusum import Cusum, Sample

GOOD, BAD = 0.94, 0.89


@dataclass(frozen=True)
class Target:
    tasks: int  # a check
    clump: int = 1  # the mean length of a run of failures; 1 is independent tasks
    luck: int = 1  # the baseline is the best of this many runs
    wobble: float = 0.0  # the standard deviation of the true rate from check to check
    hard: float = 0.0  # the share of tasks that fail every time, as the seed repeats them

    def samples(self, random, rates):
        failing = 1 - np.clip(random.normal(rates, self.wobble), 0, 1)
        failing = (failing - self.hard) / (1 - self.hard)
        draws = random.random((self.tasks, len(rates)))
        failed = draws < failing
        if self.clump > 1:  # a two-state Markov chain whose stationary share is `failing`
            enter = failing / (1 - failing) / self.clump
            for at in range(1, self.tasks):
                failed[at] = draws[at] < np.where(failed[at - 1], 1 - 1 / self.clump, enter)
        if self.hard:
            failed[:: round(1 / self.hard)] = True
        variances = failed.reshape(10, -1, len(rates)).mean(axis=1).var(axis=0, ddof=1) / 10
        return [
            Sample(self.tasks, self.tasks - int(count), float(variance))
            for count, variance in zip(failed.sum(axis=0), variances, strict=True)
        ]

    def watch(self, random, rates):
        """Whether each check signals drift."""
        samples = self.samples(random, [GOOD] * self.luck + rates)
        cusum = Cusum(max(samples[: self.luck], key=lambda sample: sample.rate))
        signals = []
        for sample in samples[self.luck :]:
            cusum.add(sample)
            signals.append(cusum.drifting)
        return signals

    def false_alarms(self, watches):
        """The share of checks that signal drift, in watches of 100 checks of a steady target."""
        random = np.random.default_rng(1)
        return np.mean([self.watch(random, [GOOD] * 100) for _ in range(watches)])

    def delays(self, watches, over=1, after=20):
        """Checks from the start of a slide, which takes `over` checks, to the first signal."""
        random = np.random.default_rng(2)
        slide = list(np.interp(range(1, 61), [0, over], [GOOD, BAD]))
        runs = [self.watch(random, [GOOD] * after + slide)[after:] for _ in range(watches)]
        return np.array([run.index(True) + 1 if any(run) else np.inf for run in runs])


TARGETS = {
    "Independent failures, 100": Target(100),
    "Independent failures, 200": Target(200),
    "Independent failures, 500": Target(500),
    "Independent failures, 1,000": Target(1000),
    "Clumps of 5, 200": Target(200, clump=5),
    "Clumps of 5, 1,000": Target(1000, clump=5),
    "Lucky baseline, 200": Target(200, luck=20),
    "Lucky baseline and clumps, 200": Target(200, clump=5, luck=20),
    "Lucky baseline and clumps, 1,000": Target(1000, clump=5, luck=20),
    "4% of tasks always fail, 200": Target(200, hard=0.04),
    "Rate wobbles by 1.5 points, 500": Target(500, wobble=0.015),
}


def _spelled(delays, tasks):
    median, most = np.quantile(delays, [0.5, 0.9], method="higher")
    if median == np.inf:
        return f"{np.isfinite(delays).mean():.0%} found"
    return f"{median:.0f} ({median * tasks:,.0f}); " + ("over 60" if most > 60 else f"{most:.0f}")


if __name__ == "__main__":
    for name, target in TARGETS.items():
        slides = [target.delays(100), target.delays(100, over=20), target.delays(100, after=0)]
        cells = [*name.split(", "), f"{target.false_alarms(500):.2%}"]
        print("|", " | ".join(cells + [_spelled(d, target.tasks) for d in slides]), "|", flush=True)
