"""Which driver an instance's agents use."""

import os

from hitch_cli.browser.driver import Driver
from hitch_cli.browser.outside import Outside
from hitch_cli.instance import Instance


def driver(instance: Instance, idle_minutes: float | None = None) -> Driver:
    """Starts nothing. Its calls fail with BROWSER_DISABLED until the owner has agreed."""
    if command := os.environ.get("HITCH_BROWSER_DRIVER", "").strip():
        return Outside(command, instance)
    # Imported late: it brings Docker's client, which an outside driver's worker has no use for.
    from hitch_cli.browser.client import Client

    return Client(instance, idle_minutes)
