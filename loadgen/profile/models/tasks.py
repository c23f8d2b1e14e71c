"""The `tasks` of a profile: their turns, data and expected calls."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from loadgen.profile.models.branches import refuse_broken
from loadgen.profile.models.files import TableKeys
from loadgen.profile.models.probes import ProbeKeys
from loadgen.profile.models.state import PHASES, Step
from loadgen.profile.models.turns import Turn, Variable, Variables
from loadgen.profile.models.values import (
    Model,
    Name,
    Positive,
    Share,
    Whole,
    added_key,
    wrong,
)


class ExpectCall(Model):
    tool: Name
    """The tool's name."""
    args: dict[str, Any] = {}
    """Arguments that the call must have; it may have more."""
    times: Annotated[Whole, Field(ge=0)] | None = None
    """Exactly this often; at least once when left out."""


class Data(TableKeys):
    """A table with a row for each task. Its columns are variables."""

    file: Name
    """CSV, TSV, JSON, JSON Lines, .xlsx or Parquet. Its path starts from the profile's folder."""
    order: Literal["sequential", "random", "once"] = "sequential"
    """sequential starts from the top in each stage and comes round again; once never repeats."""
    interchangeable: bool | None = None
    """No row is harder than another, as with a list of ids. Then any few rows stand for all.
    Left out, it is true only for `once` data of a task with `setup`, `verify` or `cleanup`."""


def _path_alone(value: Any) -> Any:
    return {"file": value} if isinstance(value, str) else value


class Task(ProbeKeys):
    name: Name
    """Shown in reports."""
    weight: Positive = 1
    """Its share of the mix, relative to the other tasks."""
    marks: list[Variable] = Field([], max_length=32)
    """Variables that get a fresh, unguessable value which names this task wherever it turns up."""
    data: Annotated[Data, BeforeValidator(_path_alone, Data | str)] | None = None
    """A file whose rows give the task its values."""
    account: Name | None = None
    """Whom it runs as, by the first column of `accounts`. Left out, the accounts take turns."""
    vars: Variables = {}
    """Variables for the templates, drawn once for each task."""
    tools: Any = None
    """A list of {name, description, parameters}, offered to the model in this task and not run."""
    setup: list[Step] = added_key([])
    """Run before the conversation, off the clock. A failure is the test's, and not the agent's."""
    verify: list[Step] = added_key([])
    """Asks for the real end state, off the clock. A miss makes the task wrong."""
    cleanup: list[Step] = added_key([])
    """Run last, off the clock, however the task ended."""
    turns: list[Turn] = []
    """The conversation."""
    expect_calls: list[ExpectCall] = []
    """Tool calls that the agent must make, or must not make."""
    expect_order: list[Name] | None = None
    """Tools that should be called in this order. It gives the process score, not the outcome."""
    fixed: Share | None = None
    """This share of the tasks get one set of values, the same in every run; the rest are fresh."""

    @property
    def branches(self) -> bool:
        return any(turn.next for turn in self.turns)

    @property
    def rows_are_alike(self) -> bool:
        """Whether any few rows of its data stand for all."""
        if self.data is None or self.data.interchangeable is not None:
            return self.data is None or bool(self.data.interchangeable)
        # Rows that are used up, with a state around them, are records such as orders.
        return self.data.order == "once" and any(getattr(self, phase) for phase in PHASES)

    @property
    def depth(self) -> int:
        return self.probe_depth if self.probe else sum(turn.repeat or 1 for turn in self.turns)

    @model_validator(mode="after")
    def _is_scripted_or_a_probe(self) -> Self:
        if bool(self.turns) == bool(self.probe):
            raise wrong("give it either `turns` or a `probe`")
        return self

    @model_validator(mode="after")
    def _can_be_played(self) -> Self:
        keys = self.given("fixed", "expect_order", "account")
        keys += [phase for phase in PHASES if getattr(self, phase)]
        if self.probe and keys:
            raise wrong(f"`{keys[0]}` goes with `turns`, not with a probe", keys[0])
        if self.fixed is not None and self.data:
            raise wrong(
                "`fixed` holds marks and `vars` still, not rows of `data`; keep one", "fixed"
            )
        refuse_broken(self.turns)
        return self

    @model_validator(mode="after")
    def _names_each_variable_once(self) -> Self:
        for place, name in enumerate(self.marks):
            if name in self.vars or name in self.marks[:place]:
                raise wrong(f'"{name}" is declared twice; keep one', "marks", place)
        return self
