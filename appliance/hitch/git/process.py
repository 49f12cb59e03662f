"""Starts git for the bridge, with a fixed environment and limits on time and output."""

import logging
import math
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO

from hitch.common.errors import Code, HitchError
from hitch.common.programs import find_program, require_folder

MAX_SECONDS = 30
MAX_OUTPUT_BYTES = 64 * 2**20
MAX_LOGGED_BYTES = 2000
_PIPE_BYTES = 65_536
_DISK_FULL = (b"No space left on device", b"Disk quota exceeded", b"Out of diskspace")

# The whole environment: nothing is inherited.
ENVIRONMENT = {
    # Git looks for no repository by itself, and reads no config but the one that it is given.
    "GIT_DIR": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_ATTR_NOSYSTEM": "1",
    # It finds no other program, not even a second git to run under a submodule's config.
    "PATH": os.devnull,
    "GIT_EXEC_PATH": os.devnull,
    # Reading writes nothing, so it never holds a lock that the owner's git wants.
    "GIT_OPTIONAL_LOCKS": "0",
    # A replacement could put a denied file's content under a permitted name.
    "GIT_NO_REPLACE_OBJECTS": "1",
    "LC_ALL": "C",
}

log = logging.getLogger("hitch.git")


class GitTimeoutError(HitchError):
    """Says that git was stopped because its time was up."""


def run_git(
    arguments: Sequence[str],
    cwd: str = "/",
    variables: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    ok: Container[int] = (0,),
    deadline: float = math.inf,
) -> bytes:
    """Returns git's output, and raises unless its exit code is one of `ok`.

    Git is stopped after `MAX_SECONDS`, or sooner when `time.monotonic` reaches `deadline`.
    """
    with _open_input(stdin) as stdin_file, tempfile.TemporaryFile() as stderr_file:
        with require_folder(cwd):
            process = subprocess.Popen(
                [find_program("git"), *arguments],
                cwd=cwd,
                env={**ENVIRONMENT, **(variables or {})},
                stdin=stdin_file,
                stdout=subprocess.PIPE,
                stderr=stderr_file,
            )
        with process:
            try:
                output = _read_output(process, min(deadline, time.monotonic() + MAX_SECONDS))
            except BaseException:
                process.kill()
                raise
        if process.returncode in ok:
            return output
        # Git's message can name a denied file, so it goes only to the owner's log.
        stderr_file.seek(0)
        stderr = stderr_file.read(MAX_LOGGED_BYTES)
        log.warning("git %s: %r", arguments[0], stderr)
        if any(words in stderr for words in _DISK_FULL):
            raise disk_full_error()
        raise HitchError(
            Code.GIT_FAILED,
            f"git {arguments[0]} failed with exit code {process.returncode}.",
            "The owner finds git's reason in `hitch logs`. A damaged repository needs `git fsck`; "
            "a partial or shared clone needs all of its objects to be in its own .git.",
        )


def disk_full_error() -> HitchError:
    hint = "The owner should free some space. Then try again."
    return HitchError(Code.WRITE_FAILED, "Git could not write: the disk is full.", hint)


def split_records(output: bytes) -> list[str]:
    """Splits the output of `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


@contextmanager
def _open_input(data: bytes) -> Iterator[IO[bytes] | int]:
    if not data:
        yield subprocess.DEVNULL
        return
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        yield file


def _read_output(process: "subprocess.Popen[bytes]", deadline: float) -> bytes:
    """Reads until git closes its output, which it does only by ending."""
    assert process.stdout
    output, poller = bytearray(), select.poll()
    poller.register(process.stdout, select.POLLIN)
    while (seconds := deadline - time.monotonic()) > 0 and poller.poll(seconds * 1000):
        if not (chunk := os.read(process.stdout.fileno(), _PIPE_BYTES)):
            if process.wait() == -signal.SIGKILL:
                raise _limit_error("memory")
            return bytes(output)
        output += chunk
        if len(output) > MAX_OUTPUT_BYTES:
            raise _limit_error(f"{MAX_OUTPUT_BYTES} bytes of output")
    raise _limit_error(f"{MAX_SECONDS} seconds", GitTimeoutError)


def _limit_error(limit: str, kind: type[HitchError] = HitchError) -> HitchError:
    hint = "Ask for less with `path` or a shorter range, or add generated files to .gitignore."
    return kind(Code.GIT_FAILED, f"Git went over its limit of {limit}.", hint)
