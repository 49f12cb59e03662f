"""Finds a path's project, and the folders that hold the host's installed dependencies."""

from collections.abc import Callable

from hitch.policy.patterns import fold, path_below
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind


def project_of(path: WorkspacePath) -> WorkspacePath:
    """Returns the nearest folder at or above `path` that holds `.git`, or else the root."""
    return next(folder for folder in path.ancestors() if folder.has(".git") or not folder.parent)


def is_home(workspace: Workspace, project: WorkspacePath) -> bool:
    """Returns whether `project` is the owner's home directory, or contains it."""
    home = workspace.host.home
    return home is not None and path_below(home, project.location) is not None


def is_installed(name: str, holds: Callable[[str], bool], beside: Callable[[str], bool]) -> bool:
    """Returns whether a folder holds dependencies that were built for the host, and that it runs.

    `target` and `venv` are also names of source folders. So `holds` asks for a file inside the
    folder, and `beside` for one next to it.
    """
    match fold(name):
        case ".venv" | "node_modules":
            return True
        case "venv" | "env":
            return holds("pyvenv.cfg")
        case "target":
            return holds("CACHEDIR.TAG") or beside("Cargo.toml") or beside("pom.xml")
    return False


def installed_folder(path: WorkspacePath) -> WorkspacePath | None:
    """Returns the folder of installed dependencies that `path` is, or is in."""
    for step in path.ancestors():
        is_plain_file = step is path and step.kind is FileKind.FILE
        if step.parent and not is_plain_file and is_installed(step.name, step.has, step.parent.has):
            return step
    return None
