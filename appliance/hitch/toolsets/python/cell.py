"""One piece of code, on its way from a call to a session's thread."""

import asyncio
from concurrent.futures import Future
from contextvars import Context, copy_context
from dataclasses import dataclass, field

from hitch.sandbox.requests import Request
from hitch.tools.tool import Call
from hitch.toolsets.python.calls import Calls
from hitch.toolsets.python.report import Ran


@dataclass(frozen=True)
class Cell:
    call: Call
    request: Request
    code: str
    calls: Calls
    # Where its tool calls are made.
    loop: asyncio.AbstractEventLoop
    # Its changes and its tool calls are on record as this call's.
    context: Context = field(default_factory=copy_context)
    reply: Future[Ran] = field(default_factory=Future)
