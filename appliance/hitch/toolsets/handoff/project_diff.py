"""Diffs a project against a commit, with new files but without hidden or handoff files."""

from collections.abc import Mapping
from dataclasses import dataclass

from hitch.git.diff import diff_since, split_sections
from hitch.git.private import open_git
from hitch.git.repository import find_repository
from hitch.toolsets.handoff.folder import HANDOFF_FOLDER
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace


@dataclass(frozen=True)
class ProjectDiff:
    base: str
    # Each file's section of the patch, by its path in the project.
    files: Mapping[str, bytes]
    withheld: int

    @property
    def patch(self) -> bytes:
        return b"".join(self.files.values())

    def changed_since(self, earlier: "ProjectDiff") -> list[str]:
        """Returns the paths that have changed since the `earlier` diff was taken."""
        paths = {*self.files, *earlier.files}
        return sorted(path for path in paths if self.files.get(path) != earlier.files.get(path))


def diff_project(
    workspace: Workspace, project: WorkspacePath, base: str | None = None
) -> ProjectDiff | None:
    """Returns the diff against `base` (by default HEAD), or None outside a repository."""
    if (repository := find_repository(workspace, project)) is None:
        return None
    with open_git(repository) as git:
        base = base or git.commit_id("HEAD") or git.empty_id("tree")
        diff = diff_since(git, repository.project, ".", base)
    files: dict[str, bytes] = {}
    for path, (header, body) in zip(diff.paths, split_sections(diff.patch), strict=True):
        if not path.startswith(f"{HANDOFF_FOLDER}/"):
            # A file that became a symlink has two sections.
            files[path] = files.get(path, b"") + header + b"\n" + body
    return ProjectDiff(base, files, diff.withheld)
