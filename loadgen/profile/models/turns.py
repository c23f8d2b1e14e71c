"""The `turns` of a task: what is said, with its variables and checks."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from loadgen.profile.models.values import (
    BY_SHAPE,
    MAPPING,
    VALUE,
    Amount,
    Count,
    Delay,
    JmesPath,
    Model,
    Name,
    Number,
    Text,
    Whole,
    wrong,
)

MAX_DEPTH = 10_000
# What loadgen itself puts into templates.
TASK_NAMES = frozenset({"task_id", "turn"})
REQUEST_NAMES = frozenset({"message", "history"})


def _variable(name: str) -> str:
    if not name.isidentifier():
        raise wrong(f'"{name}" cannot name a variable; use letters, digits and underscores')
    if name in TASK_NAMES | REQUEST_NAMES:
        raise wrong(f'loadgen sets "{name}" itself; choose another name')
    return name


def _regex(pattern: str) -> str:
    try:
        re.compile(re.sub(r"\{\{.*?\}\}", "x", pattern))
    except (re.error, OverflowError, RecursionError) as error:
        raise wrong(f"not a regular expression ({error}); escape special characters") from None
    return pattern


def _json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    import jsonschema  # slow to import, and most profiles have no schema

    if not isinstance(schema.get("$schema", ""), str):
        raise wrong("expected text; put it in quotes", "$schema")
    try:
        jsonschema.validators.validator_for(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        raise wrong(f"not a JSON Schema: {error.message}", *error.path) from None
    return schema


Variable = Annotated[str, AfterValidator(_variable)]
PythonName = Annotated[str, Field(pattern=r"^.+:\w+$")]
Regex = Annotated[Text, AfterValidator(_regex)]


class Draw(Model):
    """A value drawn afresh from the seed."""

    integer: tuple[Whole, Whole] | None = Field(None, alias="int")
    """A whole number between these two, inclusive."""
    decimal: tuple[Number, Number] | None = Field(None, alias="float")
    """A number between these two, with two decimals."""
    choice: list[Any] | None = Field(None, min_length=1)
    """One of these."""
    words: Annotated[Count, Field(le=1_000_000)] | None = None
    """That many words of filler."""
    uuid: Literal["fresh"] | None = None
    """A random UUID. It does not come from the seed, so no two runs share one."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if len(self.given("integer", "decimal", "choice", "words", "uuid")) != 1:
            raise wrong("give exactly one of: int, float, choice, words, uuid")
        low, high = self.integer or self.decimal or (0, 0)
        if low > high:
            raise wrong("the lower bound comes first; swap them")
        return self


Variables = dict[Variable, Annotated[Annotated[Any, VALUE] | Annotated[Draw, MAPPING], BY_SHAPE]]


class Check(Model):
    """One test of an answer, or of the part of it that `jmespath` picks."""

    contains: Name | None = None
    """The answer has this text."""
    absent: Name | None = None
    """The answer does not have this text."""
    equals: Any = None
    """The trimmed answer is this, or is JSON equal to it."""
    regex: Regex | None = None
    """This pattern matches somewhere in the answer."""
    number: Text | None = None
    """Some number in the answer is this one, give or take `tolerance`."""
    tolerance: Amount = 0
    """How far from `number` the answer may be."""
    json_schema: Annotated[dict[str, Any], AfterValidator(_json_schema)] | None = Field(
        None, alias="schema"
    )
    """The JSON fits this JSON Schema."""
    python: PythonName | None = None
    """`file.py:function` or `package.module:function`, called with the answer and the variables."""
    calls: Any = None
    """The model's tool calls are these, in any order: a list of {name, args: {arg: [allowed]}}."""
    jmespath: JmesPath | None = None
    """Alone, it must find something true; beside another test it picks what is tested."""
    ignore_case: bool = False
    """For `contains`, `absent`, `equals` and `regex`."""

    @property
    def tests(self) -> list[str]:
        return self.given(
            "contains", "absent", "equals", "regex", "number", "json_schema", "python", "calls"
        )

    @model_validator(mode="after")
    def _is_one_test(self) -> Self:
        if len(self.tests) > 1:
            raise wrong("one check holds one test; make each its own item of `expect`")
        if not self.tests and not self.jmespath:
            raise wrong(
                "needs one of: contains, absent, equals, regex, number, jmespath, schema, python, "
                "calls"
            )
        if self.calls is not None and self.jmespath:
            raise wrong("jmespath picks from the answer, and `calls` is not in it", "jmespath")
        if self.tolerance and self.number is None:
            raise wrong("tolerance goes with `number`", "tolerance")
        if self.number is not None and not re.fullmatch(
            r".*\{\{.*|[-+]?(\d+|\d*\.\d+)(e-?\d+)?", self.number
        ):
            raise wrong(f'"{self.number}" is not a number; write it like 1234.5', "number")
        return self


class Save(Model):
    """Takes a value from an answer, for later turns."""

    regex: Regex | None = None
    """The first group, or the whole match."""
    jmespath: JmesPath | None = None
    """Picks the value from JSON."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        self.one_of("regex", "jmespath")
        return self


class Branch(Model):
    when: Check | None = None
    """A test of the answer, which chooses the way and cannot fail the task. Always, if left out."""
    go: Name
    """A turn's name, or `end`."""

    @model_validator(mode="after")
    def _tests_the_answer_itself(self) -> Self:
        if self.when and (tests := self.when.given("python", "calls")):
            raise wrong(f"`{tests[0]}` cannot choose a branch; use another check", "when", tests[0])
        return self


class Turn(Model):
    name: Name | None = None
    """For a branch to `go` to."""
    say: Text | None = None
    """The user's message."""
    resume: Any = None
    """Answers the agent's request for approval: approve or deny. LangGraph takes any value."""
    call: Name | None = None
    """One of the target's tools, called directly with `args`."""
    args: dict[str, Any] = {}
    """The arguments of `call`."""
    vars: Variables = {}
    """Drawn again each time the turn repeats."""
    think: Delay | None = None
    """A pause before the turn, left out of latency and of the deadline."""
    repeat: Annotated[Count, Field(le=MAX_DEPTH)] | None = None
    """Take this turn this many times."""
    expect: list[Check] = []
    """Checks of the answer. If one fails, the task is wrong."""
    save: dict[Variable, Save] = {}
    """Values to take from the answer, by name, for later turns."""
    next: list[Branch] | None = None
    """The first branch that fits the answer is taken; with none, the turn below."""

    @model_validator(mode="after")
    def _says_or_calls(self) -> Self:
        self.one_of("say", "call", "resume")
        if self.args and self.call is None:
            raise wrong("args go with `call`", "args")
        return self
