"""An app on Google ADK's API server: one session for each task, and one run for each turn."""

import time
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

from loadgen.failures import FailureKind
from loadgen.profile.models.targets.served import AdkTarget
from loadgen.profile.templates import render
from loadgen.targets.core.caller import CLOSE_S
from loadgen.targets.core.context import Ended
from loadgen.targets.kinds.served import ServedAgent
from loadgen.wire.core.readers import Json, object_in
from loadgen.wire.core.reply import Reply
from loadgen.wire.served.adk import CONFIRMATION, AdkReader
from loadgen.wire.served.run import AgentCall, word


class AdkAgent(ServedAgent[AdkTarget, AdkReader]):
    """The server has no route to cancel a run. It stops one when it sees its client hang up."""

    _ids: dict[str, str]

    def open(self, values: Mapping[str, Any]) -> None:
        self.values = values
        app, user = render(self.settings.app, values), render(self.settings.user, values)
        session = f"loadgen-{self.caller.new_id()}"  # Vertex AI wants a letter first
        path = f"/apps/{quote(app, safe='')}/users/{quote(user, safe='')}/sessions"
        reply = self.open_session(path, {"sessionId": session}, f"{path}/{session}")
        session = word(object_in(reply.data), "id") or session  # some stores choose their own
        self.session_path = f"{path}/{quote(session, safe='')}"
        self._ids = {"appName": app, "userId": user, "sessionId": session}

    def say(self, message: str) -> Reply:
        try:
            return self._run([{"text": message}], [])
        except Ended as ended:
            if ended.kind is FailureKind.STATUS and self.last is None:
                self._refuse_unknown_app()
            raise

    def decide(self, paused: AdkReader, value: Any, calls: list[AgentCall]) -> Reply:
        answer = {"name": CONFIRMATION, "response": {"confirmed": value == "approve"}}
        return self._run(
            [{"functionResponse": answer | {"id": i}} for i in paused.approvals], calls
        )

    def _run(self, parts: list[Json], calls: list[AgentCall]) -> Reply:
        body = {"streaming": True} | self.body() | self._ids
        body["newMessage"] = {"role": "user", "parts": parts}
        return self.run("/run_sse", body, partial(AdkReader, calls))

    def _refuse_unknown_app(self) -> None:
        """A session opens for any app, and the status that its run then gets differs by version."""
        app = self._ids["appName"]
        apps = self.caller.fetch_once("the list of apps", self._list_apps)
        if apps and app not in apps:
            detail = f"the server has: {', '.join(apps)}"
            raise Ended(FailureKind.STATUS, f'unknown app "{app}"', detail)

    def _list_apps(self) -> list[str]:
        until_s = time.monotonic() + min(CLOSE_S, self.caller.left_s)
        listed = self.fetch("GET", "/list-apps", until_s).data
        return [str(name) for name in listed] if isinstance(listed, list) else []
