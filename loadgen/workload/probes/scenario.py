"""What every probe is made of: values drawn for a pair of tasks, and the turns that hold them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from loadgen.profile.models.probes import Wording
from loadgen.profile.templates import render
from loadgen.workload.probes.answers import VALUES, ParsedAnswer
from loadgen.workload.probes.arms import Arm
from loadgen.workload.probes.wording import BUILT_IN
from loadgen.workload.tokens import TOKEN_CHARS
from loadgen.workload.variables import filler

_PADDING = "(Background notes, which need no reply: {}.)"


class Scenario:
    """The values drawn for a pair of tasks. Both arms draw the same, but use them differently."""

    def __init__(self, arm: Arm, wording: Wording | None) -> None:
        self.control, self.cycle = arm.record.control, arm.cycle
        self.random = Random(arm.seed)
        self._seed = arm.seed
        self._wording = wording
        self.subjects = self.random.sample(self.phrases("subjects"), 4)
        self.sources = self.random.sample(self.phrases("sources"), 3)
        self.values = [str(value) for value in self.random.sample(VALUES, 4)]
        self.subject, self.value = self.subjects[0], self.values[0]

    def phrases(self, key: str) -> list[str]:
        return getattr(self._wording, key, None) or BUILT_IN[key]

    def say(self, key: str, **values: object) -> str:
        """One of the phrases for `key`, filled in.

        The choice is seeded by what is said, so that both arms word a sentence alike.
        """
        template = Random(f"{self._seed}/{key}/{values}").choice(self.phrases(key))
        return render(template, {name: str(value) for name, value in values.items()})

    def fact(self, value: str, subject: str | None = None) -> str:
        return self.say("fact", subject=subject or self.subject, value=value)

    def among_others(self, *said: str) -> str:
        """These sentences and an unrelated fact, so that repeating everything is no answer."""
        parts = [*said, self.fact(self.values[3], self.subjects[3])]
        return " ".join(parts if int(self.values[3]) % 2 else parts[::-1])

    @property
    def question(self) -> str:
        return self.say("question", subject=self.subject)

    def messages(self, script: "Script", depth: int, context: int | None, hello: str) -> list[str]:
        """What is said at each turn. The first question comes at turn `depth`."""
        random = Random(f"{self._seed}/filler")
        turns: list[list[str]] = [[] for _ in range(depth)]
        for share, text in script.told:
            turns[int(share * (depth - 1))].append(text)
        turns[-1].append(script.questions[0])
        chat = self.phrases("filler")
        chat = random.sample(chat, len(chat))
        said = [
            "\n".join(parts) or render(chat[n % len(chat)], {}) for n, parts in enumerate(turns)
        ]
        said[0] = f"{hello} {said[0]}"
        short = ((context or 0) * TOKEN_CHARS - sum(map(len, said))) // depth - len(_PADDING)
        if short > 0:
            said = [
                f"{_PADDING.format(filler(short // 5 + 1, random)[:short])}\n{text}"
                for text in said
            ]
        return said + script.questions[1:]


class ProbeResult(NamedTuple):
    passed: bool
    facts: dict[str, bool] = {}


@dataclass(frozen=True)
class Script:
    told: list[tuple[float, str]]  # each at its share of the way from turn 1 to the question
    questions: list[str]
    expects: str  # in words, for people
    judge: Callable[[Sequence[ParsedAnswer]], ProbeResult]  # of the answers to the questions
    replies: list[str | None] = field(default_factory=list)  # a tool's, in order; None is an error
