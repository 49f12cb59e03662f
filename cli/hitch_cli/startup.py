"""Putting a configuration in force. One that does not work is not remembered."""

from hitch.errors import Code, HitchError
from hitch_cli import plan, ports, readiness
from hitch_cli.converge import converge
from hitch_cli.instance import Config
from hitch_cli.owner import Status
from hitch_cli.stack import Stack
from hitch_cli.terminal import note


def start(stack: Stack, config: Config) -> Status:
    """Call it with the instance's lock held."""
    serving = stack.public_port()
    if config.port and config.port != serving and not ports.is_free(config.port):
        raise ports.taken(config.port)
    deployment = plan.deployment(stack.api, stack.instance, config)
    try:
        try:
            converge(stack, deployment)
        except HitchError as error:
            if error.code != Code.PORT_TAKEN or config.port:
                raise
            # Another instance chose the same free port a moment ago.
            return start(stack, config.model_copy(update={"port": ports.any_free()}))
        status = readiness.proven(stack)
        readiness.require_usable(status)
    except Exception:
        _go_back(stack, was_serving=serving is not None)
        raise
    except KeyboardInterrupt:
        stack.stop()
        raise
    stack.instance.save(config.model_copy(update={"port": deployment.public_port}))
    return status


def resume(stack: Stack) -> None:
    """Serves what is remembered, or nothing at all."""
    try:
        converge(stack, plan.deployment(stack.api, stack.instance, stack.instance.config()))
        readiness.proven(stack)
    except BaseException:
        stack.stop()
        raise


def _go_back(stack: Stack, was_serving: bool) -> None:
    if not was_serving:
        stack.stop()
        return
    try:
        resume(stack)
    except HitchError:
        note("hitch has stopped.")
    else:
        note("hitch goes on with its previous configuration.")
