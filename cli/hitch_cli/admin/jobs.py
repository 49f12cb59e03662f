"""Runs a job for `hitch run`, and polls it until it ends. If `hitch` fails, it stops the job."""

import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from hitch.common.errors import HitchError
from hitch_cli.deploy.admin_api import AdminClient

POLL_MS = 200
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

JobPage = dict[str, Any]


def run_and_follow(
    admin: AdminClient,
    arguments: Mapping[str, object],
    show: Callable[[JobPage], None] | None = None,
) -> JobPage:
    """Returns the job's final result. With `show`, the output goes there instead, page by page."""
    with _catch_first_signal() as interrupted:
        started = admin.tool("run_command", {**arguments, "wait_ms": 0, "interactive": False})
        job = {"workspace": arguments["workspace"], "job_id": started["jobId"]}
        offset = 0 if show else None
        try:
            while True:
                if interrupted.is_set():
                    interrupted.clear()
                    admin.tool("control_job", job | {"action": "stop"})
                page: JobPage = admin.tool("read_job", job | {"offset": offset, "wait_ms": POLL_MS})
                if show:
                    show(page)
                    offset = page["nextOffset"]
                if page["status"] == "exited" and not page["hasMore"]:
                    return page
        except BaseException:
            # For example, the reader of a pipe has exited.
            with suppress(HitchError):
                admin.tool("control_job", job | {"action": "stop"})
            raise


@contextmanager
def _catch_first_signal() -> Iterator[threading.Event]:
    """Yields an event that the first signal sets. A second signal acts as usual.

    The first cannot end the process, since the id of the job to stop may not have arrived yet.
    """
    interrupted = threading.Event()
    # An ignored signal, as under nohup, stays ignored.
    before = {n: how for n in _SIGNALS if (how := signal.getsignal(n)) is not signal.SIG_IGN}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def notice(*_: object) -> None:
        interrupted.set()
        restore()

    for number in before:
        signal.signal(number, notice)
    try:
        yield interrupted
    finally:
        restore()
