"""Starts a build's containers, and runs its steps in them. Whatever those print is untrusted."""

import io
import re
import tarfile
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from docker.errors import APIError, NotFound

from hitch.common import replies
from hitch.common.errors import Code, HitchError
from hitch.environments.builds import KEPT, disk_full
from hitch.environments.manifests import MAX_TOTAL_MB
from hitch.environments.parts import ProjectPart
from hitch.environments.status import MAX_NOTES
from hitch.gate.approvals.proposals import MAX_LOG_CHARS
from hitch.launcher.containers import builder
from hitch.launcher.containers.sandbox import WORK_DIR
from hitch.launcher.containers.spec import MB, ContainerSpec
from hitch_cli.common.terminal import note
from hitch_cli.deploy.engine import pack_tar
from hitch_cli.deploy.stack import Stack

LINE_BYTES = 256 * 1024
SHOWN_CHARS = 400
LAST_LINES = 40
# The engine needs a moment to see that process 1 has ended.
_EXIT_SECONDS = 5
_KILLED = 137
_NO_ROOM = re.compile("No space left on device|ENOSPC|Disk quota exceeded", re.I)
_LACKS_PACKAGE = re.compile(
    r"\.h(pp)?: No such file|cannot find -l|pkg-config|_config.{0,30} not found|status 127"
)
# pnpm's progress, and what npm says of every file when it runs as uid 0 on a rootless engine.
_NOISE = re.compile(r"^Progress: |^\++$|TAR_ENTRY_ERROR EPERM: operation not permitted, fchown$")
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mGK]")


class BuildLog:
    """Shows a build's output, and keeps its end for the model. No step has a login to print."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._lines: deque[str] = deque(maxlen=200)

    def say(self, *lines: str) -> None:
        self._lines += lines
        note(*lines)

    def add_note(self, text: str) -> None:
        if len(self.notes) < MAX_NOTES and text not in self.notes:
            self.notes.append(text)

    def tail(self, *ending: str) -> str:
        text = "\n".join([*self._lines, *ending]).encode(errors="replace").decode()
        return replies.tail(text, MAX_LOG_CHARS)[-MAX_LOG_CHARS:]


@dataclass(frozen=True)
class BuildStep:
    argv: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    # None for a step of the whole project.
    part: ProjectPart | None = None
    name: str = "The build"


class BuildContainer:
    """A started container. `Stack.remove_builder` removes it, with all that it started."""

    def __init__(
        self,
        stack: Stack,
        spec: ContainerSpec,
        log: BuildLog,
        archive: tuple[str, bytes] | None = None,
    ) -> None:
        """`archive` is a folder in one of its volumes, and a tar file to unpack there first."""
        self._api, self._log, self._user = stack.api, log, spec.user
        self.id = stack.create(spec, {})
        if archive:
            stack.api.put_archive(self.id, *archive)
        stack.api.start(self.id)

    def run(self, step: BuildStep) -> str:
        """Runs a step, and returns the last line that it printed after `hitch-result: `."""
        where = f"{step.part}: " if step.part else ""
        last: deque[str] = deque(maxlen=LAST_LINES)
        problem, result = None, ""
        try:
            started = self.create_process(step)
            for line in _split_lines(self._api.exec_start(started, stream=True)):
                label, _, text = line.partition(": ")
                if label == "hitch-result":
                    result = text
                elif label == "hitch-note":
                    self._log.add_note(where + text[:SHOWN_CHARS])
                elif label == "hitch-problem":
                    problem = where + text[:SHOWN_CHARS]
                elif line.strip() and not _NOISE.search(line):
                    last.append(line[:SHOWN_CHARS])
                    self._log.say(f"  {last[-1]}")
            code = self._api.exec_inspect(started)["ExitCode"]
        except APIError as error:
            if error.status_code not in (404, 409):
                raise
            code = _KILLED
        if code != 0:
            raise self._build_error(step, code, problem, last)
        return result

    def create_process(self, step: BuildStep) -> str:
        folder = f"{WORK_DIR}/{step.part.folder}" if step.part else "/"
        made = self._api.exec_create(
            self.id, list(step.argv), environment=dict(step.variables), workdir=folder
        )
        return str(made["Id"])

    def write(self, folder: str, files: Mapping[str, bytes | None]) -> None:
        """Writes files into one of the container's volumes. None makes a folder."""
        above = {str(each): None for path in files for each in PurePosixPath(path).parents[:-1]}
        entries = dict(sorted({**above, **files}.items()))
        archive = pack_tar(entries, lambda n: 0o755 if entries[n] is None else 0o644, self._user)
        self._api.put_archive(self.id, folder, archive)

    def read(self, path: str) -> bytes | None:
        """Returns a regular file of the container, unless it is missing or too large."""
        with suppress(NotFound):
            chunks, status = self._api.get_archive(self.id, path)
            if status["mode"] < 0o1000 and status["size"] <= MAX_TOTAL_MB * MB:
                with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
                    file = archive.extractfile(archive.getmembers()[0])
                    return file.read() if file else None
        return None

    def remove(self) -> None:
        self._api.remove_container(self.id, v=True, force=True)

    def _build_error(
        self, step: BuildStep, code: int, problem: str | None, last: deque[str]
    ) -> HitchError:
        exit_code = self._wait_for_exit_code() if code == _KILLED else None
        if exit_code == builder.OUT_OF_DISK or any(map(_NO_ROOM.search, last)):
            return disk_full()
        if exit_code == builder.OUT_OF_TIME:
            problem = f"The build was stopped after {builder.MINUTES} minutes."
        elif code == _KILLED:
            problem = "The build was killed: hitch was stopped, or it outgrew sandbox.memory_mb."
        output = " ".join(" ".join(last).split())[-2 * SHOWN_CHARS :]
        printed = f"Its output ends: {output}" if output else "It printed nothing."
        failed = f"{step.part or step.name} failed, with exit code {code}. {printed}"
        has_folder = step.part and step.part.folder
        skip = " `hitch env build --skip DIR` leaves a folder out." if has_folder else ""
        lacks = " It may need a Debian package: `hitch env build --package NAME` adds one."
        lacks = lacks if any(map(_LACKS_PACKAGE.search, last)) else ""
        return HitchError(Code.BUILD_FAILED, problem or failed, f"{KEPT}{lacks}{skip}")

    def _wait_for_exit_code(self) -> int | None:
        try:
            return int(self._api.wait(self.id, _EXIT_SECONDS)["StatusCode"])
        except OSError:
            return None  # It still runs, or is gone.


def _split_lines(chunks: Iterable[bytes]) -> Iterator[str]:
    pending = b""
    for chunk in chunks:
        *lines, pending = re.split(rb"[\r\n]", pending + chunk)
        pending = pending[:LINE_BYTES]
        yield from (_COLOURS.sub("", line.decode(errors="replace")) for line in lines)
    yield pending.decode(errors="replace")
