"""Version 1 of the external driver's protocol: one process for each action, JSON in and out."""

import json
import os
import shlex
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Literal, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from hitch.common.errors import Code, HitchError
from hitch.common.values import Value

MAX_OUTPUT_BYTES = 16 * 1024**2
_QUOTED_CHARS = 1000
_HINT = "Tell the owner, who can check the program that HITCH_BROWSER_DRIVER names."

_Result = TypeVar("_Result")


class _DriverReply(Value):
    # A driver may send fields that the protocol does not define.
    model_config = ConfigDict(extra="ignore")


class _DriverEnvelope(_DriverReply):
    version: Literal[1]
    ok: bool
    result: Any = None
    error: Any = None


class DriverProbe(_DriverReply):
    ready: bool
    driver: str = Field(max_length=200)
    reason: str | None = None


class DriverSession(_DriverReply):
    session_id: str = Field(min_length=1, max_length=1000)
    page_id: int | str
    name: str
    url: str = Field(max_length=8192)


class DriverSnapshot(_DriverReply):
    # The number of ChatGPT's turns. The other fields describe the last one.
    turn_count: int = Field(ge=0, alias="count")
    text: str
    image_urls: tuple[str, ...] = ()


class DriverRefusedError(HitchError):
    """The driver ran and reported a failure, for example for a tab that is gone."""


@dataclass(frozen=True)
class DriverProgram:
    command: str
    # The working directory. It is hitch's own, so that a relative path cannot name a file that a
    # model wrote.
    folder: Path
    seconds: float

    def ask(self, action: str, shape: type[_Result], **params: object) -> _Result:
        """Runs one action, and returns its result, validated as `shape`."""
        request = json.dumps({"version": 1, "action": action, "params": params}) + "\n"
        untrusted = self._run(action, request.encode())
        try:
            envelope = _DriverEnvelope.model_validate_json(untrusted)
            if not envelope.ok:
                detail = str(envelope.error)[:_QUOTED_CHARS]
                raise DriverRefusedError(
                    Code.DRIVER_FAILED, f"The driver refused {action}: {detail}", _HINT
                )
            return TypeAdapter(shape).validate_python(envelope.result)
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"])) or "output"
            what = f"answered {action} outside protocol version 1 ({where}: {problem['msg']})"
            raise driver_failure(what) from error

    def _run(self, action: str, request: bytes) -> bytes:
        # Files and not pipes: a browser that the driver leaves running would hold a pipe open.
        with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
            stdin.write(request)
            stdin.seek(0)
            try:
                process = subprocess.Popen(
                    shlex.split(self.command) or [""],
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=self.folder,
                    start_new_session=True,
                )
            except (OSError, ValueError) as error:
                raise driver_failure(f"cannot be started ({error})") from error
            try:
                self._wait(action, process, stdout, stderr)
            except BaseException:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                raise
            if process.returncode:
                stderr.seek(max(0, _size(stderr) - _QUOTED_CHARS))
                detail = stderr.read(_QUOTED_CHARS).decode(errors="replace").strip()
                message = f"The driver ended {action} with status {process.returncode}: {detail}"
                raise DriverRefusedError(Code.DRIVER_FAILED, message, _HINT)
            stdout.seek(0)
            return stdout.read(MAX_OUTPUT_BYTES)

    def _wait(self, action: str, process: subprocess.Popen[bytes], *outputs: IO[bytes]) -> None:
        deadline = time.monotonic() + self.seconds
        while process.returncode is None:
            if time.monotonic() > deadline:
                raise driver_failure(f"did not finish {action} within {self.seconds:g} s")
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.02)
            if max(map(_size, outputs)) > MAX_OUTPUT_BYTES:
                raise driver_failure(
                    f"answered {action} with more than {MAX_OUTPUT_BYTES >> 20} MiB"
                )


def driver_failure(what: str) -> HitchError:
    return HitchError(Code.DRIVER_FAILED, f"The driver {what}.", _HINT)


def _size(stream: IO[bytes]) -> int:
    return os.fstat(stream.fileno()).st_size
