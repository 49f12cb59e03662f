"""Runs the git commands that read or write a whole history.

They get the private folder and the environment of a `PrivateGit`. Unlike its calls, they stream
their input and output, may take minutes, and can be stopped.
"""

import logging
import os
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, BinaryIO, Self

from hitch.common.errors import Code, HitchError
from hitch.common.programs import find_program
from hitch.git.private import PrivateGit
from hitch.git.process import ENVIRONMENT, MAX_LOGGED_BYTES

MAX_SECONDS = 900
# A commit, a tree or a tag.
MAX_OBJECT_BYTES = 32 * 2**20

_LOWEST_PRIORITY = 19
_SETTINGS = (
    # These bound git's memory, which counts against the bridge's.
    "core.packedGitLimit=128m",
    "core.packedGitWindowSize=16m",
    "core.deltaBaseCacheLimit=48m",
    "pack.windowMemory=32m",
    "pack.deltaCacheSize=16m",
    "pack.threads=1",
    "pack.writeReverseIndex=false",
    # A pack and its index reach the disk before the database names them.
    "core.fsync=pack,pack-metadata",
)

log = logging.getLogger("hitch.git")


class HistoryTooLarge(Exception):
    """The history is over one of the limits."""


@dataclass
class ProcessControl:
    """Lets another thread stop the processes of one build."""

    is_background: bool = False
    is_stopped: bool = False
    running: set["subprocess.Popen[bytes]"] = field(default_factory=set)

    def stop(self) -> None:
        self.is_stopped = True
        for process in self.running.copy():
            process.kill()


class ObjectReader:
    """Reads objects from one running `git cat-file --batch`."""

    def __init__(self, questions: IO[bytes], answers: IO[bytes]) -> None:
        self._questions, self._answers = questions, answers

    def read(self, object_id: str) -> bytes:
        os.write(self._questions.fileno(), f"{object_id}\n".encode())
        header = self._answers.readline().split()
        if len(header) != 3:
            raise _failed_error(f"The repository lacks the object {object_id}.")
        if (size := int(header[2])) > MAX_OBJECT_BYTES:
            raise HistoryTooLarge
        body = self._answers.read(size)
        if self._answers.read(1) != b"\n":
            raise _failed_error("git cat-file ended early.")
        return body


@dataclass(frozen=True)
class GitStreams:
    git: PrivateGit
    control: ProcessControl
    # Temporary files go here, since /tmp may be in memory.
    scratch: Path

    def with_env(self, **variables: str | Path) -> Self:
        return replace(self, git=self.git.with_env(**variables))

    @contextmanager
    def write_lines(self, lines: Iterable[str] = ()) -> Iterator[BinaryIO]:
        """Opens a temporary file that holds `lines`."""
        with tempfile.TemporaryFile(dir=self.scratch) as file:
            file.writelines(f"{line}\n".encode() for line in lines)
            yield file

    def run(self, *arguments: str, stdin: BinaryIO) -> bytes:
        """Returns the output of a command that prints little."""
        return b"\n".join(self.read(*arguments, stdin=stdin))

    def ask(
        self, *arguments: str, lines: Iterable[str] = (), end: bytes = b"\n"
    ) -> Iterator[bytes]:
        """Sends `lines` to a command, and yields its records."""
        with self.write_lines(lines) as stdin:
            yield from self.read(*arguments, stdin=stdin, end=end)

    def read(self, *arguments: str, stdin: BinaryIO, end: bytes = b"\n") -> Iterator[bytes]:
        """Yields the records that a command prints. Raises after the last one if it failed."""
        stdin.flush()
        # `stdin.seek` may stay within Python's buffer, and not move the descriptor that git reads.
        os.lseek(stdin.fileno(), 0, os.SEEK_SET)
        with self._start(arguments, stdin) as process:
            assert process.stdout
            rest = b""
            while chunk := process.stdout.read(2**16):
                *records, rest = (rest + chunk).split(end)
                yield from records

    @contextmanager
    def open_reader(self) -> Iterator[ObjectReader]:
        with self._start(("cat-file", "--batch"), subprocess.PIPE) as process:
            assert process.stdin
            assert process.stdout
            yield ObjectReader(process.stdin, process.stdout)
            process.stdin.close()

    @contextmanager
    def _start(
        self, arguments: tuple[str, ...], stdin: BinaryIO | int
    ) -> Iterator["subprocess.Popen[bytes]"]:
        git, control = self.git, self.control
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        places = {"GIT_DIR": str(git.folder), "GIT_WORK_TREE": str(git.work_tree)}
        with (
            tempfile.TemporaryFile() as stderr,
            subprocess.Popen(
                [find_program("git"), *settings, *arguments],
                cwd=git.work_tree / git.prefix,
                env={**ENVIRONMENT, **places, **git.variables},
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
            ) as process,
        ):
            control.running.add(process)
            deadline = threading.Timer(MAX_SECONDS, process.kill)
            deadline.daemon = True
            deadline.start()
            try:
                if control.is_stopped:
                    process.kill()
                elif control.is_background:
                    with suppress(OSError):
                        os.setpriority(os.PRIO_PROCESS, process.pid, _LOWEST_PRIORITY)
                yield process
                process.wait()
            finally:
                deadline.cancel()
                process.kill()
                control.running.discard(process)
            if process.returncode:
                # Git's message can name a denied file, so it goes only to the owner's log.
                stderr.seek(0)
                if message := stderr.read(MAX_LOGGED_BYTES):
                    log.warning("git %s: %r", " ".join(arguments), message)
                raise _failed_error(f"git failed with exit code {process.returncode}.")


def _failed_error(message: str) -> HitchError:
    return HitchError(Code.GIT_FAILED, message, "The owner should run `git fsck`.")
