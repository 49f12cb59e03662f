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
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from hitch.common.errors import Code, HitchError
from hitch.common.programs import find_program, require_folder

# rg holds a whole line at once, and a file can be one line.
MAX_MEMORY_BYTES = 512 * 1024 * 1024
MAX_COMPLAINT_CHARS = 2500

OWN_DESCRIPTORS = "/proc/self/fd"

_ALWAYS = ("--no-config", "--no-mmap", "--color=never", "--crlf", "--smart-case")

# The kernel takes a millisecond to free a killed rg, which the reply need not wait for.
_REAPER = ThreadPoolExecutor(1, "rg-reaper")


class SearchUnfinished(Exception):
    """rg ran out of time or memory or could not read a file, so it may have missed matches."""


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
        stdin: int = subprocess.DEVNULL,
        descriptors: Sequence[int] = (),
    ) -> None:
        self._query = query
        self._deadline = deadline
        # Whether a file that rg cannot read is reported. In a walk it may be a denied one.
        self.must_read_all = False
        with require_folder(folder):
            self._process = subprocess.Popen(
                [*query.command, *arguments],
                cwd=folder,
                env=_environment(),
                pass_fds=descriptors,
                stdin=stdin,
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
        """Stops rg during the block. After an exception it stays stopped, until it is closed."""
        self._process.send_signal(signal.SIGSTOP)
        yield
        self._process.send_signal(signal.SIGCONT)

    def close_stdin(self) -> None:
        if self._process.stdin:
            self._process.stdin.close()

    def close(self) -> None:
        if hasattr(self, "_output") and not self.closed:
            self._process.kill()
            self._output.close()
            self.close_stdin()
            if self._process.poll() is None:
                _REAPER.submit(self._process.wait)
        super().close()

    def _check_exit(self) -> None:
        status = self._process.wait()
        if status == 2:  # A bad query, or a file that could not be opened.
            _check_query(self._query)
            if self.must_read_all:
                raise SearchUnfinished("could not read a file")
        elif status not in (0, 1):
            raise SearchUnfinished("ran out of memory, probably on a huge line")


class DescriptorSearch:
    """Runs one rg on files that this process has open. It is given no file's name.

    rg takes longer to start than to search, so it is started before the files are known. It is
    told to search its stdin and then some descriptors in this process's /proc folder, which for
    now are /dev/null. It opens none of them until `run` has replaced them and closed its stdin.
    Without /proc, rg starts in `run`, and inherits the descriptors.
    """

    def __init__(
        self, query: SearchQuery, arguments: Sequence[str], deadline: float, max_files: int
    ) -> None:
        has_proc = os.path.isdir(OWN_DESCRIPTORS)
        folder = os.path.realpath(OWN_DESCRIPTORS) if has_proc else "/dev/fd"
        with ExitStack() as stack:
            self._slots: list[int] = []
            stack.callback(self._close_slots)
            self._slots.append(os.open(os.devnull, os.O_RDONLY))
            self._slots.extend(os.dup(self._slots[0]) for _ in range(max_files - 1))
            arguments = [*arguments, "--threads=1", "-", *(f"{folder}/{n}" for n in self._slots)]
            self._start = partial(Ripgrep, query, arguments, deadline, stdin=subprocess.PIPE)
            self._rg = stack.enter_context(self._start()) if has_proc else None
            # rg is killed before its slots are closed, since any file may get their numbers next.
            self._stack = stack.pop_all()

    def run(self, descriptors: Sequence[int]) -> tuple[list[int], io.BufferedReader]:
        """Returns the number by which rg's output names each descriptor, and that output."""
        slots = self._slots[: len(descriptors)]
        for descriptor, slot in zip(descriptors, slots, strict=True):
            os.dup2(descriptor, slot, inheritable=False)
        rg = self._rg or self._stack.enter_context(self._start(descriptors=self._slots))
        rg.must_read_all = True
        rg.close_stdin()
        return slots, io.BufferedReader(rg, 1 << 16)

    def close(self) -> None:
        self._stack.close()

    def _close_slots(self) -> None:
        for slot in self._slots:
            os.close(slot)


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
