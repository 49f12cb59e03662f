"""Turning dispatch on and off. Only the owner's own commands come here."""

import sys

from typer import confirm

from hitch.errors import Code, HitchError
from hitch.scopes import Scope
from hitch_cli import registry, sharing, startup
from hitch_cli.browser import consent
from hitch_cli.dispatch import permission
from hitch_cli.dispatch.life import Dispatcher
from hitch_cli.dispatch.pins import Pins
from hitch_cli.instance import Instance
from hitch_cli.stack import Stack
from hitch_cli.terminal import note

NOTICE = (
    "With dispatch on, writing @codex, @opencode or @zcode in a ChatGPT message starts that",
    "agent on this machine, as you and outside hitch's sandbox. Only the agent's own sandbox",
    "and approval settings hold it: it may read secrets, use the network and write what",
    "`hitch undo` cannot take back. Anyone who can write in your ChatGPT account can start one.",
    "ChatGPT adds notes to the task, which a web page or a file may have dictated. hitch marks",
    "them as untrusted, but an agent may obey them all the same.",
)


def enable(stack: Stack, workspace: str | None, yes: bool) -> None:
    instance = stack.instance
    stack.require_engine()
    permission.require_allowed(instance.config())
    consent.require(instance)
    root = registry.named(workspace, registry.entries(instance)).root_path if workspace else None
    if not instance.config().dispatch:
        note(*NOTICE, "")
        if not (yes or (sys.stdin.isatty() and confirm("Turn dispatch on?", err=True))):
            hint = "To turn it on, answer yes at a terminal, or add --yes."
            raise HitchError(Code.NOT_AVAILABLE, "Dispatch stays off.", hint)
    with instance.lock():
        config = instance.config().model_copy(update={"dispatch": True, "dispatch_root": root})
        if stack.public_port():
            startup.start(stack, config)
            Dispatcher(instance).align()
            sharing.note_missing_scope(stack.owner(), Scope.DISPATCH)
        else:
            instance.save(config)


def disable(instance: Instance) -> None:
    with instance.lock():
        # First, so that it holds also if the engine does not answer.
        off = {"dispatch": False, "dispatch_root": None}
        instance.save(instance.config().model_copy(update=off))
        Pins(instance).clear()
        Dispatcher(instance).stop()
        if (stack := Stack.of(instance)).public_port():
            startup.resume(stack)
