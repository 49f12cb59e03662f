"""Runs a build's steps in its container.

The bridge only names the project's parts: the programs that run are chosen here. Whatever they
print is untrusted.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from docker.errors import APIError

from hitch.common.errors import Code, HitchError
from hitch.environments.builds import KEPT, disk_full
from hitch.environments.parts import (
    CACHES,
    INSTALL_LOCATIONS,
    TOOLS,
    Language,
    PackageManager,
    ProjectPart,
    tools_folder,
)
from hitch.environments.status import MAX_NOTES
from hitch.launcher.containers import builder
from hitch.launcher.containers.builder import builder_spec
from hitch.launcher.containers.sandbox import WORK_DIR
from hitch_cli.admin.environments.indexes import CA_FILE, IndexAccess
from hitch_cli.common.terminal import note
from hitch_cli.deploy.engine import pack_tar
from hitch_cli.deploy.stack import Stack

_SCRIPTS = Path(__file__).parent / "scripts"
_PINS = {
    "UV_PIN": "uv==0.13.15",
    "POETRY_PIN": "poetry==2.5.3",
    "NPM_PIN": "npm@10.9.11",
    "OLD_NPM_PIN": "npm@8.19.4",
}
# Debian packages that are added on first need. They would treble the sandbox image's build time.
TOOLCHAINS = {Language.RUST: ("cargo", "rust-clippy", "rustfmt"), Language.GO: ("golang-go",)}

LINE_BYTES = 64 * 1024
SHOWN_CHARS = 400
LAST_LINES = 40
# The engine needs a moment to see that process 1 has ended.
_EXIT_SECONDS = 5
_KILLED = 137
_NO_ROOM = re.compile("No space left on device|ENOSPC|Disk quota exceeded", re.I)
# npm says this of every file when it runs as uid 0, as it does on a rootless engine.
_HARMLESS = "TAR_ENTRY_ERROR EPERM: operation not permitted, fchown"
_COLOURS = re.compile(r"\x1b\[[0-9;]*[mGK]")


@dataclass(frozen=True)
class BuildStep:
    # None for what comes before or after all the parts.
    part: ProjectPart | None
    argv: tuple[str, ...]
    environment: Mapping[str, str] = field(repr=False)

    @property
    def folder(self) -> str:
        return f"{WORK_DIR}/{self.part.folder}" if self.part else WORK_DIR


class BuildContainer:
    def __init__(self, stack: Stack, container: str, access: IndexAccess) -> None:
        self._api = stack.api
        self._container = container
        self._access = access
        self.notes: list[str] = []

    def run(self, step: BuildStep) -> None:
        where = f"{step.part}: " if step.part else ""
        last: deque[str] = deque(maxlen=LAST_LINES)
        problem = None
        try:
            started = self._start(step)
            for line in self._split_lines(self._api.exec_start(started, stream=True)):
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
            raise self._build_error(step, code, problem, last)

    def trust(self, ca_bundle: bytes) -> None:
        """Copies the CA bundle into the container. It is too long for an environment variable."""
        place = PurePosixPath(CA_FILE)
        archive = pack_tar({place.name: ca_bundle}, lambda _: 0o644)
        self._api.put_archive(self._container, str(place.parent), archive)

    def _start(self, step: BuildStep) -> str:
        made = self._api.exec_create(
            self._container,
            list(step.argv),
            environment=dict(step.environment),
            workdir=step.folder,
        )
        return str(made["Id"])

    def _split_lines(self, chunks: Iterable[bytes]) -> Iterator[str]:
        pending = b""
        for chunk in chunks:
            *lines, pending = re.split(rb"[\r\n]", pending + chunk)
            pending = pending[:LINE_BYTES]
            yield from map(self._clean_line, lines)
        yield self._clean_line(pending)

    def _clean_line(self, line: bytes) -> str:
        return self._access.redact(_COLOURS.sub("", line.decode(errors="replace")))[:SHOWN_CHARS]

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
        failed = f"{step.part or 'The build'} failed. Its output ends: {output}"
        has_folder = step.part and step.part.folder
        skip = " `hitch env build --skip DIR` leaves a folder out." if has_folder else ""
        return HitchError(Code.BUILD_FAILED, problem or failed, f"{KEPT}{skip}")

    def _wait_for_exit_code(self) -> int | None:
        try:
            return int(self._api.wait(self._container, _EXIT_SECONDS)["StatusCode"])
        except OSError:
            return None  # It still runs, or is gone.


@contextmanager
def start_builder(stack: Stack, access: IndexAccess) -> Iterator[BuildContainer]:
    """Yields a running build container, and afterwards removes it with all that it started."""
    container = stack.create(builder_spec(*stack.running_settings()), {})
    try:
        stack.api.start(container)
        started_container = BuildContainer(stack, container, access)
        if access.ca_bundle:
            started_container.trust(access.ca_bundle)
        yield started_container
    finally:
        stack.remove_builder()


def plan_steps(parts: Sequence[ProjectPart], access: IndexAccess) -> Iterator[BuildStep]:
    own = {"TOOLS": f"{WORK_DIR}/{TOOLS}"}
    yield BuildStep(None, _script("begin"), own | {"NETRC": access.netrc, "NPMRC": access.npmrc})
    locations = {
        name: place
        for part in parts
        for name, place in INSTALL_LOCATIONS[part.manager.language].items()
    }
    for number, part in enumerate(parts):
        argv = (*_script(part.manager.language), part.manager, *part.requirements)
        yield BuildStep(part, argv, {**access.environment, **locations, **_variables(number, part)})
    yield BuildStep(None, _script("end"), own | {"SECRETS": "\n".join(access.secrets)})


def _script(name: str) -> tuple[str, ...]:
    text = "".join((_SCRIPTS / f"{each}.sh").read_text() for each in ("common", name))
    return ("/bin/sh", "-c", text, name)


def _variables(number: int, part: ProjectPart) -> dict[str, str]:
    return _PINS | {
        "TOOLS": f"{WORK_DIR}/{tools_folder(number)}",
        "CACHES": f"{WORK_DIR}/{CACHES}",
        "RELEASE": part.release,
        "PREFERRED": part.preferred,
        "REQUIRED": part.required,
        "IS_PACKAGE": "yes" if part.is_package else "",
        "EXTRAS": ",".join(part.extras),
        "SELECTION": " ".join(_selection(part)),
    }


def _selection(part: ProjectPart) -> Iterator[str]:
    is_poetry = part.manager is PackageManager.POETRY
    yield from (f"--{'with' if is_poetry else 'group'}={name}" for name in part.groups)
    if part.manager is not PackageManager.PIP:
        yield from (f"--{'extras' if is_poetry else 'extra'}={name}" for name in part.extras)
