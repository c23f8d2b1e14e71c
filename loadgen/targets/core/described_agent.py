"""An agent whose requests the profile describes: how its conversation is opened and closed."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from jinja2 import ChainableUndefined, UndefinedError

from loadgen.failures import ABANDONING, Failure, FailureKind
from loadgen.profile.models.requests import RequestSpec
from loadgen.profile.models.targets.base import AGENT
from loadgen.profile.models.targets.http import DescribedTarget
from loadgen.profile.secrets import is_credential
from loadgen.profile.templates import render, render_url, templates_in, variables_in
from loadgen.records import Note
from loadgen.targets.core.attempt import AttemptResult, Call
from loadgen.targets.core.caller import CLOSE_S, Caller
from loadgen.targets.core.context import Ended
from loadgen.targets.core.request_specs import body_paths, inspect_reply, render_request
from loadgen.targets.core.requests import Request, address_of, http_url
from loadgen.targets.core.target import Target
from loadgen.targets.tools.toolbox import Tools
from loadgen.wire.agents.http import AgentReader
from loadgen.wire.core.body_reader import BodyReader
from loadgen.wire.core.reply import Reply
from loadgen.wire.finder.advice import advice_on

Described = TypeVar("Described", bound=DescribedTarget)
Read = TypeVar("Read", bound=AgentReader)
Values = Mapping[str, Any]

_NOT_OPENED = "could not open the conversation: "
_variables_in = cache(variables_in)


class DescribedAgent(Target[Described]):
    """Keeps the history and the saved values, and sends the requests of `open` and `close`."""

    def __init__(self, settings: Described, caller: Caller, tools: Tools) -> None:
        super().__init__(settings, caller, tools)
        self._history: list[dict[str, str]] = []
        self._given: Values = {}
        self._cut_short = False  # a request got no reply, so it may have opened something unseen

    def open(self, values: Values) -> None:
        self._given = values
        for spec in self.settings.open:
            values = self._values()
            with self._exchange(_NOT_OPENED):
                request = self._side_request(spec, values)
                call = Call(AGENT, request, BodyReader, spec.url, preparatory=True)
                result = self.caller.call(call)
                if failure := result.reply.failure or self._inspect(spec, result, values):
                    raise Ended.by(failure.prefixed(_NOT_OPENED))

    def close(self) -> None:
        for spec in self.settings.close:
            try:
                problem = self._send_closing(spec)
            except Exception as error:  # from a template, or a Python check
                problem = f"{type(error).__name__}: {error}"
            except BaseException:  # the run was stopped just now, and it is still due
                problem = self._send_closing(spec)
            if problem:
                self.caller.note_unclosed(f"{spec.method} {spec.url}: {problem}")

    def _send_closing(self, spec: RequestSpec) -> str | None:
        """Send one request of `close`, and return what went wrong with it, if anything."""
        values = self._values()
        lacking = sorted(names_in(spec.templates()) & self._unsaved(values))
        if lacking and self._cut_short:
            return f'the task ended before a reply gave "{lacking[0]}"'
        if lacking:  # what it closes was never opened
            return None
        request = self._side_request(spec, values)
        result = self.caller.attempt_unrecorded(request, time.monotonic() + CLOSE_S)
        failure = result.reply.failure or self._inspect(spec, result, values)
        return None if failure is None else str(failure)

    def _inspect(self, spec: RequestSpec, result: AttemptResult, values: Values) -> Failure | None:
        functions = self.caller.shared.loaded.functions
        saved, misses = inspect_reply(spec, result.reply, result.response, values, functions)
        self._keep(saved)
        if not misses:
            return None
        detail = f"expected {misses[0]}; the reply was {result.reply.text or '(empty)'}"
        return Failure(FailureKind.MALFORMED, "the reply is not as expected", detail)

    def _keep(self, saved: Values) -> None:
        self.saved.update(saved)
        for name, value in saved.items():
            if is_credential(name) and isinstance(value, str):
                self.caller.shared.loaded.secrets.add(value)

    def _values(self) -> dict[str, Any]:
        return {**self._given, **self.saved, "history": self._history}

    def _unsaved(self, values: Values) -> set[str]:
        return self.settings.saved_names - values.keys()

    def _begin_turn(self, message: str, given: Values) -> tuple[dict[str, Any], set[str]]:
        """Return the turn's values, and the names in them that are blank as no reply gave them."""
        self._history.append({"role": "user", "content": message})
        self._given = given
        values = self._values()
        unsaved = self.settings.save.keys() - values.keys()
        return values | dict.fromkeys(unsaved, ChainableUndefined()), unsaved

    def _end_turn(self, reply: Reply) -> Reply:
        for name in self.settings.save:
            if name not in self.saved:
                reason = f"found nothing to save as {name}"
                raise Ended(FailureKind.MALFORMED, reason, f"the answer was {reply.text}")
        self._history.append({"role": "assistant", "content": reply.text})
        return reply

    def _reader(self, kind: type[Read], done: str | None, polled: bool = False) -> Read:
        target = self.settings
        return kind(
            target.answer,
            target.error,
            done,
            target.input_tokens,
            target.output_tokens,
            save=body_paths(target.save),
            cumulative=target.cumulative,
            sum_tokens=target.tokens == "sum",
            polled=polled,
        )

    def _keep_from(self, reader: AgentReader) -> None:
        if reader.saved:
            self._keep(reader.saved)
        if self.caller.shared.checking:
            self._advise(reader)

    def _advise(self, reader: AgentReader) -> None:
        """Under `check`, show the first reply in which no answer is found, and suggest keys."""
        shared, sample = self.caller.shared, reader.sample()
        if sample is None or not self._history or shared.advised:
            return
        given = self.settings.model_dump(exclude_unset=True)
        said, mask = self._history[-1]["content"], shared.loaded.secrets.mask
        if advice := advice_on(sample, said, given, mask):
            shared.advised = True
            shared.notes.append(Note(advice))

    @contextmanager
    def _exchange(self, prefix: str = "") -> Iterator[None]:
        """Note a request that is cut short, and blame the agent for a value that it left out."""
        try:
            yield
        except Ended as ended:
            self._cut_short |= ended.kind in ABANDONING
            raise
        except UndefinedError as error:
            if not self.saved:
                raise
            reason = f"{prefix}a saved value lacks what a template needs"
            raise Ended(FailureKind.MALFORMED, reason, error.message) from None
        except BaseException:
            self._cut_short = True
            raise

    def _side_request(self, spec: RequestSpec, values: Values) -> Request:
        """Fill in a request other than the turn's own.

        It gets the target's headers, unless it goes to another host, which a reply may have named.
        """
        target, unsaved = self.settings, self._unsaved(values)
        blanks = dict.fromkeys(unsaved, ChainableUndefined())
        target_url = http_url(render_url(target.url, {**values, **blanks}))
        request = render_request(spec, values, self.caller.shared.loaded.source.uploads, target_url)
        home = address_of(target_url)
        if home.flaw or home.origin == request.address.origin:
            own = {name.lower() for name in spec.headers} | {"content-type", "accept"}
            for name, text in target.headers.items():
                waits = names_in(text) & unsaved
                if name.lower() not in own and not waits:
                    request.headers[name.lower()] = render(text, values)
        return request


def names_in(template: Any) -> set[str]:
    """The variables that the templates in a JSON value use."""
    return {name for _, text in templates_in(template) for name in _variables_in(text)}


def without_unsaved(template: Any, unsaved: set[str]) -> Any:
    """Leave out each key whose whole value is `{{ name }}`, for a name that is not saved yet."""
    if isinstance(template, list):
        return [without_unsaved(item, unsaved) for item in template]
    if not isinstance(template, dict):
        return template
    lone = {f"{{{{{name}}}}}" for name in unsaved}
    return {
        key: without_unsaved(item, unsaved)
        for key, item in template.items()
        if not (isinstance(item, str) and item.replace(" ", "") in lone)
    }
