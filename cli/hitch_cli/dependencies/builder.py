"""Running a build's steps in its container. Whatever they print is untrusted."""

import io
import re
import tarfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from docker.errors import APIError

from hitch.containers import builder
from hitch.containers.builder import Site, builder_spec
from hitch.containers.sandbox import VIEW
from hitch.containers.services import resource_name
from hitch.errors import Code, HitchError
from hitch.sandbox.dependencies.builds import KEPT, disk_full
from hitch.sandbox.dependencies.messages import MAX_NOTES
from hitch_cli.dependencies.access import CA_FILE, Access
from hitch_cli.dependencies.steps import Step
from hitch_cli.stack import Stack
from hitch_cli.terminal import note

LINE_BYTES = 64 * 1024
SHOWN_CHARS = 400
LAST_LINES = 40
# The engine needs a moment to see that process 1 has ended.
_ENDING_SECONDS = 5
_KILLED = 137
_NO_ROOM = re.compile("No space left on device|ENOSPC|Disk quota exceeded", re.I)
# npm says this of every file when it runs as uid 0, as it does on a rootless engine.
_HARMLESS = "TAR_ENTRY_ERROR EPERM: operation not permitted, fchown"
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mGK]")


class Builder:
    def __init__(self, stack: Stack, container: str, access: Access) -> None:
        self._api = stack.api
        self._container = container
        self._access = access
        self.notes: list[str] = []

    def run(self, step: Step) -> None:
        where = f"{step.part}: " if step.part else ""
        last: deque[str] = deque(maxlen=LAST_LINES)
        problem = None
        try:
            started = self._start(step)
            for line in self._lines(self._api.exec_start(started, stream=True)):
                label, _, text = line.partition(": ")
                if label == "hitch-note" and len(self.notes) < MAX_NOTES:
                    self.notes.append(where + text)
                elif label == "hitch-problem":
                    problem = where + text
                elif line.strip() and not line.endswith(_HARMLESS):
                    last.append(line)
                    note(f"  {line}")
            code = self._api.exec_inspect(started)["ExitCode"]
        except APIError as error:
            if error.status_code not in (404, 409):
                raise
            code = _KILLED
        if code != 0:
            raise self._failure(step, code, problem, last)

    def confirm_view(self, site: Site) -> None:
        """The bridge can write to the volume, and the engine would follow a link out of it."""
        started = self._start(Step(None, ("cat", "/proc/self/mountinfo"), {}))
        mounts = [line.split(" ") for line in self._api.exec_start(started).decode().splitlines()]
        sources = [fields[3] for fields in mounts if fields[4:5] == [VIEW]]
        if len(sources) != 1 or not sources[0].endswith(f"/{site.view_in_volume}"):
            message = "The build's container was given another folder than the project's copy."
            raise HitchError(Code.ISOLATION_FAILED, message, "Run `hitch restart`.")

    def trust(self, ca_bundle: bytes) -> None:
        """As a file, since a bundle is too long for a variable."""
        archive, place = io.BytesIO(), PurePosixPath(CA_FILE)
        with tarfile.open(fileobj=archive, mode="w") as tar:
            entry = tarfile.TarInfo(place.name)
            entry.size = len(ca_bundle)
            tar.addfile(entry, io.BytesIO(ca_bundle))
        self._api.put_archive(self._container, str(place.parent), archive.getvalue())

    def _start(self, step: Step) -> str:
        made = self._api.exec_create(
            self._container,
            list(step.argv),
            environment=dict(step.environment),
            workdir=step.folder,
        )
        return str(made["Id"])

    def _lines(self, chunks: Iterable[bytes]) -> Iterator[str]:
        pending = b""
        for chunk in chunks:
            *lines, pending = re.split(rb"[\r\n]", pending + chunk)
            pending = pending[:LINE_BYTES]
            yield from map(self._shown, lines)
        yield self._shown(pending)

    def _shown(self, line: bytes) -> str:
        return self._access.masked(_COLOURS.sub("", line.decode(errors="replace")))[:SHOWN_CHARS]

    def _failure(self, step: Step, code: int, problem: str | None, last: deque[str]) -> HitchError:
        ending = self._ending() if code == _KILLED else None
        if ending == builder.OUT_OF_DISK or any(map(_NO_ROOM.search, last)):
            return disk_full()
        if ending == builder.OUT_OF_TIME:
            problem = f"The build was stopped after {builder.MINUTES} minutes."
        elif code == _KILLED:
            problem = "The build was killed: hitch was stopped, or it outgrew sandbox.memory_mb."
        said = " ".join(" ".join(last).split())[-2 * SHOWN_CHARS :]
        failed = f"{step.part or 'The build'} failed. Its output ends: {said}"
        has_folder = step.part and step.part.folder
        skip = " `hitch env build --skip DIR` leaves a folder out." if has_folder else ""
        return HitchError(Code.BUILD_FAILED, problem or failed, f"{KEPT}{skip}")

    def _ending(self) -> int | None:
        try:
            return int(self._api.wait(self._container, _ENDING_SECONDS)["StatusCode"])
        except OSError:
            return None  # It still runs, or is gone.


@contextmanager
def started(stack: Stack, site: Site, access: Access) -> Iterator[Builder]:
    """When this ends, nothing that the build started is running."""
    settings, user = stack.in_force()
    volume = stack.api.inspect_volume(resource_name(settings.instance, "layers"))
    spec = builder_spec(settings, user, Path(volume["Mountpoint"]), site)
    container = stack.create(spec, {})
    try:
        stack.api.start(container)
        running = Builder(stack, container, access)
        running.confirm_view(site)
        if access.ca_bundle:
            running.trust(access.ca_bundle)
        yield running
    finally:
        stack.remove_builder()
