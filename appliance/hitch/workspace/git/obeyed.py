"""The files in a workspace that the owner's own git obeys: hooks, and included config."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from hitch.errors import Code, HitchError
from hitch.policy.patterns import path_below
from hitch.workspace.git.config import Setting, owners_settings, settings_in
from hitch.workspace.git.repository import Repository, repository_of
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.resolve import MAX_LINKS

MAX_CONFIG_FILES = 100


def obeyed_paths(workspace: Workspace, project: WorkspacePath) -> list[str]:
    """Workspace-relative paths, which need not exist. When they cannot be known, this raises."""
    repository = repository_of(workspace, project)
    if repository is None:
        return []
    files, settings = _all_config(repository)
    layout = repository.layout
    named = [value for key, value in settings if key == "core.hookspath" and value]
    folders = [named_path(repository, layout.work_tree, name) for name in named]
    folders.append(layout.common_dir / "hooks")
    hooks = [hook for folder in folders for hook in _links_in(folder)]
    reached = {step for path in (*files, *folders, *hooks) for step in _route(path)}
    inside = {path_below(str(path), workspace.root.path) for path in reached}
    if "" in inside:
        raise _unknown("Git takes its hooks from the workspace's root, so any file could be one.")
    return sorted(path for path in inside if path and ".git" not in path.split("/"))


def _all_config(repository: Repository) -> tuple[list[Path], list[Setting]]:
    """Every include counts, whatever its condition: that can be true tomorrow."""
    settings = owners_settings(repository.host)
    home = Path(repository.host.home or "/")
    waiting = deque([*repository.layout.config_files, *_includes(repository, home, settings)])
    files: list[Path] = []
    while waiting:
        files.append(file := waiting.popleft())
        if len(files) > MAX_CONFIG_FILES:
            raise _unknown(f"Git's config includes over {MAX_CONFIG_FILES} files, or itself.")
        found = settings_in(file)
        settings.extend(found)
        waiting.extend(_includes(repository, file.parent, found))
    return files, settings


def _includes(repository: Repository, folder: Path, settings: Iterable[Setting]) -> list[Path]:
    return [
        named_path(repository, folder, value)
        for key, value in settings
        if key.startswith(("include.", "includeif.")) and key.endswith(".path") and value
    ]


def named_path(repository: Repository, folder: Path, value: str) -> Path:
    """The file that a value in a config means, when a relative one starts at `folder`."""
    if value.startswith("~") and repository.host.home:
        return Path(repository.host.home, value.partition("/")[2])
    return folder / value


def _links_in(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            return [folder / entry.name for entry in entries if entry.is_symlink()]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise _unknown(f"Git's hooks folder cannot be read: {error.strerror}.") from error


def _route(path: Path) -> Iterator[Path]:
    """Each symlink on the way to `path`, since changing one redirects it, and then the end."""
    here, names, links = "/", deque(path.parts), 0
    while names:
        step = os.path.normpath(os.path.join(here, names.popleft()))
        if links < MAX_LINKS and os.path.islink(step):
            links += 1
            names.extendleft(reversed(Path(os.readlink(step)).parts))
            yield Path(step)
        else:
            here = step
    yield Path(here)


def _unknown(message: str) -> HitchError:
    hint = "Nothing can be written here until the owner corrects the repository's config or hooks."
    return HitchError(Code.GIT_FAILED, message, hint)
