"""The repository that a workspace path belongs to."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hitch.errors import Code, HitchError
from hitch.settings import Host, Registration
from hitch.workspace.git.config import Setting, owners_settings, settings_in
from hitch.workspace.git.layout import Layout, layout_at
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.projects import project_of


class RegisteredFolder(Protocol):
    """The part of a workspace that says where its repository may be."""

    @property
    def registration(self) -> Registration: ...

    @property
    def host(self) -> Host: ...


@dataclass(frozen=True)
class Repository:
    layout: Layout
    # As much of the work tree as is in the workspace. Git runs here.
    project: WorkspacePath
    host: Host

    @property
    def prefix(self) -> str:
        """From the top of the work tree down to a workspace that is a subfolder of it."""
        below = Path(self.project.location).relative_to(self.layout.work_tree)
        return "".join(f"{name}/" for name in below.parts)

    def settings(self) -> list[Setting]:
        own = (setting for file in self.layout.config_files for setting in settings_in(file))
        return [*owners_settings(self.host), *own]

    def relative(self, path: WorkspacePath) -> str:
        """`path` as git knows it, from the project's folder."""
        return "/".join(path.parts[len(self.project.parts) :]) or "."


def repository_of(workspace: RegisteredFolder, path: WorkspacePath) -> Repository | None:
    """None only when there is no repository. One that cannot be used is an error."""
    project = project_of(path)
    registration = workspace.registration
    work_tree = Path(project.location) if project.has(".git") else _work_tree_above(registration)
    if work_tree is None:
        return None
    layout = layout_at(work_tree)
    granted = (registration.root, *registration.git_folders)
    if layout is None or not any(layout.common_dir.is_relative_to(folder) for folder in granted):
        raise HitchError(
            Code.GIT_FAILED,
            f"The .git for {project} leads to a repository that is not mounted, "
            "or that does not point back.",
            "The owner has to run `git worktree repair` there (for a separate git folder, "
            '`git config core.worktree "$PWD"`), then `hitch up -w` with that folder.',
        )
    return Repository(layout, project, workspace.host)


def _work_tree_above(registration: Registration) -> Path | None:
    granted = (*registration.git_folders, *registration.git_files)
    above = Path(registration.root).parents
    return next((folder for folder in above if str(folder / ".git") in granted), None)
