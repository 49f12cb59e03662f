"""Putting a configuration in force. One that does not work is not remembered."""

from hitch.containers.services import Deployment
from hitch.errors import Code, HitchError
from hitch.policy import ceiling
from hitch_cli import plan, ports, readiness
from hitch_cli.audit import spool
from hitch_cli.converge import converge
from hitch_cli.instance import Config
from hitch_cli.native import choice, launch, switch
from hitch_cli.native.plan import Plan, process_plan
from hitch_cli.native.process import Process
from hitch_cli.owner import Status
from hitch_cli.stack import Stack
from hitch_cli.terminal import note


def start(stack: Stack, config: Config) -> Status:
    """Call it with the instance's lock held."""
    serving = switch.serving(stack)
    own_port = serving.public_port() if serving else None
    if config.port and config.port != own_port and not ports.is_free(config.port):
        raise ports.taken(config.port)
    planned, was_process = _planned(stack, config), choice.remembered(stack.instance).no_docker
    try:
        try:
            _put_in_force(stack, planned)
        except HitchError as error:
            if error.code != Code.PORT_TAKEN or config.port:
                raise
            # Another instance chose the same free port a moment ago.
            return start(stack, config.model_copy(update={"port": ports.any_free()}))
        status = readiness.proven(stack)
        readiness.require_usable(status)
    except Exception:
        _go_back(stack, serving, was_process)
        raise
    except KeyboardInterrupt:
        _go_back(stack, None, was_process)
        raise
    settled = {"port": planned.public_port, "team_policy": ceiling.further(config.team_policy)}
    stack.instance.save(config.model_copy(update=settled))
    spool.deliver(stack.instance)
    if isinstance(planned, Plan):
        launch.warn(planned, status)
    return status


def resume(stack: Stack) -> None:
    """Serves what is remembered, or nothing at all."""
    try:
        _put_in_force(stack, _planned(stack, stack.instance.config()))
        readiness.proven(stack)
    except BaseException:
        stack.stop()
        raise
    spool.deliver(stack.instance)


def _planned(stack: Stack, config: Config) -> Deployment | Plan:
    if stack.has_engine:
        return plan.deployment(stack.api, stack.instance, config)
    return process_plan(stack.instance, config)


def _put_in_force(stack: Stack, planned: Deployment | Plan) -> None:
    switch.take_over(stack)
    if isinstance(planned, Plan):
        launch.launch(Process(stack.instance), planned)
    else:
        converge(stack, planned)


def _go_back(stack: Stack, serving: Stack | None, was_process: bool) -> None:
    if serving is not stack:
        stack.stop()
        choice.remember(stack.instance, was_process)
    if not serving:
        return
    try:
        resume(serving)
    except HitchError:
        note("hitch has stopped.")
    else:
        note("hitch goes on with its previous configuration.")
