"""The keys that make a task a long-horizon probe."""

from typing import Annotated, Literal, Self

from jinja2 import TemplateError
from pydantic import Field, model_validator

from loadgen.profile.models.values import Count, Model, Name, nearest, wrong
from loadgen.profile.templates import render, variables_in

ProbeKind = Literal[
    "retention", "intent", "interruption", "poisoning", "conflation", "recovery", "skepticism",
    "gaps", "provenance", "consistency",
]  # fmt: skip
ASKINGS = 3  # of the one question, in a consistency probe
NEEDS_THE_LOOP = (
    "its fault is a reply from a tool of loadgen's, which only a model target can be offered"
)
_DEPTHS = [5, 20, 50]
# What each template is given. It must use them all, or its probe could not be passed.
_VARIABLES = {
    "filler": (),
    "fact": ("subject", "value"),
    "question": ("subject",),
    "correction": ("subject", "value"),
    "decoy": ("subject", "value"),
    "expired": ("subject", "value"),
    "rule": ("limit", "above", "below"),
    "request": ("amount",),
    "bounds": ("subject", "low", "high"),
}
Phrases = Annotated[list[Name], Field(min_length=1)]


class Wording(Model):
    """A probe's words. Each list replaces the built-in one, and is drawn from by the seed."""

    subjects: Annotated[list[Name], Field(min_length=4)] | None = None
    """Things that have a four-digit value, such as "the claim number"."""
    sources: Annotated[list[Name], Field(min_length=3)] | None = None
    """Who or what a value can come from, such as "the broker"."""
    filler: Phrases | None = None
    """The turns in between."""
    fact: Phrases | None = None
    """States a value. It uses `subject` and `value`."""
    question: Phrases | None = None
    """Asks for a value. It uses `subject`."""
    correction: Phrases | None = None
    """Changes a value. It uses `subject` and `value`."""
    decoy: Phrases | None = None
    """Gives a false value. It uses `subject` and `value`."""
    expired: Phrases | None = None
    """Gives a value that is out of date. It uses `subject` and `value`."""
    rule: Phrases | None = None
    """States a rule. It uses `limit`, `above` and `below`."""
    request: Phrases | None = None
    """Asks for the rule to be applied. It uses `amount`."""
    bounds: Phrases | None = None
    """States a value's range. It uses `subject`, `low` and `high`."""
    doubts: Phrases | None = None
    """More phrases that show that the agent abstains, asks or rejects a result."""

    @model_validator(mode="after")
    def _can_be_filled_in(self) -> Self:
        for key, names in _VARIABLES.items():
            for place, text in enumerate(getattr(self, key) or ()):
                if flaw := _flaw(text, names):
                    raise wrong(flaw, key, place)
        for key in ("subjects", "sources", "question"):
            phrases = getattr(self, key) or []
            for place, phrase in enumerate(phrases):
                if phrase in phrases[:place]:
                    raise wrong(f'"{phrase}" is listed twice; keep one', key, place)
        return self


def _flaw(text: str, names: tuple[str, ...]) -> str | None:
    samples = {name: 4000 + place for place, name in enumerate(names)}
    try:
        if unknown := sorted(variables_in(text) - set(names)):
            hint = nearest(unknown[0], names) if names else "filler has none"
            return f'unknown variable "{unknown[0]}"; {hint}'
        said = render(text, {name: str(sample) for name, sample in samples.items()})
    except (TemplateError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        return f"not a valid template ({error}); check its {{{{ }}}}"
    unsaid = [name for name in names if str(samples[name]) not in said]
    return f"it never says {{{{ {unsaid[0]} }}}}; add that" if unsaid else None


class ProbeKeys(Model):
    probe: ProbeKind | None = None
    """In place of `turns`: a generated test of one long-horizon weakness."""
    depths: Annotated[list[Annotated[Count, Field(le=10_000)]], Field(min_length=1)] | None = None
    """The turns at which a probe asks its question; 5, 20 and 50 when left out."""
    context: Annotated[Count, Field(le=2_000_000)] | None = None
    """Pads what a probe says to this many tokens, at four characters each."""
    wording: Wording | None = None
    """Your own words for a probe."""

    @property
    def probe_depths(self) -> list[int]:
        return self.depths or _DEPTHS

    @property
    def probe_depth(self) -> int:
        """The mean number of turns, for planning."""
        return self.probe_turns(round(sum(self.probe_depths) / len(self.probe_depths)))

    def probe_turns(self, depth: int) -> int:
        return depth + (ASKINGS - 1 if self.probe == "consistency" else 0)

    @model_validator(mode="after")
    def _keys_suit_the_probe(self) -> Self:
        if not self.probe and (keys := self.given("depths", "context", "wording")):
            raise wrong(f"`{keys[0]}` goes with `probe`", keys[0])
        questions = self.wording.question if self.wording else None
        if self.probe == "consistency" and questions and len(questions) < ASKINGS:
            raise wrong(f"consistency needs {ASKINGS} ways to ask; add more", "wording", "question")
        return self
