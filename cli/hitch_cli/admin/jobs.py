"""Starting a job, and polling it to its end. It never outlives a `hitch` that can still stop it."""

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
    owner: AdminClient,
    arguments: Mapping[str, object],
    show: Callable[[JobPage], None] | None = None,
) -> JobPage:
    """The final result. With `show`, the output goes there instead, page by page."""
    with _catch_first_signal() as interrupted:
        started = owner.tool("run_command", {**arguments, "wait_ms": 0, "interactive": False})
        job = {"workspace": arguments["workspace"], "job_id": started["jobId"]}
        offset = 0 if show else None
        try:
            while True:
                if interrupted.is_set():
                    interrupted.clear()
                    owner.tool("control_job", job | {"action": "stop"})
                page: JobPage = owner.tool("read_job", job | {"offset": offset, "wait_ms": POLL_MS})
                if show:
                    show(page)
                    offset = page["nextOffset"]
                if page["status"] == "exited" and not page["hasMore"]:
                    return page
        except BaseException:
            # As when the reader of a pipe has gone.
            with suppress(HitchError):
                owner.tool("control_job", job | {"action": "stop"})
            raise


@contextmanager
def _catch_first_signal() -> Iterator[threading.Event]:
    """The first signal is only noted, since the job's id may be yet to come. A second one acts."""
    interrupted = threading.Event()
    # One that is ignored, as under nohup, stays so.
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
