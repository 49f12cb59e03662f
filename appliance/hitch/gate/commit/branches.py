"""Checks commits that were made elsewhere against policy, and publishes them as a branch.

The owner's files, index and HEAD stay as they are. But they may check the branch out, so its files
pass the checks of any other write.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from hitch.audit.log import AuditLog
from hitch.audit.records import AuditDecision, AuditKind
from hitch.common.errors import Code, HitchError
from hitch.gate.commit import writer
from hitch.gate.commit.branch_names import check_new_branch
from hitch.gate.merging import FileVersion
from hitch.gate.review import ProtectedPaths, check_link
from hitch.git.attributes import find_filtered_files
from hitch.git.owner_config import read_identity_variables
from hitch.git.path_filter import GitPathFilter
from hitch.git.private import PrivateGit, open_git
from hitch.git.repository import GitLayout, GitRepository
from hitch.policy.patterns import fold
from hitch.policy.rules import GIT_FOLDER_MARKS, is_git_folder
from hitch.policy.schema import Tier
from hitch.workspace.paths import MAX_PATH_CHARS, WorkspacePath
from hitch.workspace.projects import installed_folder
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind
from hitch.workspace.write_history import IGNORE_FILE, MAX_IGNORE_BYTES

_HINT = "Send the draft back, for the model to take that out of its commits."
_TAKEN_HINT = "Choose another name. A draft extends only its last branch, if that has not moved."


class CommitReviewer:
    """Raises for a file that no commit may change. Paths start at the project."""

    def __init__(self, workspace: Workspace, repository: GitRepository, git: PrivateGit) -> None:
        self._workspace, self._project, self._git = workspace, repository.project, git
        self._filter = GitPathFilter.for_history(git, repository.project)
        self._protection = ProtectedPaths(workspace)
        # For the owner to approve, from the workspace's root.
        self.protected: set[str] = set()
        self._ignore_files: list[WorkspacePath] = []

    def check_files(self, files: Mapping[str, FileVersion]) -> None:
        for relative, version in files.items():
            kind = version.state.kind
            if not self._filter.permits_version(relative):
                raise _refusal(relative, "which policy denies")
            path = self._project.descend(relative)
            path.require(Tier.WRITE)
            if kind is FileKind.DIR or path.has(".git"):
                raise _refusal(relative, "a submodule")
            if installed_folder(path):
                raise _refusal(relative, "among your installed dependencies")
            if kind is FileKind.LINK:
                check_link(path, os.fsdecode(version.read(MAX_PATH_CHARS) or b"/"))
            if self._protection.covers(path, kind):
                self.protected.add(str(path))
            if path.kind is FileKind.FILE and fold(path.name) == IGNORE_FILE:
                self._ignore_files.append(path)
        if filtered := sorted(find_filtered_files(self._git, list(files))):
            raise _refusal(filtered[0], "which git stores through a filter that hitch does not run")

    def remember_ignore_files(self) -> None:
        """Keeps hidden what the owner's .gitignore files hide, once the branch replaces them."""
        for path in self._ignore_files:
            with path.open() as stream:
                data = stream.read(MAX_IGNORE_BYTES + 1)
            self._workspace.history.add_ignore_file(os.path.dirname(path.location), data)

    def check_tree(self, tree: str, added: Iterable[str]) -> None:
        """Refuses a folder that git would take for a repository, and obey the config of."""
        marks = set(map(fold, GIT_FOLDER_MARKS))
        steps = ((self._git.prefix + path).split("/") for path in added)
        above = {
            "/".join(each[:n]) for each in steps for n, s in enumerate(each) if fold(s) in marks
        }
        for folder in above:
            listing = ("ls-tree", "-z", "--name-only", "--full-tree", f"{tree}:{folder}")
            if is_git_folder(self._git.records(*listing)):
                raise _refusal(folder or ".", "which git would then take for a repository")


@dataclass(frozen=True)
class BranchUpdate:
    name: str
    tip: str
    # The owner's commits that the new ones have as parents.
    bases: Collection[str]
    # The ancestor of `tip` at which the branch is now. None if it is new.
    old_tip: str | None


def publish_branch(
    workspace: Workspace,
    repository: GitRepository,
    source: PrivateGit,
    update: BranchUpdate,
    audit_log: AuditLog,
) -> None:
    """Copies the new objects from `source`, and creates the branch or moves it forward."""
    name, tip, layout = update.name, update.tip, repository.layout
    revisions = "".join(f"{each}\n" for each in (tip, *(f"^{base}" for base in update.bases)))
    pack = source("pack-objects", "--quiet", "--revs", "--stdout", stdin=revisions.encode())
    with open_git(repository) as anonymous:
        git = anonymous.with_env(**read_identity_variables(repository))
        if not update.old_tip:
            branch = check_new_branch(git, name, _TAKEN_HINT)
        elif _is_checked_out(git, layout, branch := f"refs/heads/{name}"):
            message = f"The branch {name} is checked out, and its files would not follow it."
            raise HitchError(Code.COMMIT_REFUSED, message, "Switch to another branch first.")
        details = {"commit": tip, "branch": name, "parents": sorted(update.bases)}
        audit_log.record_first(AuditKind.COMMIT, workspace=workspace, details=details)
        try:
            writer.add_objects(git, pack)
            writer.set_branch(git, layout, branch, tip, "take a draft as a branch", update.old_tip)
        except BaseException:
            failed = AuditDecision.FAILED
            audit_log.record(
                AuditKind.COMMIT, workspace=workspace, decision=failed, details=details
            )
            raise


def _is_checked_out(git: PrivateGit, layout: GitLayout, branch: str) -> bool:
    """Returns whether any work tree is on the branch, or is rebasing it."""
    folders = [
        layout.common_dir,
        *(file.parent for file in layout.common_dir.glob("worktrees/*/HEAD")),
    ]
    rebased = (file for folder in folders for file in folder.glob("rebase-*/head-name"))
    return any(os.fsdecode(file.read_bytes()).strip() == branch for file in rebased) or any(
        git.with_real_refs(replace(layout, git_dir=folder)).branch() == branch for folder in folders
    )


def _refusal(path: str, reason: str) -> HitchError:
    return HitchError(Code.COMMIT_REFUSED, f"A commit changes {path}, {reason}.", _HINT)
