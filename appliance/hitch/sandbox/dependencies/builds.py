"""The bridge's two ends of a build: a copy of the project before it, and a generation after it."""

import errno
import secrets
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

from hitch.audit import entries
from hitch.audit.trail import Trail
from hitch.containers.builder import Site
from hitch.containers.layers import Name, Store
from hitch.containers.scrap import scrap
from hitch.containers.spec import MB
from hitch.errors import Code, HitchError
from hitch.policy.schema import Paths
from hitch.sandbox.dependencies import generations, harvest
from hitch.sandbox.dependencies.differences import Difference, differences
from hitch.sandbox.dependencies.discovery import Needs, discover
from hitch.sandbox.dependencies.generations import Generation, Record
from hitch.sandbox.dependencies.parts import CACHES, TOOLS, Choices, Part
from hitch.sandbox.disk import RESERVE_BYTES, size_of
from hitch.sandbox.views.artifacts import artifacts
from hitch.sandbox.views.copy import Copy
from hitch.sandbox.views.tree import remove
from hitch.settings import Host, Registration
from hitch.values import Value
from hitch.workspace.git.standin import place_stand_in
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.root import Kind, Root
from hitch.workspace.survey import Survey, Surveyor

KEPT = "What was installed before is still in place."


class Prepared(Value):
    name: Name
    parts: tuple[Part, ...]
    manifests: tuple[str, ...]
    # None before the first build.
    differences: tuple[Difference, ...] | None


@dataclass(frozen=True)
class _Build:
    site: Site
    workspace: Workspace
    survey: Survey
    copy: Copy
    needs: Needs
    choices: Choices
    began: int = field(default_factory=entries.now)

    def facts(self, stage: str) -> dict[str, Any]:
        manifests, project = self.needs.digests, str(self.survey.project)
        details = {"stage": stage, "project": project, "manifests": manifests}
        spent = entries.now() - self.began
        return {"workspace": self.workspace, "duration_ms": spent, "details": details}


class Builds:
    """One at a time. Preparing another discards one whose owner never came back."""

    def __init__(self, trail: Trail) -> None:
        self._trail = trail
        self._lock = threading.Lock()
        self._pending: _Build | None = None

    def prepare(self, workspace: Workspace, project: WorkspacePath, choices: Choices) -> Prepared:
        with self._lock, _on_disk():
            self._discard()
            site = Site(secrets.token_hex(8))
            try:
                build = self._pending = _staged(site, workspace, project, choices)
            except BaseException:
                scrap(site.folder)
                raise
            self._trail.record_first(entries.Kind.BUILD, **build.facts("prepared"))
            last = generations.current(Store(project.location))
            return Prepared(
                name=site.name,
                parts=build.needs.parts,
                manifests=tuple(sorted(build.needs.manifests)),
                differences=tuple(differences(last, build.needs)) if last else None,
            )

    def finish(self, name: str, notes: Sequence[str]) -> Record:
        """Call it only when the build's container is gone."""
        with self._lock, _on_disk():
            if not (build := self._pending) or build.site.name != name:
                message = "hitch restarted while the dependencies were being installed."
                raise HitchError(Code.BUILD_FAILED, message, f"{KEPT} Try again.")
            generation = Generation(Store(build.survey.project.location), name)
            try:
                return _publish(build, generation, notes)
            finally:
                self._discard()
                if generation.store.generation() != name:
                    scrap(generation.folder)

    def abandon(self) -> None:
        with self._lock:
            self._discard()

    def reset(self, project: WorkspacePath) -> None:
        with self._lock, _on_disk():
            generations.withdraw(store := Store(project.location))
            artifacts(store).clear()

    def _discard(self) -> None:
        build, self._pending = self._pending, None
        if build:
            self._record_end(build)
            build.copy.written.close()
            scrap(build.site.folder)

    def _record_end(self, build: _Build) -> None:
        if Store(build.survey.project.location).generation() == build.site.name:
            self._trail.record(entries.Kind.BUILD, **build.facts("installed"))
        else:
            failed = entries.Decision.FAILED
            self._trail.record(entries.Kind.BUILD, decision=failed, **build.facts("not installed"))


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


def _staged(site: Site, workspace: Workspace, project: WorkspacePath, choices: Choices) -> _Build:
    """The same files that a command would see, with neither dependencies nor build output."""
    survey, top = Surveyor().survey(project), site.folder / "top"
    for folder in (site.view, top):
        folder.mkdir(parents=True)
    if shutil.disk_usage(site.folder).free < RESERVE_BYTES:
        raise disk_full()
    place_stand_in(workspace, survey, Store(project.location).git, top / ".git")
    view = Root(str(site.view))
    try:
        copy = Copy(view, survey, [top])
        # Whatever the project has under these names must not pass for what was installed.
        for name in (TOOLS, CACHES):
            remove(view.descriptor, name)
        policy = workspace.policy.model_copy(update={"paths": Paths(), "team_paths": ()})
        alone = Workspace(Registration(root=view.path), policy, Host())
        with closing(alone.root):
            needs = discover(workspace, survey, choices, alone.top())
    except BaseException:
        view.close()
        raise
    return _Build(site, workspace, survey, copy, needs, choices)


def _publish(build: _Build, generation: Generation, notes: Sequence[str]) -> Record:
    survey, built, limits = build.survey, build.copy.written, build.workspace.policy.sandbox
    roots = harvest.move_installed(built, survey, generation.layer)
    untrusted = build.copy.effects()
    added = list(harvest.additions(survey, untrusted))
    harvest.link_files(built, added, generation.generated)
    if (size := size_of(generation.folder)) > limits.disk_mb * MB:
        message = f"The dependencies take more than sandbox.disk_mb={limits.disk_mb}."
        raise HitchError(Code.TOO_LARGE, message, f"{KEPT} Raise the limit in your policy.")
    generation.manifests.mkdir()
    for path, digest in (digests := build.needs.digests).items():
        (generation.manifests / digest).write_bytes(build.needs.manifests[path])
    rewritten = (e.path for e in untrusted if e.kind is Kind.FILE and _differs(build, e.path))
    record = Record(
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
    with (output := artifacts(generation.store)).held():
        output.reconcile(survey)
        output.keep(survey, built, [], added)
    generations.publish(generation)
    return record


def _differs(build: _Build, path: str) -> bool:
    if (before := build.needs.manifests.get(path)) is None:
        return False
    with build.copy.written.open(path.split("/")) as stream:
        return stream.read(len(before) + 1) != before
