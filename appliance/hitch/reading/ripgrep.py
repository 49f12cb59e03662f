"""Runs rg with no configuration and no environment, under limits on time and memory."""

import io
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from hitch.common.errors import Code, HitchError
from hitch.common.programs import find_program

# rg holds a whole line at once, and a file can be one line.
MAX_MEMORY_BYTES = 512 * 1024 * 1024
MAX_COMPLAINT_CHARS = 2500

_ALWAYS = ("--no-config", "--no-mmap", "--color=never", "--crlf", "--smart-case")


class SearchUnfinished(Exception):
    """rg ran out of time or memory, so there may be matches that it did not report."""


@dataclass(frozen=True)
class SearchQuery:
    text: str
    is_regex: bool

    def __post_init__(self) -> None:
        if "\n" in self.text or "\0" in self.text:
            message = "query: a match lies within one line, and has no NUL."
            raise HitchError(Code.INVALID_ARGUMENTS, message, "Search for one line, with context.")

    @property
    def command(self) -> list[str]:
        # Whatever follows --regexp is the pattern. Joined by =, rg 13 would drop a leading =.
        literal = () if self.is_regex else ("--fixed-strings",)
        return [find_program("rg"), *_ALWAYS, *literal, "--regexp", self.text]


class Ripgrep(io.RawIOBase):
    """Streams the output of a running rg. Closing the stream ends the process."""

    def __init__(
        self,
        query: SearchQuery,
        arguments: Sequence[str],
        deadline: float,
        folder: str = "/",
        descriptors: Sequence[int] = (),
    ) -> None:
        self._query = query
        self._deadline = deadline
        self._process = subprocess.Popen(
            [*query.command, *arguments],
            cwd=folder,
            env=_environment(),
            pass_fds=descriptors,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # It may name denied files.
        )
        assert self._process.stdout
        self._output = self._process.stdout
        if sys.platform == "linux":
            with suppress(ProcessLookupError):
                resource.prlimit(self._process.pid, resource.RLIMIT_DATA, (MAX_MEMORY_BYTES,) * 2)

    def readable(self) -> bool:
        return True

    def is_ready_by(self, moment: float) -> bool:
        poll = select.poll()
        poll.register(self._output, select.POLLIN)
        seconds = moment - time.monotonic()
        return seconds > 0 and bool(poll.poll(seconds * 1000))

    def readinto(self, buffer: Any) -> int:
        if not self.is_ready_by(self._deadline):
            raise SearchUnfinished("ran out of time")
        count = os.readv(self._output.fileno(), [buffer])
        if not count:
            self._check_exit()
        return count

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def close(self) -> None:
        if hasattr(self, "_output"):
            self._process.kill()
            self._process.wait()
            self._output.close()
        super().close()

    def _check_exit(self) -> None:
        status = self._process.wait()
        if status == 2:  # A bad query, or a file that could not be opened.
            _check_query(self._query)
        elif status not in (0, 1):
            raise SearchUnfinished("ran out of memory, probably on a huge line")


def _check_query(query: SearchQuery) -> None:
    """Raises if the query is invalid. With no file to search, rg can complain of nothing else."""
    done = subprocess.run(
        [*query.command, "-"], input=b"", capture_output=True, env=_environment(), check=False
    )
    if done.returncode == 2:
        # After a blank line comes advice about options, which a model cannot pass.
        complaint = done.stderr.decode(errors="replace").partition("\n\n")[0]
        hint = "Use Rust regex syntax within one line, with no look-around; or set regex=false."
        message = complaint.removeprefix("rg: ").strip()[:MAX_COMPLAINT_CHARS]
        raise HitchError(Code.INVALID_ARGUMENTS, f"query: {message}", hint)


def _environment() -> dict[str, str]:
    return {"PATH": os.environ.get("PATH", os.defpath)}
