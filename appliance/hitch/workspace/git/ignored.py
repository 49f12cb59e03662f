"""Which paths git ignores."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from hitch.errors import Code, HitchError
from hitch.workspace.git.private import Git, blank, excludes, opened
from hitch.workspace.git.process import as_records, records
from hitch.workspace.git.repository import Repository, repository_of
from hitch.workspace.git.screen import Screen
from hitch.workspace.git.survey import Survey, survey
from hitch.workspace.git.tracked import tracked
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.root import Kind


def ignored(workspace: Workspace, folder: WorkspacePath, paths: Iterable[str]) -> set[str]:
    """Those of `paths` that git ignores. They start at `folder`, and need not exist.

    A folder has a trailing slash. Nothing is ignored that is tracked, or holds something tracked.
    """
    asked = [path for path in paths if _is_plain(path)]
    repository = _usable_repository(workspace, folder) if asked else None
    if repository:
        # Mostly this leaves nothing, and git need not be started.
        index, start = tracked(repository), folder.prefix.removeprefix(repository.project.prefix)
        asked = [path for path in asked if not index.holds(start + path)]
    if not asked:
        return set()
    ground = survey(folder.location, asked)
    own, nested = [], defaultdict(list)
    for path in asked:
        if top := ground.repository_above(path):
            nested[top].append(path.removeprefix(top))
        else:
            own.append(path)
    found = _ignored_here(workspace, repository, folder, [*own, *nested], ground)
    for top, inner in nested.items():
        below = inner if top in found else _ignored_below(workspace, folder, top, inner)
        found.update(top + path for path in below)
    return found.intersection(asked)


def tracked_but_ignored(workspace: Workspace, folder: WorkspacePath) -> list[str]:
    """Permitted, tracked files that a pattern matches, relative to `folder`.

    A program that reads only .gitignore files, as ripgrep does, would pass over them.
    """
    repository = _usable_repository(workspace, folder)
    if repository is None or not tracked(repository).files:
        return []
    with opened(repository) as git:
        listed = records(git("ls-files", "-z", "--cached", "--ignored", "--exclude-standard"))
    start, screen = folder.prefix.removeprefix(repository.project.prefix), Screen(folder)
    inside = {path.removeprefix(start) for path in listed if path.startswith(start)}
    return sorted(path for path in inside if screen.permits(path))


def _ignored_below(
    workspace: Workspace, folder: WorkspacePath, top: str, paths: list[str]
) -> set[str]:
    if not Screen(folder).permits(top) or (inner := folder.descend(top)).kind is not Kind.DIR:
        return set()
    return ignored(workspace, inner, paths)


def _ignored_here(
    workspace: Workspace,
    repository: Repository | None,
    folder: WorkspacePath,
    paths: list[str],
    ground: Survey,
) -> set[str]:
    if repository:
        start = folder.prefix.removeprefix(repository.project.prefix)
        # A workspace in an ignored corner of some repository is not all build output.
        corner = [repository.prefix] if repository.prefix else []
        prefix = repository.prefix + start
        case = [setting for setting in repository.settings() if setting[0] == "core.ignorecase"]
        with (
            ground.work_tree(repository.layout.work_tree, prefix) as tree,
            blank(tree, case, excludes(repository)) as git,
        ):
            found = _matched(git, [*corner, *(prefix + path for path in paths)])
        index = tracked(repository)
        if repository.prefix in found:
            matched = _ignored_without_repository(workspace, folder, paths, ground)
        else:
            matched = {path for path in paths if prefix + path in found}
        return {path for path in matched if not index.holds(start + path)}
    return _ignored_without_repository(workspace, folder, paths, ground)


def _ignored_without_repository(
    workspace: Workspace, folder: WorkspacePath, paths: list[str], ground: Survey
) -> set[str]:
    with (
        ground.work_tree(Path(workspace.root.path), folder.prefix) as tree,
        blank(tree, (), os.fsencode(workspace.host.git_excludes)) as git,
    ):
        found = _matched(git, [folder.prefix + path for path in paths])
    return {path for path in paths if folder.prefix + path in found}


def _matched(git: Git, paths: list[str]) -> set[str]:
    # After "./", a colon is no pathspec magic. With its slash, "logs/" would match "logs/*".
    spelt = {path: f"./{path.rstrip('/')}" for path in paths}
    question = as_records(list(spelt.values()))
    answer = git("check-ignore", "--no-index", "--stdin", "-z", stdin=question, ok=(0, 1))
    found = set(records(answer))
    return {path for path in paths if spelt[path] in found}


def _usable_repository(workspace: Workspace, folder: WorkspacePath) -> Repository | None:
    """A stale .git pointer leaves the .gitignore files, which is no reason to fail a listing."""
    try:
        return repository_of(workspace, folder)
    except HitchError as error:
        if error.code is not Code.GIT_FAILED:
            raise
        return None


def _is_plain(path: str) -> bool:
    return {"", ".", ".."}.isdisjoint(path.removesuffix("/").split("/"))
