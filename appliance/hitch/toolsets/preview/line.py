"""The way to one preview's container. A page may have taken it over, so nothing is believed."""

import asyncio
import os
from contextlib import ExitStack
from io import FileIO
from pathlib import Path
from typing import Literal, Self

from pydantic import TypeAdapter

from hitch.browser.preview.messages import MAX_PNG_BYTES, Failed, Order, Seen
from hitch.containers.layers import SOCKET, Denial, Preview, PreviewRequest, Slot
from hitch.containers.preview import ANSWERS, ORDERS
from hitch.errors import Code, HitchError
from hitch.replies import REPLY_CHARS

# A screenshot in base64, and a reply's text.
MAX_ANSWER_BYTES = MAX_PNG_BYTES * 4 // 3 + 4 * REPLY_CHARS

_GRANT: TypeAdapter[Preview | Denial] = TypeAdapter(Preview | Denial)
_ANSWER: TypeAdapter[Seen | Failed] = TypeAdapter(Seen | Failed)


class Line:
    def __init__(self, answers: asyncio.StreamReader, orders: asyncio.WriteTransport) -> None:
        self._answers = answers
        self._orders = orders

    @classmethod
    async def open(cls, folder: Path, held: ExitStack) -> Self:
        loop, answers = asyncio.get_running_loop(), asyncio.StreamReader(MAX_ANSWER_BYTES)
        # Never read. With it the FIFO opens for writing before the container has its end.
        held.enter_context(_fifo(folder / ORDERS, "rb"))
        orders, _ = await loop.connect_write_pipe(asyncio.Protocol, _fifo(folder / ORDERS, "wb"))
        held.callback(_drop, orders)
        reading, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(answers), _fifo(folder / ANSWERS, "rb")
        )
        held.callback(reading.close)
        return cls(answers, orders)

    async def ask(self, order: Order) -> Seen | Failed:
        """Raises ValueError for anything but an answer, and so when the container is gone."""
        self._orders.write(order.model_dump_json().encode() + b"\n")
        return _ANSWER.validate_json(await self._answers.readline())


async def launched(sandbox: str, held: ExitStack) -> tuple[Path, asyncio.StreamReader]:
    """The folder of the FIFOs, and a stream that ends when the container does."""
    try:
        launcher, asking = await asyncio.open_unix_connection(SOCKET)
        held.callback(asking.close)
        asking.write(PreviewRequest(beside=sandbox).model_dump_json().encode() + b"\n")
        grant = _GRANT.validate_json(await launcher.readline())
    except (OSError, ValueError):
        grant = Denial(problem="the job has ended, or the launcher does not answer")
    if isinstance(grant, Denial):
        hint = "See with read_job that the job runs. If it does, the owner should run `hitch up`."
        raise HitchError(Code.BROWSER_LAUNCH_FAILED, f"No browser: {grant.problem}.", hint)
    return Slot(grant.slot).io, launcher


def _drop(orders: asyncio.WriteTransport) -> None:
    """`close` would wait for ever for a browser that does not read."""
    if not orders.is_closing():
        orders.abort()


def _fifo(path: Path, mode: Literal["rb", "wb"]) -> FileIO:
    return FileIO(path, mode, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))
