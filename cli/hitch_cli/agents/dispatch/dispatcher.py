"""The host process that starts agents. `DispatcherProcess` starts it, with its lock already held.

It polls the bridge for `dispatch_agent` requests, and watches the pinned conversation. It trusts
the bridge no more than the model.
"""

import logging
import os
import signal
import sys
import time
from functools import partial
from logging.handlers import RotatingFileHandler
from pathlib import Path
from threading import BoundedSemaphore, Thread

from docker.errors import DockerException

from hitch.common.errors import Code, HitchError
from hitch.toolsets.dispatch.messages import (
    DECIDING_SECONDS,
    MAX_WAITING,
    DispatchRefusal,
    DispatchRequest,
    DispatchStarted,
    DispatchVerdict,
)
from hitch_cli.agents.browser.container import ContainerDriver
from hitch_cli.agents.dispatch import authorization, pinning
from hitch_cli.agents.dispatch.runs import DispatchRunner
from hitch_cli.deploy.admin_api import AdminClient
from hitch_cli.deploy.dispatcher_process import CLOSING_SECONDS, DispatcherProcess
from hitch_cli.deploy.instance import Instance
from hitch_cli.deploy.stack import Stack

RETRY_SECONDS = 0.5
# A bridge that is stopping answers each poll at once.
PAUSE_SECONDS = 0.1
TICK_SECONDS = 0.2
LOG_BYTES = 1 << 20

log = logging.getLogger("hitch.dispatch")


def main(instance: Instance) -> None:
    dispatcher, signals = DispatcherProcess(instance), []
    _log_to(dispatcher.log)
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    # Never an external driver: only hitch's own browser knows which turns hitch sent.
    runs = DispatchRunner(instance, ContainerDriver(instance))
    dispatcher.announce()
    log.info("The dispatcher has started")
    runs.recover()
    for task in (_serve_requests, pinning.watch_pinned):
        Thread(target=task, args=[runs], daemon=True).start()
    # It exits if its folder is removed, since no command could then find it to stop it.
    while not signals and dispatcher.lock.exists():
        runs.apply_stop_requests()
        time.sleep(TICK_SECONDS)
    runs.close(CLOSING_SECONDS)
    log.info("The dispatcher has stopped")
    # A normal exit could hang, since a thread may be waiting for the bridge or the browser.
    os._exit(0)


def _serve_requests(runs: DispatchRunner) -> None:
    """Polls the bridge for requests until the dispatcher closes, across the bridge's restarts."""
    slots, stack = BoundedSemaphore(MAX_WAITING), None

    def handle(admin: AdminClient, request: DispatchRequest) -> None:
        try:
            verdict = _decide(runs, admin, request)
            admin.call("POST", f"dispatch/{request.id}/verdict", verdict.model_dump_json())
        except HitchError as error:
            log.warning("A request could not be answered: %s", error.message)
        finally:
            slots.release()

    while not runs.closing.is_set():
        try:
            stack = stack or Stack.of(runs.instance)
            admin = stack.admin_client()
            if untrusted := admin.call("POST", "dispatch/next"):
                request = DispatchRequest.model_validate(untrusted)
                slots.acquire()
                Thread(target=handle, args=(admin, request), daemon=True).start()
            else:
                runs.closing.wait(PAUSE_SECONDS)
        except (HitchError, DockerException, OSError, ValueError):
            runs.closing.wait(RETRY_SECONDS)


def _decide(runs: DispatchRunner, admin: AdminClient, request: DispatchRequest) -> DispatchVerdict:
    still_wanted = partial(_require_wanted, admin, request, time.monotonic() + DECIDING_SECONDS)
    try:
        claim = runs.start(authorization.authorize_request(runs, request), still_wanted)
    except HitchError as error:
        log.info("Refused with %s: %s", error.code, error.message)
        return DispatchRefusal(code=error.code, message=error.message, hint=error.hint)
    except Exception:
        log.exception("A request failed")
        hint = "The owner can look at `hitch logs`."
        return DispatchRefusal(
            code=Code.INTERNAL_ERROR, message="hitch's dispatcher failed.", hint=hint
        )
    return DispatchStarted(task_id=claim.id, harness=claim.agent, workspace_id=claim.workspace.id)


def _require_wanted(admin: AdminClient, request: DispatchRequest, deadline: float) -> None:
    """Raises if the caller has given up. It is the last check before the claim."""
    is_awaited = admin.call("POST", f"dispatch/{request.id}/commit") is True
    if not is_awaited or time.monotonic() > deadline:
        raise HitchError(Code.BUSY, "The caller had given up, so nothing started.", "Call again.")


def _log_to(file: Path) -> None:
    handler = RotatingFileHandler(
        file, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8", errors="replace"
    )
    # The engine's timestamp format, so that `hitch logs` can merge this with the containers' logs.
    formatter = logging.Formatter("%(asctime)s.%(msecs)03dZ %(message)s", "%Y-%m-%dT%H:%M:%S")
    formatter.converter = time.gmtime
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler])
    logging.getLogger("hitch").setLevel(logging.INFO)


if __name__ == "__main__":
    main(Instance(Path(sys.argv[1])))
