"""Adds loadgen's panel to Locust's web UI, and takes over its Start and Stop."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from flask import Blueprint, Response, abort, jsonify, request, send_file
from locust.runners import MasterRunner
from locust.stats import StatsEntry
from locust.util.timespan import parse_timespan

from loadgen import control
from loadgen.errors import BadInput, Broken
from loadgen.profile.load import Loaded, load_file
from loadgen.records import RunFolder
from loadgen.swarm.cluster.controller import ActiveRun, Controller, load_by_hand
from loadgen.swarm.web import options as choices
from loadgen.swarm.web.access import guard

T = TypeVar("T")
_ASSETS = Path(__file__).with_name("assets")
_FIELDS = {"loadgen_profile", "loadgen_rate", "user_count", "spawn_rate", "run_time"}
_SUMMARY_KEYS = (
    "verdict", "reasons", "advice", "simulated", "tasks", "success", "latency_ms", "deadline_ms",
    "dependencies", "storms", "health", "cost", "guards", "guards_note",
)  # fmt: skip


@dataclass
class _ShownRun:
    """A run as the page shows it."""

    run: ActiveRun
    file: str
    loaded: Loaded
    stamp: str  # of the profile, as it was at Start
    limit_s: float | None
    from_stages: bool
    switched: set[int] | None = None  # the faults that are on, once anything is set by hand

    @cached_property
    def faults(self) -> list[choices.Spec]:
        return choices.faults_of(self.loaded.profile)

    @property
    def faults_in_force(self) -> list[choices.Spec]:
        live = self.run.master.live
        return list(live.figures["in_force"]["faults"]) if live else []

    @property
    def faults_on(self) -> set[int]:
        return self._numbers_of([choices.untimed(spec) for spec in self.faults_in_force])

    @property
    def faults_kept(self) -> set[int]:
        """The faults that stay on through a change by hand. One with `after` or `for` ends."""
        return self._numbers_of(self.faults_in_force)

    def _numbers_of(self, running: list[choices.Spec]) -> set[int]:
        if self.switched is not None:
            return self.switched
        mask = self.loaded.secrets.mask_json
        masked = mask(running)
        return {number for number, fault in enumerate(self.faults) if mask(fault) in masked}

    @property
    def error(self) -> str:
        """Why the run broke off. A mistake in the profile is dropped once the file has changed."""
        edited = choices.stamp(Path(self.loaded.source.name)) != self.stamp
        return "" if edited and self.run.exit_code == BadInput.exit_code else self.run.error

    @cached_property
    def final_figures(self) -> dict[str, Any] | None:
        """The figures from the run's summary.json. Ask only when the run has ended."""
        folder = _folder(self.run)
        if not folder or self.run.exit_code == Broken.exit_code or not folder.summary.is_file():
            return None
        summary = json.loads(folder.summary.read_bytes())
        return {key: summary.get(key) for key in _SUMMARY_KEYS}


def _folder(run: ActiveRun) -> RunFolder | None:
    return RunFolder(Path(run.master.live.folder)) if run.master.live else None


class Panel:
    """Serves the panel's routes, and passes Start, Stop and changes to the controller."""

    def __init__(self, environment: Any, controller: Controller, password: str) -> None:
        options, web_ui = environment.parsed_options, environment.web_ui
        self._environment, self._controller = environment, controller
        self._given = Path(options.loadgen_profile) if options.loadgen_profile else None
        self._shown: list[_ShownRun] = []
        # What a new form holds: the command line's load and run time, or the last that were given.
        self._load_asked, self._limit_asked_s = controller.load, controller.limit_s
        if not choices.profiles_beside(self._given):
            raise BadInput(
                "./profiles holds no profile; give --loadgen-profile FILE, or set LOADGEN_PROFILE"
            )
        guard(web_ui, password)
        if options.autostart and (given := self._given):
            load_file(given)  # nobody is at the page to read of a mistake
            controller.autostart = lambda: self._start(
                given.name, controller.load, controller.limit_s
            )
        _round_percentiles()
        self._add_routes(web_ui.app, options.web_base_path)
        name = f"[{web_ui.host}]" if ":" in web_ui.host else web_ui.host or "localhost"
        url = f"{'https' if options.tls_cert else 'http'}://{name}:{web_ui.port}"
        print(f"The web UI is at {url}{options.web_base_path}/. Press Ctrl-C to quit.", flush=True)

    def _add_routes(self, app: Any, base: str) -> None:
        ours = Blueprint("loadgen", __name__, _ASSETS, "/assets", url_prefix=f"{base}/loadgen")
        ours.get("/state")(self._state)
        ours.get("/profile")(self._profile)
        ours.post("/faults")(self._switch)
        ours.get("/runs/<int:number>/report.html")(self._report)
        app.register_blueprint(ours)
        for blueprint in ("loadgen", "locust"):
            app.error_handler_spec[blueprint][None][BadInput] = _refusal
        views = app.view_functions
        index, stats = views["locust.index"], views["locust.request_stats"]
        views["locust.index"] = lambda: self._page(index())
        # Locust's own would copy any field of a request into its options, paths included.
        views["locust.swarm"] = self._swarm
        views["locust.stop"] = self._stop
        # Its page stops asking for figures if a cached answer says that the test has stopped.
        self._environment.events.test_start.add_listener(lambda **_: stats.clear_cache())

    def _page(self, page: str | Response) -> str | Response:
        if not isinstance(page, str):
            return page
        panel = (_ASSETS / "panel.html").read_text().replace("{charted}", str(self._charted()))
        head, end, tail = page.rpartition("</body>")
        return head + panel + end + tail

    def _charted(self) -> int:
        """Return the number of the run that Locust's table and charts show.

        The page reloads when it changes, to start them afresh.
        """
        return sum(shown.run.master.live is not None for shown in self._shown)

    def _load(self, file: str) -> Loaded:
        path = choices.profiles_beside(self._given).get(file)
        if path is None:
            raise BadInput("that is not one of the profiles offered; choose from the list")
        return load_file(path)

    def _profile(self) -> Response:
        return jsonify(choices.describe(self._load(request.args.get("file", ""))))

    def _swarm(self) -> Response:
        """Start a run, or change the load of the one that is going."""
        for name, value in request.form.items():
            if value and name not in _FIELDS and (name, value) != ("host", self._environment.host):
                raise BadInput(f'"{name}" would be ignored: the profile sets all but the load')
        users, rate = _field("user_count", int), _field("loadgen_rate", float)
        load = load_by_hand(users, _field("spawn_rate", float), rate)
        file, limit_s = _field("loadgen_profile", str), _field("run_time", parse_timespan)
        if not self._controller.busy:
            self._start(file or (self._given.name if self._given else ""), load, limit_s)
        elif not load or limit_s or file not in (None, self._shown[-1].file):
            raise BadInput("a run is going, and only its load can be changed; stop it first")
        else:
            self._change(load, self._shown[-1].faults_kept)
        return jsonify(success=True, message="Swarming started", host=self._environment.host)

    def _start(self, file: str, load: control.ChangeLoad | None, limit_s: float | None) -> None:
        loaded = self._load(file)
        if not load and not loaded.profile.stages:
            raise BadInput(f"{file} has no stages; start it with users or a rate")
        if limit_s is not None and limit_s <= 0:
            raise BadInput("run time: must be above zero; leave it empty to run until Stop")
        path = Path(loaded.source.name)
        run = self._controller.start(path, load, limit_s)
        self._shown.append(_ShownRun(run, file, loaded, choices.stamp(path), limit_s, not load))
        if load:
            self._load_asked, self._limit_asked_s = load, limit_s
        self._environment.host = loaded.secrets.mask(loaded.profile.place)

    def _switch(self) -> Response:
        shown = self._running()
        number, on = _field("fault", int), request.form.get("on")
        if number is None or number not in range(len(shown.faults)) or on not in ("true", "false"):
            raise BadInput("that is not one of the faults offered; choose from the list")
        others = shown.faults_kept - {number}
        self._change(control.ChangeLoad(), others | {number} if on == "true" else others)
        return jsonify(success=True)

    def _change(self, change: control.ChangeLoad, faults: set[int]) -> None:
        shown = self._running()
        shown.switched = faults
        change.faults = [shown.faults[number] for number in sorted(faults)]
        self._controller.change(change)
        if change.users or change.rate:
            self._load_asked = change

    def _running(self) -> _ShownRun:
        if self._phase() != "running":
            raise BadInput("no load is running, so there is nothing to change")
        return self._shown[-1]

    def _stop(self) -> Response:
        """Stop the run, however often it is asked. Only `now` interrupts the tasks in flight."""
        run = self._controller.run
        if run and not run.stopping:
            self._controller.stop()
        if request.form.get("now") == "true":
            self._controller.stop()
        return jsonify(success=True, message="Test stopped")

    def _report(self, number: int) -> Response:
        folder = _folder(self._shown[number - 1].run) if 0 < number <= len(self._shown) else None
        if not folder or not folder.html.is_file():
            abort(404)
        return send_file(folder.html, max_age=0)

    def _phase(self) -> str:
        run = self._controller.run
        if not run or not self._controller.busy:
            return "ended" if run else "ready"
        live = run.master.live
        if run.stopping or run.reporting or (live and live.finishing):
            return "stopping"
        return "running" if live else "starting"

    def _state(self) -> Response:
        controller, runner = self._controller, self._environment.runner
        asked = self._load_asked or control.ChangeLoad()
        profiles = choices.profiles_beside(self._given)
        ended = self._shown[:-1] if controller.busy else self._shown
        state = {
            "phase": self._phase(),
            "charted": self._charted(),
            "profiles": list(profiles),
            "stamps": {file: choices.stamp(path) for file, path in profiles.items()},
            "given": self._given.name if self._given else None,
            "asked": _numbers(asked) | {"run_time": self._limit_asked_s},
            "missing_workers": max(controller.workers - runner.worker_count, 0)
            if isinstance(runner, MasterRunner)
            else 0,
            "run": _view(self._shown[-1], controller.busy) if self._shown else None,
            "history": [
                _entry(n, shown) for n, shown in enumerate(ended, 1) if shown.final_figures
            ],
        }
        return jsonify(state)


def _view(shown: _ShownRun, busy: bool) -> dict[str, Any]:
    live, secrets, profile = shown.run.master.live, shown.loaded.secrets, shown.loaded.profile
    stage, on = live.figures["stage"] if live else None, shown.faults_on
    planned = [choices.load_words(s) for s in profile.stages if secrets.mask(s.name) == stage]
    by_hand = shown.run.load or shown.switched is not None

    def fault(spec: choices.Spec) -> dict[str, str]:
        words = choices.fault_words(spec | secrets.mask_json(spec))
        return {"dependency": secrets.mask(spec["dependency"]), "words": words}

    return {
        "file": shown.file,
        "error": shown.error,
        "from_stages": shown.from_stages,
        "limit_s": shown.limit_s,
        "by_hand": _numbers(shown.run.load or control.ChangeLoad()) if by_hand else None,
        "planned": planned[0] if planned and not by_hand else None,  # for scripts
        "live": live.figures if live else None,
        "has_gateway": bool(profile.dependencies),
        "faults": [fault(spec) | {"on": n in on} for n, spec in enumerate(shown.faults)],
        "stage_faults": [fault(spec) for spec in shown.faults_in_force],
        "settled": None if busy else shown.final_figures,
    }


def _entry(number: int, shown: _ShownRun) -> dict[str, Any]:
    folder = _folder(shown.run)
    assert folder and shown.final_figures
    return {
        "file": shown.file,
        "folder": str(folder.path),
        "verdict": shown.final_figures["verdict"],
        "guarded": bool(shown.final_figures["guards_note"]),
        "report": f"loadgen/runs/{number}/report.html" if folder.html.is_file() else None,
    }


def _round_percentiles() -> None:
    """Make Locust's percentiles whole milliseconds, as its other times are.

    It gives the exact time, such as 508.59500000000014, for one at the slowest or fastest request.
    """
    exact = StatsEntry.get_response_time_percentile

    def rounded(self: StatsEntry, percent: float) -> int:
        return round(exact(self, percent))

    StatsEntry.get_response_time_percentile = rounded  # type: ignore[method-assign]


def _numbers(load: control.ChangeLoad) -> dict[str, float | None]:
    return {"user_count": load.users, "spawn_rate": load.spawn_rate, "loadgen_rate": load.rate}


def _field(name: str, parse: Callable[[str], T]) -> T | None:
    text = request.form.get(name, "")
    try:
        return parse(text) if text else None
    except ValueError:
        example = "30s, 5m or 1h20m" if name == "run_time" else "20"
        raise BadInput(f'{name}: cannot read "{text[:40]}"; write it like {example}') from None


def _refusal(error: BadInput) -> tuple[Response, int]:
    return jsonify(success=False, message=str(error)), 400
