"""Runs one step of a login, `setup`, `verify` or `cleanup`. None is recorded or meets a fault."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from jinja2 import UndefinedError

from loadgen.errors import CallError
from loadgen.failures import Failure, FailureKind
from loadgen.profile.load import Loaded
from loadgen.profile.models.requests import RequestSpec
from loadgen.profile.models.state import FunctionStep
from loadgen.profile.models.targets.base import Endpoint
from loadgen.profile.secrets import Secrets, credentials_in
from loadgen.targets.core.request_specs import inspect_reply, render_request
from loadgen.targets.core.requests import Request, Response
from loadgen.targets.state.functions import CallFunction, Returned, call_here
from loadgen.wire.core.body_reader import BodyReader
from loadgen.wire.core.headers import UNRECORDED
from loadgen.wire.core.paths import pick
from loadgen.wire.core.reply import Reader

_SHORTEST_LIMIT_S = 10.0  # a step may well take longer than a task is allowed


class Sender(Protocol):
    """The part of a `Network` that steps need."""

    def send(self, request: Request, reader: Reader, timeout_s: float) -> Response: ...


@dataclass
class StepResult:
    """What came of a step. With neither `failure` nor `miss`, it went well."""

    failure: Failure | None = None  # it got no good answer
    miss: str | None = None  # it was answered, and not as it should be
    unfilled: bool = False  # nothing was sent, as a variable has no value
    saved: dict[str, Any] = field(default_factory=dict)
    reply: str = ""
    url: str = ""
    cookies: tuple[str, ...] = ()
    returned: Returned | None = None

    @property
    def problem(self) -> str | None:
        return str(self.failure) if self.failure else self.miss

    @property
    def status(self) -> int | None:
        """The HTTP status, if that is what was wrong."""
        return self.failure.code if self.failure else None


def label_of(step: RequestSpec | FunctionStep) -> str:
    return step.python if isinstance(step, FunctionStep) else f"{step.method} {step.url}"


class Steps:
    """Runs the steps of one profile. Without `call`, functions run in the caller's thread."""

    def __init__(self, loaded: Loaded, call: CallFunction | None = None) -> None:
        self.limit_s = max(loaded.profile.deadline, _SHORTEST_LIMIT_S)
        self._loaded = loaded
        self._call = call or (lambda name, values, _: call_here(loaded.functions[name], values))
        target = loaded.profile.target
        self._base_url = target.url if isinstance(target, Endpoint) else ""

    def run(
        self,
        step: RequestSpec | FunctionStep,
        values: Mapping[str, Any],
        network: Sender,
        secrets: Secrets,
    ) -> StepResult:
        """Run a step. The credentials in its reply are added to `secrets`."""
        try:
            if isinstance(step, FunctionStep):
                return self._call_function(step, values, secrets)
            return self._send(step, values, network, secrets)
        except CallError as error:
            return StepResult(error.failure)
        except UndefinedError as error:
            failure = Failure(FailureKind.GENERATOR, "it could not be filled in", error.message)
            return StepResult(failure, unfilled=True)
        except Exception as error:  # a template's, or a Python check's
            return StepResult(Failure(FailureKind.RAISED, f"{type(error).__name__}: {error}"))

    def request(self, spec: RequestSpec, values: Mapping[str, Any]) -> Request:
        return render_request(spec, values, self._loaded.source.uploads, self._base_url)

    def _send(
        self, spec: RequestSpec, values: Mapping[str, Any], network: Sender, secrets: Secrets
    ) -> StepResult:
        request, reader = self.request(spec, values), BodyReader()
        url = str(request.address.url)
        if self._loaded.profile.gateway_for(url):
            request.headers[UNRECORDED] = "1"
        response = network.send(request, reader, self.limit_s)
        reply = reader.finish()
        secrets.add(*credentials_in(reply.data))
        result = StepResult(reply.failure, reply=reply.text, url=url, cookies=response.cookies)
        if 300 <= response.status < 400 and response.cookies:  # how a form's login ends
            result.failure = None
        if result.failure is None:
            result.saved, misses = inspect_reply(
                spec, reply, response, values, self._loaded.functions
            )
            result.miss = f"expected {misses[0]}" if misses else None
        return result

    def _call_function(
        self, step: FunctionStep, values: Mapping[str, Any], secrets: Secrets
    ) -> StepResult:
        returned = self._call(step.python, values, self.limit_s)
        result = StepResult(returned=returned)
        secrets.add(*credentials_in(returned.value))
        if returned.error:
            result.failure = Failure(FailureKind.RAISED, returned.error)
        elif returned.failed_assert:
            result.miss = returned.failed_assert
        elif returned.value is False:
            result.miss = "it returned False"
        elif not step.save and isinstance(returned.value, dict):
            result.saved = returned.value
        else:
            for name, path in step.save.items():
                if (found := pick(path, returned.value)) in (None, ""):
                    result.miss = f"expected a value to save as {name}"
                else:
                    result.saved[name] = found
        return result
