"""The only place where git is started, with a fixed environment and limits on time and output."""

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


def run_git(
    arguments: Sequence[str],
    cwd: str = "/",
    variables: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    ok: Container[int] = (0,),
) -> bytes:
    """Returns git's output, and raises unless its exit code is one of `ok`."""
    with tempfile.TemporaryFile() as stdin_file, tempfile.TemporaryFile() as stderr_file:
        stdin_file.write(stdin)
        stdin_file.seek(0)
        with subprocess.Popen(
            [find_program("git"), *arguments],
            cwd=cwd,
            env={**ENVIRONMENT, **(variables or {})},
            stdin=stdin_file,
            stdout=subprocess.PIPE,
            stderr=stderr_file,
        ) as process:
            output = _read_output(process)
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


def _read_output(process: "subprocess.Popen[bytes]") -> bytes:
    assert process.stdout
    deadline = threading.Timer(MAX_SECONDS, process.kill)
    deadline.start()
    try:
        output = process.stdout.read(MAX_OUTPUT_BYTES + 1)
        if len(output) > MAX_OUTPUT_BYTES:
            process.kill()
            raise _limit_error(f"{MAX_OUTPUT_BYTES} bytes of output")
        if process.wait() == -signal.SIGKILL:
            raise _limit_error(f"{MAX_SECONDS} seconds, or of memory")
        return output
    finally:
        deadline.cancel()


def _limit_error(limit: str) -> HitchError:
    hint = "Ask for less with `path`, or add generated files to .gitignore."
    return HitchError(Code.GIT_FAILED, f"Git went over its limit of {limit}.", hint)
