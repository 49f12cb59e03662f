"""Taking `dispatch_agent`'s requests from the bridge, which is trusted no more than the model."""

import logging
import time
from functools import partial
from threading import BoundedSemaphore, Thread

from docker.errors import DockerException

from hitch.dispatching import DECIDING_SECONDS, MAX_WAITING, Refusal, Request, Started, Verdict
from hitch.errors import Code, HitchError
from hitch.settings import Registration
from hitch_cli.dispatch import authority
from hitch_cli.dispatch.runs import Runs
from hitch_cli.owner import Owner
from hitch_cli.stack import Stack

RETRY_SECONDS = 0.5
# A bridge that is stopping answers each poll at once.
PAUSE_SECONDS = 0.1

log = logging.getLogger("hitch.dispatch")


def serve(runs: Runs) -> None:
    """Until the dispatcher closes. It outlasts the bridge's restarts."""
    slots, stack = BoundedSemaphore(MAX_WAITING), None

    def handle(owner: Owner, request: Request) -> None:
        try:
            verdict = _verdict(runs, owner, request)
            owner.call("POST", f"dispatch/{request.id}/verdict", verdict.model_dump_json())
        except HitchError as error:
            log.warning("A request could not be answered: %s", error.message)
        finally:
            slots.release()

    while not runs.closing.is_set():
        try:
            stack = stack or Stack.of(runs.instance)
            owner = stack.owner()
            if untrusted := owner.call("POST", "dispatch/next"):
                request = Request.model_validate(untrusted)
                slots.acquire()
                Thread(target=handle, args=(owner, request), daemon=True).start()
            else:
                runs.closing.wait(PAUSE_SECONDS)
        except (HitchError, DockerException, OSError, ValueError):
            runs.closing.wait(RETRY_SECONDS)


def _verdict(runs: Runs, owner: Owner, request: Request) -> Verdict:
    still_wanted = partial(_require_wanted, owner, request, time.monotonic() + DECIDING_SECONDS)
    try:
        claim = runs.start(authority.order(runs, request), still_wanted)
    except HitchError as error:
        log.info("Refused with %s: %s", error.code, error.message)
        return Refusal(code=error.code, message=error.message, hint=error.hint)
    except Exception:
        log.exception("A request failed")
        hint = "The owner can look at `hitch logs`."
        return Refusal(code=Code.INTERNAL_ERROR, message="hitch's dispatcher failed.", hint=hint)
    workspace = Registration(root=claim.root).id
    return Started(task_id=claim.id, harness=claim.agent, workspace_id=workspace)


def _require_wanted(owner: Owner, request: Request, deadline: float) -> None:
    """The last step before the claim, so that nothing starts after its caller has given up."""
    is_awaited = owner.call("POST", f"dispatch/{request.id}/commit") is True
    if not is_awaited or time.monotonic() > deadline:
        raise HitchError(Code.BUSY, "The caller had given up, so nothing started.", "Call again.")
