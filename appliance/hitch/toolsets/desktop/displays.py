"""The bridge's end of a display: a lease from the launcher, and two FIFOs to its container.

The job is a client of the X server, and may have taken that container over. So its answers are
untrusted.
"""

import asyncio
import base64
import struct
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from hitch.browser.desktop.messages import MAX_PNG_BYTES, DisplayAnswer, DisplayTask, ScreenRegion
from hitch.common.errors import Code, HitchError
from hitch.launcher.protocol import DisplayRequest, LaunchDenial
from hitch.sandbox.fifo_channel import FifoChannel, lease_container

MAX_ANSWER_BYTES = MAX_PNG_BYTES * 4 // 3 + 1024

# A PNG's signature, and the start of the chunk that holds its size.
_PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


class DisplayLost(Exception):
    """The display's container has ended, or was ended because it gave no valid answer in time."""


class Display:
    """Lasts until its job ends. Use it only on the bridge's event loop."""

    def __init__(self, on_close: Callable[[], object]) -> None:
        # Closing this ends the container.
        self._resources = ExitStack()
        self._resources.callback(on_close)
        self._channel: FifoChannel | None = None
        self._is_busy = False

    async def start(self, sandbox: str, deadline: float) -> None:
        try:
            async with asyncio.timeout_at(deadline):
                lease = await lease_container(DisplayRequest(display_for=sandbox), self._resources)
                if not isinstance(lease, LaunchDenial):
                    folder, launcher = lease
                    self._channel = await FifoChannel.open(
                        folder, MAX_ANSWER_BYTES, self._resources
                    )
        except OSError:
            lease = LaunchDenial(problem="the launcher does not answer")
        if isinstance(lease, LaunchDenial):
            hint = "Try once more; then the owner should run `hitch up`."
            raise HitchError(Code.SANDBOX_UNAVAILABLE, f"No display: {lease.problem}.", hint)
        self._resources.callback(asyncio.create_task(self._close_with(launcher)).cancel)

    async def ask(self, task: DisplayTask, deadline: float) -> tuple[DisplayAnswer, bytes]:
        """Returns the answer and its screenshot."""
        if self._is_busy:
            message = "The display is busy with another call, and this one was not begun."
            raise HitchError(Code.BUSY, message, "Try again.")
        if self._channel is None:
            raise DisplayLost
        self._is_busy = True
        try:
            line = await asyncio.wait_for(self._channel.ask(task), deadline - time.monotonic())
            return check_answer(line, task.region)
        except BaseException as error:
            # Close on cancellation too: a late answer would be taken for the next task's.
            self.close()
            if isinstance(error, ValueError | OSError):
                raise DisplayLost from error
            raise
        finally:
            self._is_busy = False

    def close(self) -> None:
        self._channel = None
        self._resources.close()

    async def _close_with(self, launcher: asyncio.StreamReader) -> None:
        """The launcher hangs up when the job ends."""
        with suppress(ConnectionError):
            await launcher.read(1)
        self.close()


class Displays(dict[str, Display]):
    """The open displays, by the id of their job."""


def check_answer(untrusted: bytes, region: ScreenRegion) -> tuple[DisplayAnswer, bytes]:
    """Raises ValueError unless this is an answer whose image is a PNG of the size asked for."""
    answer = DisplayAnswer.model_validate_json(untrusted)
    if answer.unknown_key_step is not None:
        return answer, b""
    png = base64.b64decode(answer.png_base64, validate=True)
    size = struct.pack(">II", region.width * region.zoom, region.height * region.zoom)
    if not png.startswith(_PNG + size) or len(png) > MAX_PNG_BYTES:
        raise ValueError("not the screenshot that was asked for")
    return answer, png
