"""Runs cells in the sandbox, under the project's own Python: 3.8 or newer, and no package.

The bridge only reads this file's text, and trusts nothing that it says. Messages are lines of JSON:
they come on stdin, and go to the FIFO that the one argument names.
"""

# ruff: noqa: E402
from __future__ import annotations

import sys

# A project's own `types.py` or `queue.py` must not be taken for the library's.
PATH, sys.path[:] = sys.path[:], filter(None, sys.path)

import ast
import builtins
import contextlib
import importlib
import inspect
import json
import linecache
import os
import queue
import threading
import traceback
import types
from collections.abc import Generator
from typing import Any

# The bridge has its own limits. These give a clear error where it would drop a message silently.
MAX_MESSAGE_BYTES = 4 * 1024 * 1024
MAX_TEXT_CHARS = 50_000
FRAMES = 6
AWAIT = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
UNSET = object()


class ToolError(Exception):
    def __init__(self, error: str, message: str, hint: str = "", **more: Any) -> None:
        super().__init__(f"{error}: {message} {hint}")
        self.code, self.message, self.hint = error, message, hint
        self.approval_id = more.get("approvalId")


class Answer(dict):  # type: ignore[type-arg]
    """A tool's result. The call is over, so awaiting it is allowed and changes nothing."""

    # asyncio.gather keeps what it is given in a set.
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __await__(self) -> Generator[None, None, dict[str, Any]]:
        yield from ()
        return dict(self)


class Tools:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)

        def call_tool(args: Any = None, /, **more: Any) -> Any:
            if not (args is None or isinstance(args, dict)):
                raise TypeError(f"give the arguments by name: describe({name!r}) lists them")
            return self._kernel.call(name, args, **more)

        return call_tool


class Kernel:
    def __init__(self, fifo: str) -> None:
        self.pid = os.getpid()
        self.outgoing, self.incoming = os.open(fifo, os.O_WRONLY), os.fdopen(os.dup(0), "rb")
        # input() and child processes must see end of file, and not the bridge's messages.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self.cells: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # Held for one exchange with the bridge, whichever thread has it.
        self.lock = threading.Lock()
        self.cell: int | None = None
        self.explicit_result: Any = UNSET
        self.loop: Any = None
        # A real __main__, in which pickle and multiprocessing find what a cell defines.
        self.original_main, self.module = sys.modules["__main__"], types.ModuleType("__main__")
        sys.modules["__main__"] = self.module
        # As builtins: after a cell's own `result = ...`, `del result` brings this one back.
        vars(builtins).update(tools=Tools(self), call=self.call, describe=self.describe)
        vars(builtins).update(result=self.result, ToolError=ToolError)

    def serve(self) -> None:
        threading.Thread(target=self.listen, daemon=True).start()
        self.send({"kind": "ready"})
        while True:
            cell = self.cells.get()
            self.cell, self.explicit_result = cell["cell"], UNSET
            outcome = self.run_cell(cell)
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            if os.getpid() != self.pid:
                os._exit(0)  # The cell forked.
            with self.lock:
                self.send({"kind": "done", "cell": cell["cell"], **outcome})
                self.cell = None

    def listen(self) -> None:
        for line in self.incoming:
            message = json.loads(line)
            (self.cells if "code" in message else self.answers).put(message)

    def send(self, message: dict[str, Any]) -> None:
        text = json.dumps(message, ensure_ascii=False, default=os.fspath)
        # The first newline ends whatever else was written there.
        data = f"\n{text}\n".encode(errors="replace")
        if len(data) > MAX_MESSAGE_BYTES:
            raise ToolError("TOO_LARGE", f"A call may take {MAX_MESSAGE_BYTES:,} bytes.")
        while data:
            data = data[os.write(self.outgoing, data) :]

    def ask(self, kind: str, name: str, arguments: dict[str, Any]) -> Answer:
        if os.getpid() != self.pid:
            raise ToolError("NOT_AVAILABLE", "Only the session's own process can call a tool.")
        with self.lock:
            if self.cell is None:
                raise ToolError("NOT_AVAILABLE", "A tool can be called only while a cell runs.")
            self.send({"kind": kind, "cell": self.cell, "name": name, "arguments": arguments})
            answer = self.answers.get()
        if answer["isError"]:
            raise ToolError(**answer["data"])
        return Answer(answer["data"])

    def call(self, name: str, args: dict[str, Any] | None = None, /, **more: Any) -> Answer:
        return self.ask("call", str(name), {**(args or {}), **more})

    def describe(self, name: str = "") -> Answer:
        return self.ask("describe", str(name), {})

    def result(self, value: Any) -> None:
        self.explicit_result = value

    def run_cell(self, cell: dict[str, Any]) -> dict[str, Any]:
        try:
            if cell["cwd"]:
                os.chdir(cell["cwd"])
            importlib.invalidate_caches()
            value = self.evaluate(cell["code"], f"<cell {cell['cell']}>")
            if self.explicit_result is not UNSET:
                value = self.explicit_result
            return {"result": encode_result(value)}
        except BaseException as error:
            return {"error": format_error(error)}

    def evaluate(self, code: str, file: str) -> Any:
        linecache.cache[file] = (len(code), None, code.splitlines(True), file)
        tree = compile(code, file, "exec", ast.PyCF_ONLY_AST | AWAIT, dont_inherit=True)
        parts: list[Any] = [(tree, "exec")]
        if isinstance(tree, ast.Module) and tree.body and isinstance(tree.body[-1], ast.Expr):
            parts.append((ast.Expression(tree.body[-1].value), "eval"))
            del tree.body[-1]
        value = None
        for part in [compile(node, file, mode, AWAIT, dont_inherit=True) for node, mode in parts]:
            value = eval(part, vars(self.module))
            if part.co_flags & inspect.CO_COROUTINE:
                self.loop = self.loop or importlib.import_module("asyncio").new_event_loop()
                value = self.loop.run_until_complete(value)
        return value


def encode_result(value: Any) -> str:
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, default=repr)
    except (TypeError, ValueError, RecursionError):
        text = json.dumps(repr(value), ensure_ascii=False)
    return text[:MAX_TEXT_CHARS]


def format_error(error: BaseException) -> str:
    """Formats the traceback from the cell's first frame on, without this file's frames."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each[0] != "<string>"]
    while frames and not frames[0].filename.startswith("<cell"):
        del frames[0]
    del frames[1 : -FRAMES + 1]
    summary = "".join(traceback.format_exception_only(type(error), error))
    return "".join(traceback.format_list(frames))[-MAX_TEXT_CHARS:] + summary[:MAX_TEXT_CHARS]


if __name__ == "__main__":
    kernel = Kernel(sys.argv.pop())
    sys.path[:] = PATH
    kernel.serve()
