"""What can be done to a command from outside while it runs: feeding it, and stopping it."""

import os
import threading
import time
from contextlib import suppress

from hitch.errors import Code, HitchError

MAX_UNREAD_BYTES = 4 * 1024 * 1024


class Controls:
    def __init__(self, stdin: str = "", is_open: bool = False) -> None:
        self.is_stopped = False
        # Whether more input may come.
        self.is_open = is_open
        self.written_at = 0.0
        # The launcher's name for its sandbox, once the command has been handed over.
        self.slot: str | None = None
        self._lock = threading.Lock()
        self._unread = bytearray(stdin.encode())

    @property
    def has_unread(self) -> bool:
        return bool(self._unread)

    @property
    def is_exhausted(self) -> bool:
        with self._lock:
            return not (self.is_open or self._unread)

    def stop(self) -> None:
        self.is_stopped = True

    def write(self, text: str) -> None:
        data = text.encode()
        with self._lock:
            if not self.is_open:
                hint = "To write to a command, start it with interactive=true."
                raise HitchError(Code.INVALID_ARGUMENTS, "This job's stdin is closed.", hint)
            if len(self._unread) + len(data) > MAX_UNREAD_BYTES:
                message = f"The job would have over {MAX_UNREAD_BYTES:,} bytes of unread input."
                raise HitchError(Code.BUSY, message, "Wait until it has read more, or stop it.")
            self._unread += data
            self.written_at = time.monotonic()

    def close(self) -> None:
        with self._lock:
            self.is_open = False

    def feed(self, descriptor: int) -> None:
        """Write as much as it takes without blocking."""
        with self._lock, suppress(BlockingIOError):
            del self._unread[: os.write(descriptor, self._unread)]
