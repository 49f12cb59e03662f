"""Which driver an instance's agents use."""

from hitch_cli.browser.client import Client
from hitch_cli.browser.driver import Driver
from hitch_cli.instance import Instance


def driver(instance: Instance, idle_minutes: float | None = None) -> Driver:
    """Starts nothing. Its calls fail with BROWSER_DISABLED until the owner has agreed."""
    return Client(instance, idle_minutes)
