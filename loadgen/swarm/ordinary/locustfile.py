"""The ordinary user classes of a locustfile, within one run."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from locust import HttpUser, User
from locust.contrib.fasthttp import FastHttpUser
from locust.exception import StopTest

from loadgen.errors import BadInput
from loadgen.profile.models.stages import Stage
from loadgen.profile.models.targets.base import AGENT, Endpoint
from loadgen.profile.templates import is_template
from loadgen.records import Note
from loadgen.swarm.ordinary.listeners import ignored_listeners
from loadgen.swarm.ordinary.request_log import current_log, watch_requests
from loadgen.swarm.ordinary.request_records import RequestRecords
from loadgen.swarm.ordinary.sent_request import SentRequest
from loadgen.targets.core.context import Shared


class Locustfile:
    """What the ordinary users of one run share, and what the report must say of them."""

    def __init__(
        self,
        environment: Any,
        shared: Shared,
        classes: list[type[User]],
        void: Callable[[str], None],
    ) -> None:
        """Raises BadInput. `void` ends the run, for a reason that is not the agent's."""
        options = environment.parsed_options
        if options.tags or options.exclude_tags:
            raise BadInput("tasks are not chosen by tag; take `tags` out of Locust's settings")
        watch_requests()
        self.environment = environment
        self.shared = shared
        self.records = RequestRecords(shared, environment.runner.stats)
        self.void = void
        self._classes = classes
        self._noted: set[str] = set()
        self._hosts = {each: self._host_for(each) for each in classes}
        runner = environment.runner
        for name in ("quit", "stop"):
            setattr(runner, name, _as_stop_test(getattr(type(runner), name).__get__(runner)))
        for text in (*self._ignored_settings(), *ignored_listeners(environment.events)):
            self.note(text)

    def note(self, text: str, topic: str | None = None, unsettles: bool = False) -> None:
        """Put a sentence in the report, once for each topic."""
        if (topic or text) not in self._noted:
            self._noted.add(topic or text)
            self.shared.notes.append(Note(self.records.mask(text), unsettles))

    def note_stray(self, sent: SentRequest) -> None:
        """Note a request that outlived its task or hook. One that failed rules out a PASS."""
        if sent.reported and (failure := sent.failure()):
            text = (
                f"A request failed outside any task ({self.records.label(sent)}: {failure}), so no "
                "figure counts it. Start and join each greenlet or thread within one task."
            )
            self.note(self.records.mask(text, [sent]), topic="stray failure", unsettles=True)
        else:
            self.note("A greenlet or thread went on with requests after its task or hook ended.")

    def note_unseen_work(self, task_name: str) -> None:
        """Note a task that took time and reported no request, which rules out a PASS."""
        self.note(
            f'The task "{task_name}" made no request that Locust saw, so its success proves '
            "nothing. Send with `self.client` or fire `events.request`; put a pause in "
            "`wait_time`.",
            unsettles=True,
        )

    def note_skipped_work(self, failed_start: str) -> None:
        """Note that a failed `on_start` may have kept tasks from running. It rules out a PASS."""
        self.note(
            f"A user skipped work after a request failed in {failed_start}, and no figure counts "
            "that. If the reply is expected, call `response.success()`.",
            topic="skipped work",
            unsettles=True,
        )

    def new_user(self, user_class: type[User]) -> User:
        user = user_class.__new__(user_class)
        if host := self._hosts[user_class]:  # on the user, as the next run may have another profile
            user.host = host
        user_class.__init__(user, self.environment)
        return user

    def review(self, stage: Stage) -> None:
        """Note what the stage and the file ask of each other in vain."""
        if stage.depth:
            text = "A stage's `depth` cannot stretch an ordinary Locust task, so it was not tested."
            self.note(text, unsettles=True)
        if any(fault.dependency == AGENT for fault in stage.faults):
            text = "Faults on `agent` cannot reach an ordinary Locust user, so none was injected."
            self.note(text, unsettles=True)
        fixed = [each for each in self._classes if each.fixed_count]
        all_fixed = len(fixed) == len(self._classes)
        if stage.rate and any(each.wait_time is not User.wait_time for each in self._classes):
            self.note("In a stage with a `rate`, the rate starts the tasks, and not `wait_time`.")
        if all_fixed and (stage.rate or max(stage.load) > sum(c.fixed_count for c in fixed)):
            self.note("The stage sets the load, so each `fixed_count` was taken as a weight.")
        elif stage.rate:
            for each in fixed:
                self.note(
                    f"{each.__name__} has a `fixed_count`, so it runs only in stages with `users`."
                )

    def _host_for(self, user_class: type[User]) -> str | None:
        """The profile's URL, for a class that has no `host` of its own."""
        target = self.shared.loaded.profile.target
        if user_class.host:
            return None
        if isinstance(target, Endpoint) and not is_template(target.url):
            return target.url.rstrip("/")
        if issubclass(user_class, HttpUser | FastHttpUser):
            raise BadInput(
                f"{user_class.__name__} has no `host`; give it one, or give the profile's "
                "target a `url` with no template in it"
            )
        return None

    def _ignored_settings(self) -> Iterator[str]:
        profile = self.shared.loaded.profile
        for each in self._classes:
            if isinstance(each.host, str) and not profile.place.startswith(each.host.rstrip("/")):
                yield (
                    f"{each.__name__} has its own `host`, so its requests went to {each.host} "
                    "and not to the profile's target."
                )
        if self.environment.parsed_options.host:
            yield "The `host` in Locust's settings is not used; the profile names the target."
        unused = [f"target.{key}" for key in profile.target.model_fields_set - {"kind", "url"}]
        if unused := sorted([*unused, *(profile.model_fields_set & {"accounts"})]):
            yield (
                "Ordinary Locust users make their own requests, and do not use the profile's "
                f"{', '.join(f'`{key}`' for key in unused)}."
            )


def _as_stop_test(stop: Callable[..., None]) -> Callable[..., None]:
    """Make the runner's `stop` or `quit` raise in a user's code, where it would wait for itself."""

    @wraps(stop)
    def guarded(*args: Any, **options: Any) -> None:
        log = current_log()
        if log is not None and log.is_open:
            raise StopTest(f"runner.{stop.__name__}() was called")
        stop(*args, **options)

    return guarded
