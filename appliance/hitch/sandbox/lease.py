"""Asking the launcher for a sandbox."""

import json
import os
import select
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from hitch.containers.layers import (
    COPIES,
    KILL,
    MAX_MESSAGE_BYTES,
    SOCKET,
    Denial,
    Lease,
    LeaseRequest,
    Slot,
)
from hitch.errors import Code, HitchError
from hitch.policy.schema import View
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace

ANSWER_SECONDS = 40

_ANSWER: TypeAdapter[Lease | Denial] = TypeAdapter(Lease | Denial)


@dataclass(frozen=True)
class Leased:
    slot: Slot
    connection: socket.socket
    generation: str | None
    # The folder that it sees, in the copy view.
    copy: Path | None

    def kill(self) -> None:
        """Returns once the container is dead."""
        self.connection.sendall(KILL)
        self.connection.recv(len(KILL))

    def confirm(self) -> None:
        """A launcher that starts afresh clears the slots, so one read since may be incomplete."""
        watch = select.poll()
        watch.register(self.connection, select.POLLIN)
        if watch.poll(0):
            raise unavailable("the launcher stopped while the command ran, and nothing was kept")


@contextmanager
def lease(workspace: Workspace, project: WorkspacePath, view: View) -> Iterator[Leased]:
    """The sandbox is removed when this ends, and also if the bridge dies."""
    # An engine that mounts overlays may still refuse one on this project's file system.
    views = dict.fromkeys([view, View.COPY] if workspace.policy.sandbox.view == "auto" else [view])
    problems = []
    for each in views:
        with socket.socket(socket.AF_UNIX) as connection:
            request = LeaseRequest(workspace=workspace.id, project=project.parts, view=each)
            answer = _ask(connection, request)
            if isinstance(answer, Lease):
                yield _leased(answer, project, connection)
                return
            problems.append(answer.problem)
    raise unavailable(problems[0])


def _leased(answer: Lease, project: WorkspacePath, connection: socket.socket) -> Leased:
    with project.folder() as folder:
        if os.fstat(folder).st_ino != answer.project_inode:
            raise unavailable(f"the launcher sees another folder at {project.location}")
    copy = COPIES / answer.copy_name if answer.copy_name else None
    return Leased(Slot(answer.slot), connection, answer.generation, copy)


def is_launcher_up() -> bool:
    with socket.socket(socket.AF_UNIX) as connection:
        return connection.connect_ex(str(SOCKET)) == 0


def unavailable(problem: str) -> HitchError:
    return HitchError(
        Code.SANDBOX_UNAVAILABLE,
        f"No sandbox: {problem.rstrip('.')}.",
        "Commands run nowhere else. Try once more; then the owner should run `hitch up`.",
    )


def _ask(connection: socket.socket, request: LeaseRequest) -> Lease | Denial:
    try:
        connection.settimeout(ANSWER_SECONDS)
        connection.connect(str(SOCKET))
        connection.sendall(json.dumps(request.model_dump()).encode() + b"\n")
        with connection.makefile("rb") as stream:
            return _ANSWER.validate_python(json.loads(stream.readline(MAX_MESSAGE_BYTES)))
    except (OSError, ValueError) as error:
        raise unavailable("the launcher does not answer") from error
