"""Adding hitch to ChatGPT in hitch's own browser. The bridge, not the page, says if it worked."""

import os
import time
from types import NoneType

from hitch.browser.connector.messages import Order, Outcome, Problem, Step, StepId
from hitch.errors import Code, HitchError
from hitch_cli.browser import consent
from hitch_cli.browser.client import Client
from hitch_cli.instance import Instance
from hitch_cli.owner import Owner

DESCRIPTION = "Works on the repositories that I serve with hitch."
GRANT_SECONDS = 30


def obstacle(instance: Instance) -> str | None:
    """Why hitch's browser cannot do it."""
    if os.environ.get("HITCH_BROWSER_DRIVER"):
        return "An outside driver cannot fill in the form."
    try:
        consent.require(instance)
    except HitchError as error:
        return error.message
    return None


def set_up(
    client: Client, owner: Owner, name: str, url: str, seconds: float, dry_run: bool
) -> Outcome:
    try:
        # The first call may build an image, which would outlast a pairing code.
        client.call("connector/ready", NoneType)
        grants, deadline = owner.status().auth.grants, time.monotonic() + seconds
        code = None if dry_run else owner.pairing().pairing_code
        order = Order(
            name=name, description=DESCRIPTION, mcp_url=url, pairing_code=code, seconds=seconds
        )
        # Asked twice, after a crash, it meets its own plugin's name and stops.
        outcome = client.call("connector", Outcome, seconds=seconds, order=order)
    except HitchError as error:
        problem = Problem(code=Code.CONNECTOR_FAILED, message=error.message, hint=error.hint)
        outcome = Outcome(steps=(Step(id=StepId.LOGIN, status="failed"),), problem=problem)
    if not (outcome.problem or dry_run):
        outcome = _verified(outcome, owner, grants, deadline)
    rest = list(StepId)[len(outcome.steps) :]
    steps = (Step(id=id, status="skipped" if outcome.problem else "planned") for id in rest)
    return outcome.model_copy(update={"steps": (*outcome.steps, *steps)})


def _verified(outcome: Outcome, owner: Owner, grants_before: int, deadline: float) -> Outcome:
    end = min(time.monotonic() + GRANT_SECONDS, deadline)
    while not (has_grown := owner.status().auth.grants > grants_before) and time.monotonic() < end:
        time.sleep(0.25)
    problem = Problem(
        code=Code.CONNECTOR_FAILED,
        message="The pairing code was accepted, but ChatGPT never fetched its tokens.",
        hint="`hitch logs` shows what reached the bridge.",
    )
    step = Step(id=StepId.VERIFY, status="done" if has_grown else "failed")
    return Outcome(
        steps=(*outcome.steps, step), probe=outcome.probe, problem=None if has_grown else problem
    )
