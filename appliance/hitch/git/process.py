"""The one place where git is started."""

import logging
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Container, Mapping, Sequence

from hitch.common.errors import Code, HitchError
from hitch.common.programs import find_program

MAX_SECONDS = 30
MAX_OUTPUT_BYTES = 64 * 2**20
MAX_LOGGED_BYTES = 2000
_NO_ROOM = (b"No space left on device", b"Disk quota exceeded", b"Out of diskspace")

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


def run_git(
    arguments: Sequence[str],
    cwd: str = "/",
    variables: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    ok: Container[int] = (0,),
) -> bytes:
    """What git printed, provided that its exit code is one of `ok`."""
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as complaints:
        given.write(stdin)
        given.seek(0)
        with subprocess.Popen(
            [find_program("git"), *arguments],
            cwd=cwd,
            env={**ENVIRONMENT, **(variables or {})},
            stdin=given,
            stdout=subprocess.PIPE,
            stderr=complaints,
        ) as process:
            output = _bounded_output(process)
        if process.returncode in ok:
            return output
        # Git's words can name a denied file, so only the owner gets them.
        complaints.seek(0)
        complaint = complaints.read(MAX_LOGGED_BYTES)
        log.warning("git %s: %r", arguments[0], complaint)
        if any(words in complaint for words in _NO_ROOM):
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
    """The output of `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def join_records(texts: Sequence[str]) -> bytes:
    return os.fsencode("".join(f"{text}\0" for text in texts))


def _bounded_output(process: "subprocess.Popen[bytes]") -> bytes:
    assert process.stdout
    deadline = threading.Timer(MAX_SECONDS, process.kill)
    deadline.start()
    try:
        output = process.stdout.read(MAX_OUTPUT_BYTES + 1)
        if len(output) > MAX_OUTPUT_BYTES:
            process.kill()
            raise _over(f"{MAX_OUTPUT_BYTES} bytes of output")
        if process.wait() == -signal.SIGKILL:
            raise _over(f"{MAX_SECONDS} seconds, or of memory")
        return output
    finally:
        deadline.cancel()


def _over(limit: str) -> HitchError:
    hint = "Ask for less with `path`, or add generated files to .gitignore."
    return HitchError(Code.GIT_FAILED, f"Git went over its limit of {limit}.", hint)
