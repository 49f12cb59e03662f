"""Turning browser control on and off. Only the owner's own commands come here."""

import sys

from typer import confirm

from hitch.errors import Code, HitchError
from hitch_cli.browser import consent, container, preferences
from hitch_cli.browser.consent import Consent
from hitch_cli.instance import Instance
from hitch_cli.stack import Stack
from hitch_cli.terminal import note


def enable(instance: Instance, yes: bool) -> None:
    """Where it is on already, this only takes up the shell's proxy."""
    consent.require_allowed(instance)
    before = consent.given(instance)
    after = Consent(enabled=True, proxy=preferences.proxy(preferences.site()))
    if not before.enabled:
        note(*consent.NOTICE, "")
        if not (yes or (sys.stdin.isatty() and confirm("Turn browser control on?", err=True))):
            hint = "To turn it on, answer yes at a terminal, or add --yes."
            raise HitchError(Code.BROWSER_DISABLED, "Browser control stays off.", hint)
    consent.record(instance, after)
    if before.enabled and before.proxy != after.proxy:
        note("The proxy has changed, so the browser will start afresh.")
        container.stop(Stack.of(instance))


def disable(instance: Instance) -> None:
    # First, so that it holds also if the engine does not answer.
    consent.record(instance, Consent())
    container.stop(Stack.of(instance))
