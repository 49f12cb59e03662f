"""The services' logs."""

import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from threading import Thread

from docker.errors import DockerException

from hitch.containers import browser
from hitch_cli.dispatch.life import Dispatcher
from hitch_cli.native import logs as file
from hitch_cli.native.process import Process
from hitch_cli.stack import Service, Stack
from hitch_cli.terminal import say

# Of the dispatcher's, in one second.
_FOLLOWED_LINES = 200


@dataclass(frozen=True)
class Line:
    time: str
    role: str
    text: str

    def __str__(self) -> str:
        return f"{self.role:<8} | {self.text}"


def recent(stack: Stack, count: int) -> list[Line]:
    if not stack.has_engine:
        return _from_file(stack, count)
    lines = (line for service in _logged(stack) for line in tail(stack, service, count))
    return (
        sorted([*lines, *_dispatchers(stack, count)], key=attrgetter("time"))[-count:]
        if count
        else []
    )


def tail(stack: Stack, service: Service, count: int) -> list[Line]:
    if not stack.has_engine:
        return _from_file(stack, count)
    return list(_lines(service, [stack.api.logs(service.id, timestamps=True, tail=count)]))


def follow(stack: Stack) -> None:
    """Prints new lines until hitch stops. A container's replacement is followed too."""
    if not stack.has_engine:
        for text in file.follow(Process(stack.instance)):
            say(str(Line("", "bridge", text)))
        return
    began = time.time()
    followed: set[tuple[str, str]] = set()
    latest = _dispatchers(stack, _FOLLOWED_LINES)
    while running := _running(stack):
        seen, latest = set(latest), _dispatchers(stack, _FOLLOWED_LINES)
        say(*(str(line) for line in latest if line not in seen))
        for service in running:
            if (service.id, service.started_at) not in followed:
                followed.add((service.id, service.started_at))
                since = max(began, datetime.fromisoformat(service.started_at).timestamp())
                Thread(target=_relay, args=(stack, service, since), daemon=True).start()
        time.sleep(1)


def _logged(stack: Stack) -> list[Service]:
    return [*stack.services(), *filter(None, [stack.service(browser.ROLE)])]


def _dispatchers(stack: Stack, count: int) -> list[Line]:
    lines, stamp = [], ""
    for text in file.last(Dispatcher(stack.instance).log, count):
        # A line with no time, as in a traceback, stays behind the one before it.
        if stamped := re.match(r"(\d{4}-\S+Z) (.*)", text):
            stamp, text = stamped.groups()
        lines.append(Line(stamp, "dispatch", text))
    return lines


def _from_file(stack: Stack, count: int) -> list[Line]:
    return [Line("", "bridge", text) for text in file.tail(Process(stack.instance), count)]


def _running(stack: Stack) -> list[Service]:
    # Under the lock, so that the gap in another command's restart does not look like a stop.
    with stack.instance.lock(quiet=True):
        return [s for s in _logged(stack) if s.state in ("running", "restarting")]


def _relay(stack: Stack, service: Service, since: float) -> None:
    try:
        chunks = stack.api.logs(service.id, stream=True, follow=True, timestamps=True, since=since)
        for line in _lines(service, chunks):
            say(str(line))
    except (DockerException, OSError):
        # The container went away; `follow` finds its successor.
        return


def _lines(service: Service, chunks: Iterable[bytes]) -> Iterator[Line]:
    for chunk in chunks:
        for line in filter(None, chunk.decode(errors="replace").split("\n")):
            stamp, _, text = line.partition(" ")
            yield Line(stamp, service.role, text)
