"""Starting and removing the browser beside one sandbox."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from docker import APIClient

from hitch.containers.layers import Slot
from hitch.containers.preview import ANSWERS, ORDERS, preview_spec
from hitch.launcher.sandboxes import Sandbox, Sandboxes, user
from hitch.settings import Settings


class Previews:
    def __init__(
        self, engine: APIClient, settings: Settings, image: str, sandboxes: Sandboxes
    ) -> None:
        self._engine = engine
        self._settings = settings
        self._image = image
        self._sandboxes = sandboxes

    @contextmanager
    def beside(self, sandbox: Sandbox) -> Iterator[Slot]:
        """In a slot of its own, so the job cannot open its FIFOs."""
        slot, container = Slot(secrets.token_hex(8)), ""
        try:
            io = self._sandboxes.io(slot, (ORDERS, ANSWERS))
            spec = preview_spec(self._settings, self._image, user(), sandbox.container, io)
            container = spec.create(self._engine)
            self._engine.start(container)
            yield slot
        finally:
            self._sandboxes.vacate(slot, container)
