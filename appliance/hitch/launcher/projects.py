"""Checks each folder that the launcher is asked to mount, since it does not trust the bridge."""

import os
from dataclasses import dataclass

from hitch.launcher.protocol import PROBE, LeaseRequest, ProjectStore
from hitch.policy.schema import View
from hitch.policy.settings import Registration, Settings
from hitch.workspace.root import HostRoot


class LaunchRefused(Exception):
    pass


@dataclass(frozen=True)
class MountedProject:
    root: HostRoot
    parts: tuple[str, ...]
    view: View

    @property
    def store(self) -> ProjectStore:
        return ProjectStore(self.path)

    @property
    def path(self) -> str:
        return os.path.join(self.root.path, *self.parts)

    def inode(self) -> int:
        """Returns the inode of the real folder under a registered root, following no symlink."""
        if not self.root.is_in_place():
            raise LaunchRefused(f"{self.root.path} was moved or replaced after hitch started")
        try:
            with self.root.folder(self.parts) as folder:
                return os.fstat(folder).st_ino
        except OSError as error:
            raise LaunchRefused(f"{self.path} is not a real folder") from error


class MountableProjects:
    def __init__(self, settings: Settings) -> None:
        registered = (*settings.workspaces, Registration(root=str(PROBE)))
        self._roots = {each.id: HostRoot(each.root) for each in registered}

    def find(self, request: LeaseRequest) -> MountedProject:
        if request.workspace not in self._roots:
            raise LaunchRefused("no such workspace is registered")
        if any(name in ("", ".", "..") or "/" in name or "\0" in name for name in request.project):
            raise LaunchRefused("a project is a list of plain folder names")
        return MountedProject(self._roots[request.workspace], request.project, request.view)
