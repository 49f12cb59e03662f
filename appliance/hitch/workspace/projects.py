"""Projects, and the folders in them that hold the host's installed dependencies."""

from collections.abc import Callable

from hitch.policy.patterns import fold
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import FileKind

INSTALLED_NAMES = frozenset({".venv", "venv", "env", "node_modules", "target"})


def project_of(path: WorkspacePath) -> WorkspacePath:
    """The nearest folder at or above `path` that holds `.git`, else the workspace's root."""
    return next(folder for folder in path.ancestors() if folder.has(".git") or not folder.parent)


def is_installed(name: str, holds: Callable[[str], bool], beside: Callable[[str], bool]) -> bool:
    """Built for the host, and run by it. `target` and `venv` are also names of source folders."""
    match fold(name):
        case ".venv" | "node_modules":
            return True
        case "venv" | "env":
            return holds("pyvenv.cfg")
        case "target":
            return holds("CACHEDIR.TAG") or beside("Cargo.toml") or beside("pom.xml")
    return False


def installed_folder(path: WorkspacePath) -> WorkspacePath | None:
    """The folder of installed dependencies that `path` is, or is in."""
    for step in path.ancestors():
        is_plain_file = step is path and step.kind is FileKind.FILE
        if step.parent and not is_plain_file and is_installed(step.name, step.has, step.parent.has):
            return step
    return None
