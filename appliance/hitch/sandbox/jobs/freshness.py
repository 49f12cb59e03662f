"""MERGED: write one docstring for this file.

Whether what a command said still speaks for the files.

When a call is the repetition of one whose result never arrived.
"""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import PurePosixPath

from hitch.gate.journal import Journal
from hitch.git.ignore import find_ignored
from hitch.sandbox.jobs.job import Job, JobRecord, JobStatus
from hitch.sandbox.request import CommandRequest
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind
from hitch.workspace.scanning import Scan, Scanner, join_path


def is_overtaken(
    workspace: Workspace, all_workspaces: Iterable[Workspace], journal: Journal, run: JobRecord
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


def changed_since(workspace: Workspace, journal: Journal, run: JobRecord) -> list[str]:
    """What anyone else has changed in its project since it began, less what git ignores.

    A folder, with a trailing slash, is one in which something was added, replaced or removed.
    """
    project = workspace.resolve(run.project)
    if project.kind is not FileKind.DIR:
        return [f"{project}/"]
    record = journal.find(run.change_id) if run.change_id else None
    steps = record.steps if record else ()
    own = {"/".join(parts) for step in steps for parts in (step.parts, step.parts[:-1])}
    touched = [
        path + "/" * is_dir
        for path, is_dir, changed_ns in _times(Scanner().survey(project))
        if changed_ns > run.started_ns
        and not ((project.prefix + path).rstrip("/") in own and changed_ns <= (run.ended_ns or 0))
        and not project.rules.caches.covers(project.prefix + path, is_dir)
    ]
    found = set(touched) - find_ignored(workspace, project, touched)
    # A folder is listed only when nothing in it is.
    found -= {path.rstrip("/").rpartition("/")[0] + "/" for path in found - {"/"}}
    return sorted((project.prefix + path.lstrip("/")) or "./" for path in found)


def _times(survey: Scan) -> Iterator[tuple[str, bool, int]]:
    """By ctime, which no program can set back."""
    project = survey.project
    for path, entries in survey.folders.items():
        parts = (*project.parts, *filter(None, path.split("/")))
        # What goes meanwhile has changed the folder that it was in.
        with suppress(OSError), project.root.folder(parts) as folder:
            yield path, True, os.fstat(folder).st_ctime_ns
            for name in (name for name, kind in entries.items() if kind is not FileKind.DIR):
                with suppress(FileNotFoundError):
                    yield join_path(path, name), False, os.lstat(name, dir_fd=folder).st_ctime_ns


# How long a result waits for a repeated call. Later, the same words are a new wish.
AWAITED_SECONDS = 600


def call_digest(grant_id: str, request: CommandRequest, interactive: bool | None) -> str:
    """`interactive` as it was given: its default follows wait_ms, in which a repeat may differ."""
    place = (grant_id, request.workspace.id, request.cwd.parts)
    options = (request.stdin, request.timeout_ms, request.keep_changes, interactive)
    return hashlib.sha256(ascii((place, request.argv, options)).encode()).hexdigest()


def can_join(
    job: Job, workspace: Workspace, all_workspaces: Iterable[Workspace], journal: Journal
) -> bool:
    run = job.execution
    if run.failure or run.status is JobStatus.STOPPED or job.controls.is_stopped:
        return False
    if run.ended_ns and time.time_ns() - run.ended_ns > AWAITED_SECONDS * 10**9:
        return False
    if is_overtaken(workspace, all_workspaces, journal, run):
        return False
    # An edit by the owner does not show that the call is new, so it makes no write happen twice.
    has_written_nothing = run.ended_ns is not None and run.change_id is None
    return not (has_written_nothing and changed_since(workspace, journal, run))
