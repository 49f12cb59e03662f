"""Leases a preview's or a display's container beside a job, and talks to it through two FIFOs."""

import asyncio
import os
from contextlib import ExitStack
from io import FileIO
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, TypeAdapter

from hitch.common.errors import Code, HitchError
from hitch.common.locations import HAS_ENGINE
from hitch.launcher.containers.sandbox import PREVIEW_ANSWERS, PREVIEW_REQUESTS
from hitch.launcher.protocol import (
    SOCKET,
    DisplayRequest,
    LaunchDenial,
    PreviewLease,
    PreviewRequest,
    Slot,
)
from hitch.policy.settings import Settings

_LEASE: TypeAdapter[PreviewLease | LaunchDenial] = TypeAdapter(PreviewLease | LaunchDenial)


def require_preview_image(settings: Settings, feature: str) -> None:
    """Raises unless such a container can be started. `feature` is "previews" or "displays"."""
    if not HAS_ENGINE:
        message = (
            f"{feature.capitalize()} need a container engine, and hitch runs without one here."
        )
        raise HitchError(Code.NOT_AVAILABLE, message, "The owner can run `hitch up --docker`.")
    if not settings.preview_image:
        hint = (
            f"The owner can run `hitch up`, which builds it. There are no {feature} under Compose, "
            "or without `sandbox.backend: local`."
        )
        raise HitchError(Code.NOT_AVAILABLE, f"The image for {feature} has not been built.", hint)


async def lease_container(
    request: PreviewRequest | DisplayRequest, stack: ExitStack
) -> tuple[Path, asyncio.StreamReader] | LaunchDenial:
    """Returns the folder of its FIFOs, and a stream that ends with it. Closing `stack` ends it."""
    try:
        launcher, writer = await asyncio.open_unix_connection(SOCKET)
        stack.callback(writer.close)
        writer.write(request.model_dump_json().encode() + b"\n")
        lease = _LEASE.validate_json(await launcher.readline())
    except (OSError, ValueError):
        return LaunchDenial(problem="the job has ended, or the launcher does not answer")
    return lease if isinstance(lease, LaunchDenial) else (Slot(lease.slot).io, launcher)


class FifoChannel:
    def __init__(self, answers: asyncio.StreamReader, requests: asyncio.WriteTransport) -> None:
        self._answers = answers
        self._requests = requests

    @classmethod
    async def open(cls, folder: Path, max_answer_bytes: int, stack: ExitStack) -> Self:
        """Opens the FIFOs in `folder`. Closing `stack` closes them."""
        loop, answers = asyncio.get_running_loop(), asyncio.StreamReader(max_answer_bytes)
        # Never read from. It lets the FIFO open for writing before the container opens its end.
        stack.enter_context(_open_fifo(folder / PREVIEW_REQUESTS, "rb"))
        requests, _ = await loop.connect_write_pipe(
            asyncio.Protocol, _open_fifo(folder / PREVIEW_REQUESTS, "wb")
        )
        stack.callback(_abort, requests)
        reading, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(answers),
            _open_fifo(folder / PREVIEW_ANSWERS, "rb"),
        )
        stack.callback(reading.close)
        return cls(answers, requests)

    async def ask(self, request: BaseModel) -> bytes:
        """Returns the untrusted answer, or b"" if the container is gone.

        Raises ValueError if it is too long.
        """
        self._requests.write(request.model_dump_json().encode() + b"\n")
        return await self._answers.readline()


def _abort(requests: asyncio.WriteTransport) -> None:
    """Aborts the pipe, since `close` would wait for ever for a container that does not read."""
    if not requests.is_closing():
        requests.abort()


def _open_fifo(path: Path, mode: Literal["rb", "wb"]) -> FileIO:
    return FileIO(path, mode, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))
