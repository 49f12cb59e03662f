"""Starts and stops an instance. Call these functions with the instance's lock held.

A configuration is saved only once it works. An instance runs on an engine or as a process, never as
both at once.
"""

import shutil
from contextlib import suppress
from itertools import takewhile

from hitch.common.errors import Code, HitchError
from hitch.common.programs import PACKAGES
from hitch.launcher.containers.services import Deployment
from hitch.policy import ceiling
from hitch_cli.common.terminal import note
from hitch_cli.deploy import audit_spool, converge, engine, host, logs, planning
from hitch_cli.deploy.admin_api import BridgeStatus
from hitch_cli.deploy.bridge_state import list_untaken_drafts
from hitch_cli.deploy.dispatcher_process import DispatcherProcess
from hitch_cli.deploy.host_journal import HostJournal
from hitch_cli.deploy.instance import InstanceConfig
from hitch_cli.deploy.kubernetes.access import find_cluster_folder, forget_login
from hitch_cli.deploy.planning import ProcessPlan
from hitch_cli.deploy.process import BridgeProcess, wait_until
from hitch_cli.deploy.recovery import roll_back, roll_back_or_warn
from hitch_cli.deploy.stack import ProcessStack, Stack, revoke_and_stop
from hitch_cli.deploy.tunnels.lifecycle import ensure_tunnel, remove_tunnel, stop_tunnel

_PORT_WAIT_SECONDS = 60


def start_all(stack: Stack, config: InstanceConfig, build_later: bool = False) -> BridgeStatus:
    """Starts the bridge and the launcher, then the dispatcher and the tunnel if they are on."""
    status = start(stack, config, build_later)
    try:
        DispatcherProcess(stack.instance).align()
        ensure_tunnel(stack)
    except KeyboardInterrupt:
        stop_all(stack)
        raise
    return status


def start(stack: Stack, config: InstanceConfig, build_later: bool = False) -> BridgeStatus:
    """Makes the bridge and the launcher run `config`, and saves it.

    If that fails, the previous configuration is restored. With `build_later`, a hitch that was
    stopped may start without its sandbox image, and refuses commands until that is built.
    """
    serving = _find_serving(stack)
    own_port = serving.public_port() if serving else None
    if config.port and config.port != own_port and not host.is_port_free(config.port):
        raise host.port_taken_error(config.port)
    planned = _plan(stack, config, build_later and not serving)
    was_process = engine.load_choice(stack.instance).no_docker
    try:
        try:
            _apply(stack, planned)
        except HitchError as error:
            if error.code != Code.PORT_TAKEN or config.port:
                raise
            # Another instance chose the same free port a moment ago.
            return start(
                stack, config.model_copy(update={"port": host.any_free_port()}), build_later
            )
        status = converge.wait_until_ready(stack)
        converge.require_usable(status)
    except Exception:
        _restore(stack, serving, was_process)
        raise
    except KeyboardInterrupt:
        _restore(stack, None, was_process)
        raise
    resolved = {
        "port": planned.public_port,
        "team_policy": ceiling.extra_ceiling_file(config.team_policy),
    }
    stack.instance.save(config.model_copy(update=resolved))
    audit_spool.deliver(stack.instance)
    if isinstance(planned, ProcessPlan) or not planned.cluster:
        forget_login(stack.instance)
    if isinstance(planned, ProcessPlan):
        _warn_about_process(planned, status)
    return status


def resume(stack: Stack) -> None:
    """Starts the saved configuration. If that fails, it stops everything."""
    try:
        _apply(stack, _plan(stack, stack.instance.config(), build_later=True))
        converge.wait_until_ready(stack)
    except BaseException:
        stack.stop()
        raise
    audit_spool.deliver(stack.instance)


def apply_tunnel_config(stack: Stack, config: InstanceConfig) -> bool:
    """Saves `config`, applies it at once if hitch is running, and returns whether it is."""
    if stack.public_port() is not None:
        start_all(stack, config)
        return True
    if config.tunnel_in_use != stack.instance.config().tunnel_in_use:
        remove_tunnel(stack)
    stack.instance.save(config)
    return False


def stop_all(stack: Stack) -> bool:
    """Stops what `start_all` started, and returns whether a quick tunnel was left open."""
    DispatcherProcess(stack.instance).stop()
    stack.stop()
    roll_back_or_warn(stack)
    return stop_tunnel(stack)


def shut_down(stack: Stack, purge: bool, force: bool) -> list[str]:
    """Revokes every grant and removes the containers. Returns the changes that it rolled back."""
    if purge and not force and (names := list_untaken_drafts(stack)):
        shut_down(stack, purge=False, force=False)
        raise HitchError(
            Code.CONFLICT,
            f"hitch has stopped, but deleted nothing. Drafts may have work: {', '.join(names)}.",
            "After `hitch up`, see `hitch drafts`. `hitch off --purge --force` deletes them.",
        )
    # A purge removes the grants with their volume, and has to work when that is damaged.
    if purge:
        stack.stop()
    else:
        revoke_and_stop(stack)
    rolled_back = []
    try:
        rolled_back = roll_back(stack)
    except Exception:
        if not (purge and force):
            # The journal is kept for another attempt, but access still ends.
            if purge:
                revoke_and_stop(stack)
            stack.remove(volumes=False)
            raise
    stack.remove(volumes=purge)
    forget_login(stack.instance)
    if purge:
        HostJournal(stack.instance).remove()
        shutil.rmtree(find_cluster_folder(stack.instance).path, ignore_errors=True)
    return rolled_back


def _find_serving(stack: Stack) -> Stack | None:
    """Returns the stack that serves this instance now, on an engine or as a process."""
    process = ProcessStack(stack.instance)
    stacks = [stack, process]
    if not stack.has_engine:
        with suppress(HitchError):
            stacks += filter(None, [process.previous_engine_stack()])
    return next((each for each in stacks if each.public_port()), None)


def _plan(stack: Stack, config: InstanceConfig, build_later: bool) -> Deployment | ProcessPlan:
    if stack.has_engine:
        return planning.plan_deployment(stack.api, stack.instance, config, build_later)
    return planning.plan_process(stack.instance, config)


def _apply(stack: Stack, planned: Deployment | ProcessPlan) -> None:
    _take_over(stack)
    if isinstance(planned, ProcessPlan):
        _launch_process(BridgeProcess(stack.instance), planned)
    else:
        converge.converge_services(stack, planned)


def _take_over(stack: Stack) -> None:
    """Stops the other kind of stack. Each kind keeps its own grants until `hitch off`."""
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


def _launch_process(process: BridgeProcess, plan: ProcessPlan) -> None:
    running, digest = process.running(), plan.digest()
    if not (running and running.digest == digest):
        note("Starting the bridge as a process, with no engine")
        process.stop()
        process.start(plan.settings, plan.public_port, digest, plan.environment)
        _wait_for_ports(process, plan.public_port)


def _wait_for_ports(process: BridgeProcess, public_port: int) -> None:
    """Waits until the process listens, and reports a taken port. `converge` reports the rest."""
    wait_until(_PORT_WAIT_SECONDS, lambda: bool(process.owner_port()) or not process.is_running())
    if process.is_running():
        return
    newest_first = reversed(logs.tail_file(process.folder.log, 200))
    since_start = takewhile(lambda line: "Serving" not in line, newest_first)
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


def _restore(stack: Stack, serving: Stack | None, was_process: bool) -> None:
    """Goes back to what was running before a failed start."""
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
