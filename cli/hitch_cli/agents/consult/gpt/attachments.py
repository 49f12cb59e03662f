"""Reads the files to attach to a message, and checks the lines that a review cites.

Each file is checked against the policy and read once, so the bytes that are hashed are those sent.
"""

import mimetypes
import os
from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath

from hitch.browser.messages import ChatFile
from hitch.common.errors import Code, HitchError
from hitch.git.hidden_files import open_workspace
from hitch.policy.settings import Registration
from hitch.workspace.paths import WorkspacePath, denied_error, walk_path
from hitch.workspace.root import FileKind
from hitch_cli.admin.workdir import AgentWorkdir
from hitch_cli.agents.consult.gpt.reviews import CodeReview, ReviewEvidence
from hitch_cli.agents.consult.gpt.store import AttachmentManifest, GptAttachment, sha256
from hitch_cli.common.terminal import one_line
from hitch_cli.deploy import roots
from hitch_cli.deploy.instance import Instance

MAX_FILES = 20
MAX_BYTES = 5 * 1024**2

# In a larger file, any line number is accepted.
MAX_COUNTED_BYTES = 5 * 1024**2


def read_attachments(
    workdir: AgentWorkdir, registered: Sequence[str], names: Sequence[str]
) -> tuple[AttachmentManifest, tuple[ChatFile, ...]]:
    """Returns the manifest and the files. `registered` has the root of every workspace."""
    root = workdir.workspace.root.path
    files: dict[str, ChatFile] = {}
    with ExitStack() as opened:
        resolver = _AttachmentResolver(workdir, registered, opened)
        for path in map(resolver.find, names):
            if path.location not in files:
                room = MAX_BYTES - sum(len(each.data) for each in files.values())
                taken = [each.name for each in files.values()]
                files[path.location] = _read_file(path, room, taken)
    attached = tuple(
        GptAttachment(
            path=one_line(location),
            relative_path=one_line(location.removeprefix(f"{root}/")),
            uploaded_as=file.name,
            size=len(file.data),
            lines=len(file.data.splitlines()),
            sha256=sha256(file.data),
        )
        for location, file in files.items()
    )
    listing = "".join(f"{each.sha256}  {each.relative_path}\n" for each in attached)
    manifest = AttachmentManifest(
        workspace_root=root,
        files=attached,
        total_bytes=sum(each.size for each in attached),
        sha256=sha256(listing.encode()),
    )
    return manifest, tuple(files.values())


def check_evidence(
    instance: Instance, folder: Path, manifest: AttachmentManifest, report: CodeReview
) -> Iterator[str]:
    """Yields a note for each finding that does not cite real lines of a real file."""
    try:
        workdir = AgentWorkdir.find(instance, folder)
    except HitchError as error:
        yield f"The evidence was not checked: {error.message}"
        return
    for number, finding in enumerate(report.findings):
        if problem := _evidence_problem(workdir, manifest, finding.evidence):
            yield f"findings[{number}] {problem}."


@dataclass(frozen=True)
class _AttachmentResolver:
    """Resolves a name inside the workspace, or in a folder that `browser.attach_from` allows."""

    workdir: AgentWorkdir
    registered: Sequence[str]
    opened: ExitStack

    def find(self, name: str) -> WorkspacePath:
        name = os.path.expanduser(name)
        try:
            path = walk_path(self.workdir.folder, name)
        except HitchError as error:
            if error.code is not Code.PATH_OUTSIDE_WORKSPACE:
                raise
            path = self._find_outside(
                os.path.normpath(os.path.join(self.workdir.folder.location, name))
            )
        # Patterns are relative to a root, so a file is checked from each root that holds it.
        for root in self.registered:
            if root != path.root.path and PurePosixPath(path.location).is_relative_to(root):
                walk_path(self._open_root(root), path.location)
        return path

    def _find_outside(self, location: str) -> WorkspacePath:
        for given in self.workdir.workspace.policy.browser.attach_from:
            spelled = os.path.normpath(os.path.expanduser(given))
            real = os.path.realpath(spelled)
            if (root := roots.innermost(location, (spelled, real))) and os.path.isdir(real):
                self._require_permitted(real)
                try:
                    return walk_path(self._open_root(real), os.path.relpath(location, root))
                except HitchError as error:
                    if error.code is not Code.PATH_OUTSIDE_WORKSPACE:
                        raise
        raise HitchError(
            Code.PATH_OUTSIDE_WORKSPACE,
            f"{location} is outside the workspace, or leads out of it.",
            "Only the owner can add a folder, with `browser.attach_from` in their policy.",
        )

    def _require_permitted(self, folder: str) -> None:
        """Checks the folder itself: as a root, `~/.ssh` would never meet the rule about it."""
        policy, host = self.workdir.workspace.policy, self.workdir.workspace.host
        if roots.is_within(folder, host.private) or roots.denied_folder(folder, policy, host.home):
            raise denied_error(folder)

    def _open_root(self, root: str) -> WorkspacePath:
        own = self.workdir.workspace
        try:
            other = open_workspace(Registration(root=root), own.policy, own.host, own.history)
        except OSError as error:
            message = f"{root} cannot be opened: {error.strerror}."
            raise HitchError(Code.PERMISSION_DENIED, message, "Tell the owner.") from error
        self.opened.callback(other.root.close)
        return other.top()


def _read_file(path: WorkspacePath, room: int, taken: Container[str]) -> ChatFile:
    if path.kind is not FileKind.FILE:
        hint = "Name regular files, one by one, from the working directory."
        if path.kind is FileKind.MISSING:
            raise HitchError(Code.FILE_NOT_FOUND, f"{path.location} does not exist.", hint)
        raise HitchError(Code.NOT_A_FILE, f"{path.location} is not a regular file.", hint)
    with path.open() as stream:
        data = stream.read(room + 1)
    if len(data) > room:
        message = f"With {path}, the attachments come to more than {MAX_BYTES >> 20} MiB."
        raise HitchError(Code.TOO_LARGE, message, "Attach fewer or smaller files.")
    # Names are made unique: ChatGPT sees no paths, and two packages may each have an __init__.py.
    name = plain = one_line(path.name)
    numbers = count(2)
    while name in taken:
        name = f"{next(numbers)}-{plain}"
    mime_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
    return ChatFile(name=name, mime_type=mime_type, data=data)


def _evidence_problem(
    workdir: AgentWorkdir, manifest: AttachmentManifest, evidence: ReviewEvidence | None
) -> str | None:
    if evidence is None:
        return "gives no evidence"
    lines = _cited_line_count(workdir, manifest, evidence.file)
    if lines is None:
        return f"cites {evidence.file!r}, which is neither attached nor a file of the workspace"
    cited = [line for line in (evidence.line_start, evidence.line_end) if line is not None]
    if cited and not 1 <= cited[0] <= cited[-1] <= lines:
        return f"cites lines {cited[0]} to {cited[-1]} of {evidence.file!r}, which has {lines}"
    return None


def _cited_line_count(
    workdir: AgentWorkdir, manifest: AttachmentManifest, name: str
) -> float | None:
    """Counts a file's lines, as uploaded if it was attached. A denied file counts as missing."""
    for attached in manifest.files:
        if name in (attached.relative_path, attached.path):
            return attached.lines
    for start in (workdir.workspace.top(), workdir.project):
        with suppress(HitchError), walk_path(start, name).open() as stream:
            data = stream.read(MAX_COUNTED_BYTES + 1)
            return len(data.splitlines()) if len(data) <= MAX_COUNTED_BYTES else float("inf")
    return next((each.lines for each in manifest.files if each.uploaded_as == name), None)
