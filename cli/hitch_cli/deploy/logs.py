"""Reads and follows the logs of the containers, the bridge's process and the dispatcher."""

import os
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from pathlib import Path
from threading import Thread

from docker.errors import DockerException

from hitch.launcher.containers import browser
from hitch_cli.common.terminal import say
from hitch_cli.deploy.dispatcher_process import DispatcherProcess
from hitch_cli.deploy.process import BridgeProcess
from hitch_cli.deploy.stack import ServiceContainer, Stack

# How many of the dispatcher's lines `follow` can show in one second.
_FOLLOWED_LINES = 200


@dataclass(frozen=True)
class LogLine:
    time: str
    role: str
    text: str

    def __str__(self) -> str:
        return f"{self.role:<8} | {self.text}"


def recent(stack: Stack, count: int) -> list[LogLine]:
    """Returns the last `count` lines of all the logs, merged by time."""
    if not stack.has_engine:
        return _process_lines(stack, count)
    lines = (line for service in _logging_services(stack) for line in tail(stack, service, count))
    merged = sorted([*lines, *_dispatcher_lines(stack, count)], key=attrgetter("time"))
    return merged[-count:] if count else []


def tail(stack: Stack, service: ServiceContainer, count: int) -> list[LogLine]:
    if not stack.has_engine:
        return _process_lines(stack, count)
    return list(_parse_lines(service, [stack.api.logs(service.id, timestamps=True, tail=count)]))


def follow(stack: Stack) -> None:
    """Prints new lines until hitch stops. If a container is replaced, it follows the new one."""
    if not stack.has_engine:
        for text in _follow_process(BridgeProcess(stack.instance)):
            say(str(LogLine("", "bridge", text)))
        return
    began = time.time()
    followed: set[tuple[str, str]] = set()
    latest = _dispatcher_lines(stack, _FOLLOWED_LINES)
    while running := _running_services(stack):
        seen, latest = set(latest), _dispatcher_lines(stack, _FOLLOWED_LINES)
        say(*(str(line) for line in latest if line not in seen))
        for service in running:
            if (service.id, service.started_at) not in followed:
                followed.add((service.id, service.started_at))
                since = max(began, datetime.fromisoformat(service.started_at).timestamp())
                Thread(target=_print_stream, args=(stack, service, since), daemon=True).start()
        time.sleep(1)


def _logging_services(stack: Stack) -> list[ServiceContainer]:
    return [*stack.services(), *filter(None, [stack.service(browser.ROLE)])]


def _running_services(stack: Stack) -> list[ServiceContainer]:
    # Under the lock, so that the gap in another command's restart does not look like a stop.
    with stack.instance.lock(quiet=True):
        return [s for s in _logging_services(stack) if s.state in ("running", "restarting")]


def _print_stream(stack: Stack, service: ServiceContainer, since: float) -> None:
    try:
        chunks = stack.api.logs(service.id, stream=True, follow=True, timestamps=True, since=since)
        for line in _parse_lines(service, chunks):
            say(str(line))
    except (DockerException, OSError):
        # The container went away; `follow` finds its successor.
        return


def _parse_lines(service: ServiceContainer, chunks: Iterable[bytes]) -> Iterator[LogLine]:
    for chunk in chunks:
        for line in filter(None, chunk.decode(errors="replace").split("\n")):
            stamp, _, text = line.partition(" ")
            yield LogLine(stamp, service.role, text)


def _dispatcher_lines(stack: Stack, count: int) -> list[LogLine]:
    lines, stamp = [], ""
    for text in tail_file(DispatcherProcess(stack.instance).log, count):
        # A line with no timestamp, as in a traceback, takes that of the line before it.
        if stamped := re.match(r"(\d{4}-\S+Z) (.*)", text):
            stamp, text = stamped.groups()
        lines.append(LogLine(stamp, "dispatch", text))
    return lines


def _process_lines(stack: Stack, count: int) -> list[LogLine]:
    log = BridgeProcess(stack.instance).folder.log
    return [LogLine("", "bridge", text) for text in tail_file(log, count)]


def tail_file(file: Path, count: int) -> list[str]:
    with suppress(FileNotFoundError), file.open("rb") as log:
        return [_decode_line(line) for line in deque(log, count)]
    return []


def _follow_process(process: BridgeProcess) -> Iterator[str]:
    """Yields new lines until hitch stops. A restarted process writes to the same file."""
    with suppress(FileNotFoundError), process.folder.log.open("rb") as log:
        log.seek(0, os.SEEK_END)
        while _is_process_running(process):
            if os.fstat(log.fileno()).st_size < log.tell():
                log.seek(0)
            yield from map(_decode_line, log.readlines())
            time.sleep(0.2)


def _is_process_running(process: BridgeProcess) -> bool:
    # Under the lock, so that the gap in another command's restart does not look like a stop.
    with process.instance.lock(quiet=True):
        return process.is_running()


def _decode_line(line: bytes) -> str:
    return line.decode(errors="replace").rstrip("\n")
