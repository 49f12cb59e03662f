"""The filtered repository beside a copy of the visible files, with no container."""

import itertools
import shutil
import subprocess
from contextlib import AbstractContextManager

from hitch.git.filtered.cache import RepositoryCache
from hitch.git.hidden_files import open_workspace
from hitch.git.repository import discover_registration
from hitch.policy.load import builtin_policy
from hitch.policy.settings import Host
from hitch.workspace.root import FileKind
from hitch.workspace.scanning import Scanner
from support.trees import git, write

STATUS = ("status", "--porcelain", "--branch", "--untracked-files=all")


class Copies(AbstractContextManager):
    """Each call returns a new folder that holds what a command would get."""

    def __init__(self, folder, root, host=None, policy=None):
        registration = discover_registration(root)
        self.workspace = open_workspace(registration, policy or builtin_policy(), host or Host())
        self.folder, self.root = folder, root
        self.cache = RepositoryCache(self.workspace, folder / "cache")
        self._numbers = itertools.count()

    def __exit__(self, *_):
        self.cache.close()

    def restart(self):
        self.cache.close()
        self.cache = RepositoryCache(self.workspace, self.folder / "cache")

    def update(self, waits=True):
        self.scan = Scanner().scan(self.workspace.top())
        self.repository = self.cache.update(self.scan)
        # A build that was already running may have had older refs.
        for _ in range(2 * waits):
            self.cache.wait()
            self.repository = self.cache.update(self.scan)
        return self.repository

    def __call__(self, waits=True):
        self.update(waits)
        copy = self.folder / f"copy{next(self._numbers)}"
        copy.mkdir()
        for path in self.scan.below(""):
            if self.scan.kind(path) is FileKind.DIR:
                (copy / path).mkdir()
            else:
                shutil.copy2(self.root / path, copy / path, follow_symlinks=False)
        return shutil.copytree(self.cache.layer, copy, dirs_exist_ok=True)


def everything(copy):
    """Every byte of every object, reachable or not, and every file of the repository.

    Git can unpack a delta only if its base is there too, so this also shows that none is missing.
    """
    command = ["git", "--no-replace-objects", "cat-file", "--batch-all-objects", "--batch"]
    objects = subprocess.run(command, cwd=copy, capture_output=True, check=True).stdout
    for index in (copy / ".git").glob("objects/pack/*.idx"):
        git(copy, "verify-pack", index)
    files = [file for file in (copy / ".git").rglob("*") if file.is_file()]
    return objects + b"".join(bytes(file.relative_to(copy)) + file.read_bytes() for file in files)


def commit(root, files, message="More"):
    git(write(root, files), "add", "-Af")
    git(root, "commit", "-qm", message, "--allow-empty")
    return git(root, "rev-parse", "HEAD").strip()


def assert_alike(copy, root, *commands):
    for command in (STATUS, ("diff",), ("diff", "--cached"), ("ls-files", "-stv"), *commands):
        assert git(copy, *command) == git(root, *command), command
    git(copy, "fsck", "--strict")
