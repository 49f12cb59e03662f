"""MERGED: write one docstring for this file.

How the manifests changed since the last build. A model may have written any line of it.

Taking what a build made out of its copy of the project. All of it is untrusted.

The bridge's two ends of a build: a copy of the project before it, and a generation after it.
"""

import errno
import os
import secrets
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from hitch.audit import records
from hitch.audit.log import AuditLog
from hitch.common.errors import Code, HitchError
from hitch.common.files import remove_tree
from hitch.common.values import Value
from hitch.environments import installed
from hitch.environments.discovery import ProjectNeeds, discover
from hitch.environments.installed import BuildRecord, StoredBuild, read_build_record
from hitch.environments.parts import CACHES, TOOLS, BuildChoices, ProjectPart
from hitch.git.filtered.cache import link_filtered_repository
from hitch.git.hidden_files import open_workspace
from hitch.launcher.containers.builder import BuildFolder
from hitch.launcher.containers.spec import MB
from hitch.launcher.protocol import HexName, ProjectStore
from hitch.policy.schema import Paths
from hitch.policy.settings import Host, Registration
from hitch.views.build_output import build_output_layer
from hitch.views.copy import CopyView
from hitch.views.disk import RESERVE_BYTES, size_of
from hitch.views.file_changes import FileChange, filter_changes
from hitch.views.tree import make_folder, remove_entry
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind, Root
from hitch.workspace.scanning import Scan, Scanner, join_path

MAX_LINES = 200
LINE_CHARS = 300
DIFF_SECONDS = 10


class ManifestDiff(Value):
    path: str
    action: Literal["create", "update", "delete"]
    # Of a unified diff, for one file.
    lines: tuple[str, ...]
    omitted_lines: int


def diff_manifests(last: StoredBuild, needs: ProjectNeeds) -> Iterator[ManifestDiff]:
    before, after = read_build_record(last).manifests, needs.digests
    for path in sorted({path for path, _ in before.items() ^ after.items()}):
        old = last.manifests / before[path] if path in before else Path(os.devnull)
        lines = _diff(old, needs.manifests.get(path, b""))
        yield ManifestDiff(
            path=path,
            action="create" if path not in before else "update" if path in after else "delete",
            lines=tuple(_clipped(line) for line in lines[:MAX_LINES]),
            omitted_lines=max(0, len(lines) - MAX_LINES),
        )


def _diff(old: Path, new: bytes) -> list[str]:
    """difflib can take hours over two lock files, and cannot be stopped."""
    command = ["diff", "--text", "-U2", str(old), "-"]
    try:
        done = subprocess.run(command, input=new, capture_output=True, timeout=DIFF_SECONDS)
    except subprocess.TimeoutExpired:
        return [f"(not compared within {DIFF_SECONDS} seconds)"]
    return done.stdout.decode(errors="replace").replace("\r\n", "\n").split("\n")[2:-1]


def _clipped(line: str) -> str:
    more = len(line) - LINE_CHARS
    return f"{line[:LINE_CHARS]} ({more} more characters)" if more > 0 else line


_INSTALLED = (".venv", "node_modules")
# Of no use to a command. A new lock file would only stand in its `git status`.
_LITTER = frozenset({".git", "__pycache__", "uv.lock", "poetry.lock", "package-lock.json"})


def move_installed(built: Root, survey: Scan, layer: Path) -> list[str]:
    """Gives the folders that were moved into `layer`."""
    places = (join_path(folder, name) for folder in survey.folders for name in _INSTALLED)
    roots = [p for p in (TOOLS, *places) if FileKind.of(built.look(p.split("/"))) is FileKind.DIR]
    roots = [path for path in roots if path.isprintable() and not path.startswith(f"{TOOLS}/")]
    layer.mkdir(parents=True)
    with closing(Root(str(layer))) as target:
        for path in roots:
            *above, name = path.split("/")
            _make_folders(target, built, above)
            with built.folder(above) as source, target.folder(above) as folder:
                os.rename(name, name, src_dir_fd=source, dst_dir_fd=folder)
    return sorted(roots)


def find_added_files(survey: Scan, untrusted: Sequence[FileChange]) -> Iterator[FileChange]:
    """What is new in the source tree and permitted there. No file of the project's is replaced."""
    permitted, hidden = {"": survey.project}, survey.hidden
    for effect in filter_changes(untrusted, {TOOLS}):
        folder, _, name = effect.path.rpartition("/")
        is_dir, was = effect.kind is FileKind.DIR, survey.kind(effect.path)
        is_new = was is FileKind.MISSING and effect.kind not in (FileKind.MISSING, FileKind.SPECIAL)
        if folder not in permitted or name in _LITTER or effect.path in hidden:
            continue
        try:
            path = permitted[folder].child(name, as_dir=is_dir)
        except HitchError:
            continue
        if is_dir and (is_new or was is FileKind.DIR):
            permitted[effect.path] = path
        if is_new:
            yield effect


def link_files(built: Root, added: Sequence[FileChange], layer: Path) -> None:
    layer.mkdir()
    with closing(Root(str(layer))) as target:
        for effect in added:
            if effect.kind is FileKind.FILE:
                *above, name = effect.path.split("/")
                _make_folders(target, built, above)
                with built.folder(above) as source, target.folder(above) as folder:
                    os.link(name, name, src_dir_fd=source, dst_dir_fd=folder, follow_symlinks=False)


def _make_folders(target: Root, built: Root, parts: Sequence[str]) -> None:
    """The topmost layer that has a folder lends the view its mode."""
    for depth, name in enumerate(parts):
        status = built.look(parts[: depth + 1])
        with target.folder(parts[:depth]) as folder:
            make_folder(folder, name, status.st_mode if status else 0o755)


KEPT = "What was installed before is still in place."


class PreparedBuild(Value):
    name: HexName
    parts: tuple[ProjectPart, ...]
    manifests: tuple[str, ...]
    # None before the first build.
    differences: tuple[ManifestDiff, ...] | None


@dataclass(frozen=True)
class _PendingBuild:
    site: BuildFolder
    workspace: Workspace
    survey: Scan
    copy: CopyView
    needs: ProjectNeeds
    choices: BuildChoices
    began: int = field(default_factory=records.now_ms)

    def facts(self, stage: str) -> dict[str, Any]:
        manifests, project = self.needs.digests, str(self.survey.project)
        details = {"stage": stage, "project": project, "manifests": manifests}
        spent = records.now_ms() - self.began
        return {"workspace": self.workspace, "duration_ms": spent, "details": details}


class DependencyBuilds:
    """One at a time. Preparing another discards one whose owner never came back."""

    def __init__(self, trail: AuditLog) -> None:
        self._trail = trail
        self._lock = threading.Lock()
        self._pending: _PendingBuild | None = None

    def prepare(
        self, workspace: Workspace, project: WorkspacePath, choices: BuildChoices
    ) -> PreparedBuild:
        with self._lock, _on_disk():
            self._discard()
            site = BuildFolder(secrets.token_hex(8))
            try:
                build = self._pending = _staged(site, workspace, project, choices)
            except BaseException:
                remove_tree(site.folder)
                raise
            self._trail.record_first(records.AuditKind.BUILD, **build.facts("prepared"))
            last = installed.current_build(ProjectStore(project.location))
            return PreparedBuild(
                name=site.name,
                parts=build.needs.parts,
                manifests=tuple(sorted(build.needs.manifests)),
                differences=tuple(diff_manifests(last, build.needs)) if last else None,
            )

    def finish(self, name: str, notes: Sequence[str]) -> BuildRecord:
        """Call it only when the build's container is gone."""
        with self._lock, _on_disk():
            if not (build := self._pending) or build.site.name != name:
                message = "hitch restarted while the dependencies were being installed."
                raise HitchError(Code.BUILD_FAILED, message, f"{KEPT} Try again.")
            generation = StoredBuild(ProjectStore(build.survey.project.location), name)
            try:
                return _publish(build, generation, notes)
            finally:
                self._discard()
                if generation.store.generation() != name:
                    remove_tree(generation.folder)

    def abandon(self) -> None:
        with self._lock:
            self._discard()

    def reset(self, project: WorkspacePath) -> None:
        with self._lock, _on_disk():
            installed.remove_builds(store := ProjectStore(project.location))
            build_output_layer(store).clear()

    def _discard(self) -> None:
        build, self._pending = self._pending, None
        if build:
            self._record_end(build)
            build.copy.written.close()
            remove_tree(build.site.folder)

    def _record_end(self, build: _PendingBuild) -> None:
        if ProjectStore(build.survey.project.location).generation() == build.site.name:
            self._trail.record(records.AuditKind.BUILD, **build.facts("installed"))
        else:
            failed = records.AuditDecision.FAILED
            self._trail.record(
                records.AuditKind.BUILD, decision=failed, **build.facts("not installed")
            )


def disk_full() -> HitchError:
    hint = f"{KEPT} Make room (`docker system df` shows what takes it), then try again."
    return HitchError(Code.DISK_FULL, "The engine's disk is too full for the dependencies.", hint)


@contextmanager
def _on_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full() from error
        message = f"The dependencies could not be stored: {error.strerror}."
        raise HitchError(Code.BUILD_FAILED, message, KEPT) from error


def _staged(
    site: BuildFolder, workspace: Workspace, project: WorkspacePath, choices: BuildChoices
) -> _PendingBuild:
    """The same files that a command would see, with neither dependencies nor build output."""
    survey, top = Scanner().survey(project), site.folder / "top"
    for folder in (site.view, top):
        folder.mkdir(parents=True)
    if shutil.disk_usage(site.folder).free < RESERVE_BYTES:
        raise disk_full()
    link_filtered_repository(workspace, survey, ProjectStore(project.location).git, top / ".git")
    view = Root(str(site.view))
    try:
        copy = CopyView(view, survey, [top])
        # Whatever the project has under these names must not pass for what was installed.
        for name in (TOOLS, CACHES):
            remove_entry(view.descriptor, name)
        policy = workspace.policy.model_copy(update={"paths": Paths(), "team_paths": ()})
        alone = open_workspace(Registration(root=view.path), policy, Host())
        with closing(alone.root):
            needs = discover(workspace, survey, choices, alone.top())
    except BaseException:
        view.close()
        raise
    return _PendingBuild(site, workspace, survey, copy, needs, choices)


def _publish(build: _PendingBuild, generation: StoredBuild, notes: Sequence[str]) -> BuildRecord:
    survey, built, limits = build.survey, build.copy.written, build.workspace.policy.sandbox
    roots = move_installed(built, survey, generation.layer)
    untrusted = build.copy.effects()
    added = list(find_added_files(survey, untrusted))
    link_files(built, added, generation.generated)
    if (size := size_of(generation.folder)) > limits.disk_mb * MB:
        message = f"The dependencies take more than sandbox.disk_mb={limits.disk_mb}."
        raise HitchError(Code.TOO_LARGE, message, f"{KEPT} Raise the limit in your policy.")
    generation.manifests.mkdir()
    for path, digest in (digests := build.needs.digests).items():
        (generation.manifests / digest).write_bytes(build.needs.manifests[path])
    rewritten = (e.path for e in untrusted if e.kind is FileKind.FILE and _differs(build, e.path))
    record = BuildRecord(
        built_at=round(time.time() * 1000),
        parts=build.needs.parts,
        choices=build.choices,
        manifests=digests,
        rules_digest=survey.rules_digest,
        image=limits.own_image,
        roots=tuple(roots),
        size=size,
        notes=(*notes, *(f"The installer updated its copy of {p}, not yours." for p in rewritten)),
    )
    generation.record_file.write_text(record.model_dump_json())
    # As build output, so that a command can make it again and the host's own file overtakes it.
    with (output := build_output_layer(generation.store)).held():
        output.reconcile(survey)
        output.keep(survey, built, [], added)
    installed.make_current(generation)
    return record


def _differs(build: _PendingBuild, path: str) -> bool:
    if (before := build.needs.manifests.get(path)) is None:
        return False
    with build.copy.written.open(path.split("/")) as stream:
        return stream.read(len(before) + 1) != before
