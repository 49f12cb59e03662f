"""Going from an engine to a process, or back. The two never run side by side."""

from contextlib import suppress

from hitch.errors import HitchError
from hitch_cli.interrupted import roll_back_or_warn
from hitch_cli.native import choice
from hitch_cli.native.stack import ProcessStack
from hitch_cli.stack import Stack
from hitch_cli.terminal import note


def serving(stack: Stack) -> Stack | None:
    """Whichever kind serves this instance now."""
    process = ProcessStack(stack.instance)
    kinds = [stack, process]
    if not stack.has_engine:
        with suppress(HitchError):
            kinds += filter(None, [process.former()])
    return next((kind for kind in kinds if kind.public_port()), None)


def take_over(stack: Stack) -> None:
    """Each kind keeps its own grants, until `hitch off` ends both."""
    process = ProcessStack(stack.instance)
    if stack.has_engine:
        process.process.stop()
    elif not process.leave_engine():
        note(
            "warning: the engine does not answer, and may bring back this instance's containers.",
            "Once it does answer, `hitch restart` removes them.",
        )
    if choice.remembered(stack.instance).no_docker == stack.has_engine:
        # The bridge that starts now does not read the other kind's journal.
        roll_back_or_warn(stack)
    choice.remember(stack.instance, no_docker=not stack.has_engine)
