"""The bridge's two steps in a dependency build.

`prepare` makes a copy of the permitted files. The command line then runs the installers on it, with
no network. `finish` extracts what they made, all of which is untrusted, and makes it current.
"""

import errno
import os
import secrets
import shutil
import subprocess
import threading
import time
from base64 import b64encode
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from hitch.audit import records
from hitch.audit.log import AuditLog
from hitch.common.errors import Code, HitchError
from hitch.common.files import remove_tree
from hitch.common.values import Value
from hitch.environments import installed
from hitch.environments.choices import BuildChoices
from hitch.environments.discovery import ProjectNeeds, discover, list_auxiliary
from hitch.environments.ecosystems import LOCK_FILES
from hitch.environments.extraction import (
    copy_files,
    find_added_files,
    find_copied_files,
    move_installed,
)
from hitch.environments.installed import BuildRecord, StoredBuild, read_build_record
from hitch.environments.manifests import MAX_TOTAL_MB
from hitch.environments.parts import CACHES, TOOLS, ProjectPart
from hitch.environments.status import FinishBuildRequest
from hitch.gate.apply import Gate
from hitch.git.hidden_files import open_workspace
from hitch.git.private import open_git
from hitch.git.repository import find_repository
from hitch.launcher.containers.spec import MB
from hitch.launcher.protocol import BUILD_COPY, HexName, ProjectStore
from hitch.policy.schema import Paths
from hitch.policy.settings import Host, Registration
from hitch.snapshots.build_output import build_output_layer
from hitch.snapshots.copy_pool import CopyPool
from hitch.snapshots.disk import require_room, size_of
from hitch.snapshots.file_changes import is_within
from hitch.snapshots.project_files import CopyContents
from hitch.snapshots.tree import (
    create_file,
    empty_folder,
    open_or_make_folder,
    remove_entry,
)
from hitch.snapshots.working_copy import WorkingCopy
from hitch.workspace.changeset import Change, FileContent
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind, Root
from hitch.workspace.scanning import Scan, Scanner

MAX_LINES = 200
LINE_CHARS = 300
DIFF_SECONDS = 10
RECENT_DAYS = 7
OLDEST_DAYS = 3650


KEPT = "What was installed before is still in place."


class ManifestDiff(Value):
    path: str
    action: Literal["create", "update", "delete"]
    # The lines of a unified diff. A model may have written any of them.
    lines: tuple[str, ...]
    omitted_lines: int


class PreparedBuild(Value):
    name: HexName
    parts: tuple[ProjectPart, ...]
    manifests: tuple[str, ...]
    # None before the first build.
    differences: tuple[ManifestDiff, ...] | None
    # The paths of the copies of packages beside the project, and where each lies in the workspace.
    siblings: dict[str, str]
    # The day after the last commit, unless that is recent. What no file pins is chosen as of then.
    as_of: date | None = None
    # The parts whose failure does not end the build.
    dispensable: tuple[ProjectPart, ...] = ()


@dataclass(frozen=True)
class _PendingBuild:
    name: str
    workspace: Workspace
    gate: Gate
    scan: Scan
    copy: WorkingCopy
    needs: ProjectNeeds
    choices: BuildChoices
    began: int = field(default_factory=records.now_ms)

    @property
    def store(self) -> ProjectStore:
        return ProjectStore(self.workspace.host_location(self.scan.project))

    def audit_fields(self, stage: str) -> dict[str, Any]:
        manifests, project = self.needs.digests, str(self.scan.project)
        details = {"stage": stage, "project": project, "manifests": manifests}
        spent = records.now_ms() - self.began
        return {"workspace": self.workspace, "duration_ms": spent, "details": details}


class DependencyBuilds:
    """Holds one build at a time. Preparing another discards one that was never finished."""

    def __init__(self, audit_log: AuditLog, copies: CopyPool) -> None:
        self._copies = copies
        self._audit_log = audit_log
        self._lock = threading.Lock()
        self._pending: _PendingBuild | None = None

    def prepare(
        self, workspace: Workspace, gate: Gate, project: WorkspacePath, choices: BuildChoices
    ) -> PreparedBuild:
        """`gate` gets the new lock files: the owner's, or a draft's."""
        with self._lock, _explain_disk_errors():
            self._discard()
            empty_folder(BUILD_COPY)
            try:
                build = self._pending = _copy_project(
                    self._copies, workspace, gate, project, choices
                )
            except BaseException:
                empty_folder(BUILD_COPY)
                raise
            self._audit_log.record_first(records.AuditKind.BUILD, **build.audit_fields("prepared"))
            last = installed.current_build(build.store)
            return PreparedBuild(
                name=build.name,
                parts=build.needs.parts,
                manifests=tuple(sorted(build.needs.manifests)),
                differences=tuple(_diff_manifests(last, build.needs)) if last else None,
                siblings={path: str(real) for path, real in build.needs.siblings.items()},
                as_of=_find_checkout_date(workspace, project),
                dispensable=_list_dispensable(build, last),
            )

    def read_manifests(self, name: str) -> dict[str, str]:
        """Returns the manifests that the prepared build was described by, each in base64."""
        with self._lock:
            manifests = self._require_pending(name).needs.manifests
            return {path: b64encode(data).decode() for path, data in manifests.items()}

    def finish(self, request: FinishBuildRequest) -> BuildRecord:
        """Stores the build and makes it current. Call it only when its containers are gone."""
        with self._lock, _explain_disk_errors():
            build = self._require_pending(name := request.name)
            stored = StoredBuild(build.store, name)
            try:
                return _store_build(build, stored, request)
            finally:
                self._discard()
                if stored.store.current_build_name() != name:
                    remove_tree(stored.folder)

    def abandon(self) -> None:
        with self._lock:
            self._discard()

    def reset(self, project: WorkspacePath) -> None:
        with self._lock, _explain_disk_errors():
            installed.remove_builds(store := ProjectStore(project.location))
            build_output_layer(store).clear()

    def _require_pending(self, name: str) -> _PendingBuild:
        if not self._pending or self._pending.name != name:
            message = "hitch restarted while the dependencies were being installed."
            raise HitchError(Code.BUILD_FAILED, message, f"{KEPT} Try again.")
        return self._pending

    def _discard(self) -> None:
        build, self._pending = self._pending, None
        if build:
            self._record_end(build)
            build.copy.close()
            empty_folder(BUILD_COPY)

    def _record_end(self, build: _PendingBuild) -> None:
        if build.store.current_build_name() == build.name:
            self._audit_log.record(records.AuditKind.BUILD, **build.audit_fields("installed"))
        else:
            failed = records.AuditDecision.FAILED
            self._audit_log.record(
                records.AuditKind.BUILD, decision=failed, **build.audit_fields("not installed")
            )


def disk_full() -> HitchError:
    hint = f"{KEPT} Make room (`docker system df` shows what takes it), then try again."
    return HitchError(Code.DISK_FULL, "The engine's disk is too full for the dependencies.", hint)


@contextmanager
def _explain_disk_errors() -> Iterator[None]:
    """Turns an `OSError` into the error that the owner is shown."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full() from error
        message = f"The dependencies could not be stored: {error.strerror}."
        raise HitchError(Code.BUILD_FAILED, message, KEPT) from error


def _find_checkout_date(workspace: Workspace, project: WorkspacePath) -> date | None:
    with suppress(HitchError, ValueError, OverflowError):
        if repository := find_repository(workspace, project):
            with open_git(repository) as git:
                seconds = int(git("log", "-1", "--format=%ct", "HEAD", "--"))
            day = datetime.fromtimestamp(seconds, UTC).date() + timedelta(days=1)
            return day if RECENT_DAYS < (date.today() - day).days < OLDEST_DAYS else None
    return None


def _copy_project(
    copies: CopyPool,
    workspace: Workspace,
    gate: Gate,
    project: WorkspacePath,
    choices: BuildChoices,
) -> _PendingBuild:
    """Copies the files that a command would see, without dependencies or build output."""
    with ExitStack() as on_failure:
        copy = on_failure.enter_context(closing(WorkingCopy(BUILD_COPY)))
        require_room(copy.root.descriptor, 0)
        scan = copies.fill_other(copy, workspace, project, CopyContents(has_output=False))
        # Whatever the project has under these names must not pass for what was installed.
        for name in (TOOLS, CACHES):
            remove_entry(copy.root.descriptor, name)
        policy = workspace.policy.model_copy(update={"paths": Paths(), "team_paths": ()})
        copied = open_workspace(Registration(root=copy.root.path), policy, Host())
        with closing(copied.root):
            needs = discover(workspace, scan, choices, copied.top())
        _copy_siblings(needs, copy.root, workspace.policy.sandbox.project_mb)
        on_failure.pop_all()
    return _PendingBuild(secrets.token_hex(8), workspace, gate, scan, copy, needs, choices)


def _copy_siblings(needs: ProjectNeeds, copy: Root, limit_mb: int) -> None:
    """Copies the permitted regular files of the packages beside the project."""
    bytes_left = limit_mb * MB
    for place, sibling in needs.siblings.items():
        scan = Scanner().scan(sibling)
        for path in scan.below(""):
            if scan.kind(path) is not FileKind.FILE or is_within(path, scan.hidden):
                continue
            *above, name = f"{place}/{path}".split("/")
            with sibling.descend(path).open() as source, open_or_make_folder(copy, above) as folder:
                status = os.fstat(source.fileno())
                if (bytes_left := bytes_left - status.st_size) < 0:
                    message = f"{sibling} is larger than sandbox.project_mb={limit_mb}."
                    raise HitchError(Code.TOO_LARGE, message, "Name its data in a .c2cignore.")
                remove_entry(folder, name)
                with (
                    create_file(
                        folder, name, status.st_size, status.st_mode, status.st_mtime_ns
                    ) as made,
                    open(made, "wb", closefd=False) as target,
                ):
                    shutil.copyfileobj(source, target)


def _list_dispensable(build: _PendingBuild, last: StoredBuild | None) -> tuple[ProjectPart, ...]:
    """Returns the auxiliary parts that the last build lacks too: their failure loses nothing."""
    working = read_build_record(last).installed_parts if last else ()
    kept = {(part.folder, part.manager.language) for part in working}
    auxiliary = list_auxiliary(build.needs.parts, build.scan)
    return tuple(part for part in auxiliary if (part.folder, part.manager.language) not in kept)


def _diff_manifests(last: StoredBuild, needs: ProjectNeeds) -> Iterator[ManifestDiff]:
    """Yields how each manifest has changed since the last build."""
    before, after = read_build_record(last).manifests, needs.digests
    for path in sorted({path for path, _ in before.items() ^ after.items()}):
        old = last.manifests / before[path] if path in before else Path(os.devnull)
        lines = _diff(old, needs.manifests.get(path, b""))
        yield ManifestDiff(
            path=path,
            action="create" if path not in before else "update" if path in after else "delete",
            lines=tuple(_clip_line(line) for line in lines[:MAX_LINES]),
            omitted_lines=max(0, len(lines) - MAX_LINES),
        )


def _diff(old: Path, new: bytes) -> list[str]:
    """Runs `diff`, since difflib can take hours over two lock files and cannot be stopped."""
    command = ["diff", "--text", "-U2", str(old), "-"]
    try:
        done = subprocess.run(command, input=new, capture_output=True, timeout=DIFF_SECONDS)
    except subprocess.TimeoutExpired:
        return [f"(not compared within {DIFF_SECONDS} seconds)"]
    return done.stdout.decode(errors="replace").replace("\r\n", "\n").split("\n")[2:-1]


def _clip_line(line: str) -> str:
    more = len(line) - LINE_CHARS
    return f"{line[:LINE_CHARS]} ({more} more characters)" if more > 0 else line


def _store_build(
    build: _PendingBuild, stored: StoredBuild, request: FinishBuildRequest
) -> BuildRecord:
    scan, built, limits = build.scan, build.copy.root, build.workspace.policy.sandbox
    roots = move_installed(built, scan, stored.layer)
    untrusted = build.copy.read_changes({TOOLS, ".git"})
    added = list(find_added_files(scan, untrusted))
    copy_files(built, added, stored.generated)
    if (size := size_of(stored.folder)) > limits.disk_mb * MB:
        message = f"The dependencies take more than sandbox.disk_mb={limits.disk_mb}."
        raise HitchError(Code.TOO_LARGE, message, f"{KEPT} Raise the limit in your policy.")
    # Added files are build output, so that a command or the host's own file can replace them.
    with (output := build_output_layer(ProjectStore(scan.project.location))).lock:
        output.keep(scan, added, added, limits.disk_mb)
    needs, notes, change_id = build.needs, list(request.notes), None
    try:
        needs, change_id = _update_locks(build, request.locks)
    except HitchError as error:
        notes.append(f"The lock file was not updated: {error.message}")
    stored.manifests.mkdir()
    for path, digest in (digests := needs.digests).items():
        (stored.manifests / digest).write_bytes(needs.manifests[path])
    record = BuildRecord(
        built_at=round(time.time() * 1000),
        parts=build.needs.parts,
        failed_parts=request.failed_parts,
        choices=build.choices,
        manifests=digests,
        rules_digest=scan.rules_digest,
        image=limits.own_image,
        roots=tuple(roots),
        size=size,
        notes=tuple(notes),
        toolchains=request.toolchains,
        has_environment=request.has_environment,
        # A draft's changes are in its own journal.
        change_id=None if build.workspace.is_draft else change_id,
        draft=build.workspace.draft_name,
        copied_files=tuple(sorted(find_copied_files(scan, stored.layer))),
    )
    stored.record_file.write_text(record.model_dump_json())
    installed.make_current(stored)
    return record


def _update_locks(build: _PendingBuild, paths: Sequence[str]) -> tuple[ProjectNeeds, str | None]:
    """Writes the copy's lock files to the project. Returns its needs after that, and the change."""
    needs, changes, updated = build.needs, [], {}
    if paths and needs.hides_member:
        raise HitchError(Code.CONFLICT, "it would lose a member that policy hides.", "")
    for path in paths:
        is_lock = path in needs.manifests and os.path.basename(path) in LOCK_FILES
        if is_lock and FileKind.of(build.copy.root.lstat(path.split("/"))) is FileKind.FILE:
            with build.copy.root.open(path.split("/")) as stream:
                updated[path] = stream.read(MAX_TOTAL_MB * MB)
            target = build.workspace.recheck(build.scan.project).descend(path)
            content = FileContent.replacing(target, updated[path])
            changes.append(Change(target, content, basis_sha256=needs.digests[path]))
    record = (
        build.gate.apply(build.workspace, changes, "Update the lock files") if changes else None
    )
    return replace(needs, manifests={**needs.manifests, **updated}), record.id if record else None
