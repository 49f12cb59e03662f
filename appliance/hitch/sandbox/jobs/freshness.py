"""Whether what a command said still speaks for the files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import PurePosixPath

from hitch.sandbox.jobs.execution import Execution
from hitch.workspace.changes.journal import Journal
from hitch.workspace.git.ignored import ignored
from hitch.workspace.registry import Workspace
from hitch.workspace.root import Kind
from hitch.workspace.survey import Survey, Surveyor, join


def is_overtaken(
    workspace: Workspace, all_workspaces: Iterable[Workspace], journal: Journal, run: Execution
) -> bool:
    """Whether a patch, an undo or another command has changed its project since it began."""
    # One workspace may lie inside another.
    roots = {each.id: each.root.path for each in all_workspaces}
    project = PurePosixPath(workspace.root.path, run.project)
    later = takewhile(
        lambda record: record.created_at > run.started_ns / 1e9, journal.latest(roots)
    )
    return any(
        PurePosixPath(roots[record.workspace], step.path).is_relative_to(project)
        for record in later
        if record.id != run.change_id
        for step in record.steps
    )


def changed_since(workspace: Workspace, journal: Journal, run: Execution) -> list[str]:
    """What anyone else has changed in its project since it began, less what git ignores.

    A folder, with a trailing slash, is one in which something was added, replaced or removed.
    """
    project = workspace.resolve(run.project)
    if project.kind is not Kind.DIR:
        return [f"{project}/"]
    record = journal.find(run.change_id) if run.change_id else None
    steps = record.steps if record else ()
    own = {"/".join(parts) for step in steps for parts in (step.parts, step.parts[:-1])}
    touched = [
        path + "/" * is_dir
        for path, is_dir, changed_ns in _times(Surveyor().survey(project))
        if changed_ns > run.started_ns
        and not ((project.prefix + path).rstrip("/") in own and changed_ns <= (run.ended_ns or 0))
        and not project.rules.caches.covers(project.prefix + path, is_dir)
    ]
    found = set(touched) - ignored(workspace, project, touched)
    # A folder is listed only when nothing in it is.
    found -= {path.rstrip("/").rpartition("/")[0] + "/" for path in found - {"/"}}
    return sorted((project.prefix + path.lstrip("/")) or "./" for path in found)


def _times(survey: Survey) -> Iterator[tuple[str, bool, int]]:
    """By ctime, which no program can set back."""
    project = survey.project
    for path, entries in survey.folders.items():
        parts = (*project.parts, *filter(None, path.split("/")))
        # What goes meanwhile has changed the folder that it was in.
        with suppress(OSError), project.root.folder(parts) as folder:
            yield path, True, os.fstat(folder).st_ctime_ns
            for name in (name for name, kind in entries.items() if kind is not Kind.DIR):
                with suppress(FileNotFoundError):
                    yield join(path, name), False, os.lstat(name, dir_fd=folder).st_ctime_ns
