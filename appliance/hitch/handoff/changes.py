"""What differs in a project from a commit: new files too, but no denied or handoff file."""

from collections.abc import Mapping
from dataclasses import dataclass

from hitch.handoff.folder import FOLDER
from hitch.workspace.git.diff import since
from hitch.workspace.git.patch import sections
from hitch.workspace.git.private import opened
from hitch.workspace.git.repository import repository_of
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace


@dataclass(frozen=True)
class Changes:
    base: str
    # Each file's part of the patch, by its path in the project.
    files: Mapping[str, bytes]
    withheld: int

    @property
    def patch(self) -> bytes:
        return b"".join(self.files.values())

    def beyond(self, earlier: "Changes") -> list[str]:
        """The files that are not as they were then."""
        paths = {*self.files, *earlier.files}
        return sorted(path for path in paths if self.files.get(path) != earlier.files.get(path))


def changes(
    workspace: Workspace, project: WorkspacePath, base: str | None = None
) -> Changes | None:
    """Since `base`, or else HEAD. None where there is no repository."""
    if (repository := repository_of(workspace, project)) is None:
        return None
    with opened(repository) as git:
        base = base or git.commit_id("HEAD") or git.empty_id("tree")
        diff = since(git, repository.project, ".", base)
    files: dict[str, bytes] = {}
    for path, (header, body) in zip(diff.paths, sections(diff.patch), strict=True):
        if not path.startswith(f"{FOLDER}/"):
            # A file that became a symlink has two sections.
            files[path] = files.get(path, b"") + header + b"\n" + body
    return Changes(base, files, diff.withheld)
