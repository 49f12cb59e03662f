"""MERGED: write one docstring for this file.

Going from an engine to a process, or back. The two never run side by side.

Makes the process run a plan, and says what is weaker than on an engine.

Putting a configuration in force. One that does not work is not remembered.
"""

import shutil
import time
from contextlib import suppress
from itertools import takewhile

from hitch.common.errors import Code, HitchError
from hitch.common.programs import PACKAGES
from hitch.launcher.containers.services import Deployment
from hitch.policy import ceiling
from hitch_cli.common.terminal import note
from hitch_cli.deploy import audit_spool, converge, engine, host, logs, planning
from hitch_cli.deploy.admin_api import BridgeStatus
from hitch_cli.deploy.converge import converge_services
from hitch_cli.deploy.instance import InstanceConfig
from hitch_cli.deploy.planning import ProcessPlan, plan_process
from hitch_cli.deploy.process import BridgeProcess
from hitch_cli.deploy.recovery import roll_back_or_warn
from hitch_cli.deploy.stack import ProcessStack, Stack


def _find_serving(stack: Stack) -> Stack | None:
    """Whichever kind serves this instance now."""
    process = ProcessStack(stack.instance)
    kinds = [stack, process]
    if not stack.has_engine:
        with suppress(HitchError):
            kinds += filter(None, [process.previous_engine_stack()])
    return next((kind for kind in kinds if kind.public_port()), None)


def _take_over(stack: Stack) -> None:
    """Each kind keeps its own grants, until `hitch off` ends both."""
    process = ProcessStack(stack.instance)
    if stack.has_engine:
        process.process.stop()
    elif not process.leave_engine():
        note(
            "warning: the engine does not answer, and may bring back this instance's containers.",
            "Once it does answer, `hitch restart` removes them.",
        )
    if engine.load_choice(stack.instance).no_docker == stack.has_engine:
        # The bridge that starts now does not read the other kind's journal.
        roll_back_or_warn(stack)
    engine.save_choice(stack.instance, no_docker=not stack.has_engine)


_PORT_WAIT_SECONDS = 60


def _launch_process(process: BridgeProcess, plan: ProcessPlan) -> None:
    running, digest = process.running(), plan.digest()
    if not (running and running.digest == digest):
        note("Starting the bridge as a process, with no engine")
        process.stop()
        process.start(plan.settings, plan.public_port, digest, plan.environment)
        _wait_for_ports(process, plan.public_port)


def _wait_for_ports(process: BridgeProcess, public_port: int) -> None:
    """Whatever else goes wrong, `readiness` says."""
    deadline = time.monotonic() + _PORT_WAIT_SECONDS
    while process.is_running():
        if process.owner_port() or time.monotonic() > deadline:
            return
        time.sleep(0.02)
    since_start = takewhile(
        lambda line: "Serving" not in line, reversed(logs.tail_process(process, 200))
    )
    if any("address already in use" in line.lower() for line in since_start):
        raise host.port_taken_error(public_port)


def _warn_about_process(plan: ProcessPlan, status: BridgeStatus) -> None:
    for program, package in PACKAGES.items():
        if not shutil.which(program, path=plan.environment["PATH"]):
            note(f"warning: {package} is not installed, so the tools that need it fail.")
    for check in status.isolation.checks:
        if not check.ok:
            note(f"warning: commands are off. {check.detail}")
    if gaps := status.isolation.not_enforced:
        note(f"warning: with no engine, these limits are not enforced: {', '.join(gaps)}.")


def start(stack: Stack, config: InstanceConfig) -> BridgeStatus:
    """Call it with the instance's lock held."""
    serving = _find_serving(stack)
    own_port = serving.public_port() if serving else None
    if config.port and config.port != own_port and not host.is_port_free(config.port):
        raise host.port_taken_error(config.port)
    planned, was_process = _plan(stack, config), engine.load_choice(stack.instance).no_docker
    try:
        try:
            _apply(stack, planned)
        except HitchError as error:
            if error.code != Code.PORT_TAKEN or config.port:
                raise
            # Another instance chose the same free port a moment ago.
            return start(stack, config.model_copy(update={"port": host.any_free_port()}))
        status = converge.wait_until_ready(stack)
        converge.require_usable(status)
    except Exception:
        _restore(stack, serving, was_process)
        raise
    except KeyboardInterrupt:
        _restore(stack, None, was_process)
        raise
    settled = {
        "port": planned.public_port,
        "team_policy": ceiling.extra_ceiling_file(config.team_policy),
    }
    stack.instance.save(config.model_copy(update=settled))
    audit_spool.deliver(stack.instance)
    if isinstance(planned, ProcessPlan):
        _warn_about_process(planned, status)
    return status


def resume(stack: Stack) -> None:
    """Serves what is remembered, or nothing at all."""
    try:
        _apply(stack, _plan(stack, stack.instance.config()))
        converge.wait_until_ready(stack)
    except BaseException:
        stack.stop()
        raise
    audit_spool.deliver(stack.instance)


def _plan(stack: Stack, config: InstanceConfig) -> Deployment | ProcessPlan:
    if stack.has_engine:
        return planning.plan_deployment(stack.api, stack.instance, config)
    return plan_process(stack.instance, config)


def _apply(stack: Stack, planned: Deployment | ProcessPlan) -> None:
    _take_over(stack)
    if isinstance(planned, ProcessPlan):
        _launch_process(BridgeProcess(stack.instance), planned)
    else:
        converge_services(stack, planned)


def _restore(stack: Stack, serving: Stack | None, was_process: bool) -> None:
    if serving is not stack:
        stack.stop()
        engine.save_choice(stack.instance, was_process)
    if not serving:
        return
    try:
        resume(serving)
    except HitchError:
        note("hitch has stopped.")
    else:
        note("hitch goes on with its previous configuration.")
