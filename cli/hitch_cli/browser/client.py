"""The driver that is hitch's own container. A call starts it, and outlives it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import NoneType
from typing import Any, TypeVar, cast

from docker.errors import DockerException
from requests import RequestException

from hitch.browser.messages import Answer, File, Look, Message, Resolved, Sent
from hitch.browser.service_messages import Preferences, Ticket
from hitch.containers.browser import PORT, ROLE
from hitch.errors import Code, HitchError
from hitch_cli import logs
from hitch_cli.browser import consent, container, preferences
from hitch_cli.browser.line import Cut, Line
from hitch_cli.instance import Instance
from hitch_cli.stack import Service, Stack

T = TypeVar("T")
# For Chromium to start, and for a page to load or take a message with its files.
PATIENCE_SECONDS = 300
# In one call. Past that, the call itself is probably what ends the browser.
MAX_STARTS = 3


class Client:
    name = "container"

    def __init__(
        self, instance: Instance, idle_minutes: float | None = None, site: str | None = None
    ) -> None:
        self._instance = instance
        self._idle_minutes = idle_minutes
        self._site = site
        self._stack: Stack | None = None
        self._has_compared = False

    def open(
        self, key: str, url: str | None = None, fresh: bool = False, reload: bool = False
    ) -> Look:
        return self.call("open", Look, key=key, url=url, fresh=fresh, reload=reload)

    def bound(self, key: str) -> str | None:
        with suppress(HitchError):
            return self._if_running("bound", cast(type[str], str | None), key)
        return None

    def look(self, key: str, reload: bool = False) -> Look:
        return self.call("look", Look, key=key, reload=reload)

    def newest(self) -> str | None:
        return self.call("newest", cast(type[str], str | None))

    def send(self, key: str, message: Message) -> Sent:
        return self.call("send", Sent, key=key, message=message)

    def answer(self, key: str, message_id: str, seconds: float) -> Answer:
        deadline = time.monotonic() + seconds

        def ask(line: Line) -> Answer:
            left = max(deadline - time.monotonic(), 0)
            body = {"key": key, "message_id": message_id, "wait": left}
            return line.ask("answer", body, Answer, left + PATIENCE_SECONDS)

        return self._persist(ask)

    def stop(self, key: str) -> bool:
        return self.call("stop", bool, key=key)

    def image(self, key: str, url: str) -> File:
        return self.call("image", File, key=key, url=url)

    def screenshot(self, key: str) -> File:
        return self.call("screenshot", File, key=key)

    def close(self, key: str) -> None:
        self._if_running("close", NoneType, key)

    def readiness(self) -> dict[str, object]:
        try:
            consent.require(self._instance)
            with self._engine() as stack:
                has_profile = container.has_profile(stack)
        except HitchError as error:
            return {"ready": False, "driver": self.name, "reason": f"{error.message} {error.hint}"}
        reason = {} if has_profile else {"reason": "Nobody has signed in. Run `hitch login`."}
        return {"ready": has_profile, "driver": self.name, **reason}

    def resolve(self) -> tuple[Resolved, ...]:
        return self.call("resolve", tuple[Resolved, ...])

    def show_login(self) -> Look:
        return self.call("login", Look)

    def window(self) -> tuple[str, int]:
        """An address that shows the screen once, and the seconds for which it is good."""

        def ask(line: Line) -> tuple[str, int]:
            ticket = line.ask("ticket", {}, Ticket, PATIENCE_SECONDS)
            return f"http://127.0.0.1:{line.port}/window/{ticket.secret}/", ticket.seconds

        return self._persist(ask)

    def call(self, route: str, result: type[T], /, seconds: float = 0, **arguments: Any) -> T:
        """Only for what may be asked twice. `seconds` is how long it may wait on purpose."""
        patience = seconds + PATIENCE_SECONDS
        return self._persist(lambda line: line.ask(route, arguments, result, patience))

    def _persist(self, ask: Callable[[Line], T]) -> T:
        starts, deadline = 0, 0.0
        while True:
            chosen = self._preferences()
            with self._engine() as stack:
                # An old container is replaced at the first call only. Were it at each, two
                # versions of hitch would take turns at ending each other's.
                if not (self._has_compared and (found := container.running(stack))):
                    if (starts := starts + 1) > MAX_STARTS:
                        raise _launch_failure(stack)
                    container.ensure(stack, self._site or preferences.site())
                    self._has_compared, deadline = True, 0
                    continue
            try:
                return ask(self._line(found, chosen))
            except Cut:
                deadline = deadline or time.monotonic() + PATIENCE_SECONDS
                if time.monotonic() > deadline:
                    raise _launch_failure(stack) from None
                time.sleep(0.1)

    def _if_running(self, route: str, result: type[T], key: str) -> T | None:
        chosen = self._preferences()
        with self._engine() as stack:
            found = container.running(stack)
        with suppress(Cut):
            if found:
                return self._line(found, chosen).ask(route, {"key": key}, result, PATIENCE_SECONDS)
        return None

    def _preferences(self) -> Preferences:
        return Preferences(
            proxy=consent.require(self._instance).proxy,
            selectors=preferences.own_selectors(self._instance),
            idle_minutes=preferences.idle_minutes(self._idle_minutes),
        )

    def _line(self, found: Service, chosen: Preferences) -> Line:
        # Never a remembered port: whoever had taken it since would be handed the token.
        if PORT not in found.ports:
            raise Cut
        line = Line(found.ports[PORT], container.token(self._instance))
        line.ask("prepare", chosen, NoneType, PATIENCE_SECONDS)
        return line

    @contextmanager
    def _engine(self) -> Iterator[Stack]:
        stack = self._stack or Stack.of(self._instance)
        stack.require_engine()
        self._stack = stack
        try:
            yield stack
        except (DockerException, RequestException) as error:
            message = f"Docker failed: {getattr(error, 'explanation', None) or error}"
            hint = "Check `docker info`, then try again."
            raise HitchError(Code.ENGINE_FAILED, message, hint) from error


def _launch_failure(stack: Stack) -> HitchError:
    found = stack.service(ROLE)
    lines = logs.tail(stack, found, 1) if found else []
    last = f" Its log ends: {lines[0].text[:300]}" if lines else ""
    return HitchError(
        Code.BROWSER_LAUNCH_FAILED,
        f"The browser does not stay up.{last}",
        "See `hitch logs`. If its profile is damaged, `hitch browser logout` removes it.",
    )
