"""What a command costs in a project that is large, just edited, new, or on a slow mount."""

import os
import subprocess
import time
from contextlib import contextmanager
from functools import partial
from uuid import uuid4

from bench import trees
from bench.commands import PLAIN, paced, pause, run, warm
from bench.rows import Row, faster, within
from bench.stage import wait_until_idle
from bench.timing import interleaved, timed
from support.trees import git

ROUNDS = 7
MOUNT_ROUNDS = 5
# FUSE caches a file's attributes for a second. Until then no program sees an edit to the source
# folder, and a walk would partly measure the cache.
FUSE_CACHE_SECONDS = 1.1

SMALL_FILE = "src/m0/f0.py"
DJANGO_FILE = "django/db/models/query.py"


class EditedFile:
    """A tracked file that the owner keeps saving, and that is restored afterwards."""

    def __init__(self, root, name):
        self._root, self._name = root, name

    def __enter__(self):
        # A run that was killed may have left its edits in the cached tree.
        self._restore()
        return self

    def __exit__(self, *_):
        self._restore()

    def edit(self):
        self._line = f"# {uuid4()}"
        with (self._root / self._name).open("a") as file:
            file.write(f"{self._line}\n")

    def check(self, client):
        """Runs a command that fails unless it sees the last edit."""
        run(client, "grep", "-qxF", self._line, self._name)

    def _restore(self):
        git(self._root, "checkout", "--", self._name)


def growth(stage):
    with (
        EditedFile(stage.small, SMALL_FILE) as small_file,
        EditedFile(stage.large, f"copy5/{DJANGO_FILE}") as large_file,
        stage.serving(stage.small) as (small_hitch, small),
        stage.serving(stage.large) as (large_hitch, large),
    ):
        warm(small_hitch, small)
        warm(large_hitch, large)

        ours, base, _ = paced(
            ROUNDS, partial(run, large, "true"), partial(run, small, "true"), pause
        )
        yield within("`true` on ten times Django", ours, "on 1,000 files", base, 1.5)

        works = (large_file.edit, partial(large_file.check, large), pause)
        works += (small_file.edit, partial(small_file.check, small), pause)
        _, ours, _, _, base, _ = interleaved(ROUNDS, *works)
        work = "`grep` of a file just edited, on ten times Django"
        yield within(work, ours, "on 1,000 files", base, 1.5)


def mount_without_events(stage):
    wait = partial(time.sleep, FUSE_CACHE_SECONDS)
    with (
        EditedFile(stage.django, DJANGO_FILE) as file,
        mounted(stage.django, stage.folder / "mounted") as root,
        stage.serving(root) as (hitch, client),
    ):
        warm(hitch, client)
        works = (wait, partial(stat_tree, root), wait, file.edit, partial(file.check, client))
        _, walk, _, _, ours = interleaved(MOUNT_ROUNDS, *works)
    work = "`grep` of a file just edited, on Django through a mount with no events"
    yield within(work, ours, "a `stat` walk", walk, 1.2)


@contextmanager
def mounted(source, folder):
    """Shows `source` at `folder`, where a write to `source` sends no event."""
    folder.mkdir()
    subprocess.run(["bindfs", source, folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["fusermount", "-uz", folder], check=True)


def stat_tree(folder):
    with os.scandir(folder) as entries:
        for entry in entries:
            entry.stat(follow_symlinks=False)
            if entry.is_dir(follow_symlinks=False) and entry.name != ".git":
                stat_tree(entry.path)


def first_command(stage):
    """Django is moved into the workspace just before the call, so nothing has been prepared."""
    workspace, django = stage.folder / "empty", stage.django
    workspace.mkdir()
    with stage.serving(workspace) as (hitch, client):
        (plain,) = interleaved(5, partial(stage.docker_run, django, "true"))
        before = count_volume_bytes(hitch)
        moved = django.rename(workspace / "django")
        try:
            (ours,) = interleaved(1, partial(run, client, "true", cwd=moved.name))
            run(client, "git", "ls-files", "--error-unmatch", DJANGO_FILE, cwd=moved.name)
            wait_until_idle(hitch)
            added = count_volume_bytes(hitch) - before
        finally:
            moved.rename(django)
    yield within("The first command on Django, once", ours, PLAIN, plain, 10)
    own = parse_du(subprocess.check_output(["du", "-skc", django]))
    yield Row(
        "Disk for Django, with one command at a time",
        f"{added / 10**6:.0f} MB",
        f"its own folder: {own / 10**6:.0f} MB",
        f"{added / own:.2f} times",
    )


def count_volume_bytes(hitch):
    (bridge,) = hitch.containers("bridge")
    volumes = [each["Destination"] for each in bridge.attrs["Mounts"] if each["Type"] == "volume"]
    return parse_du(bridge.exec_run(["du", "-skc", *volumes], stderr=False).output)


def parse_du(output):
    return int(output.splitlines()[-1].split()[0]) * 1024


def dependencies(stage):
    root = trees.with_dependency(stage.folder / "dependencies")
    with stage.serving(root) as (hitch, client):
        hitch.ok("env", "build", "--yes", cwd=root)
        first = timed(partial(run, client, "true"))
        installed = run(client, "sh", "-c", "find node_modules/large/lib -type f | wc -l")
        assert int(installed) == trees.INSTALLED_FILES
        wait_until_idle(hitch)
        works = partial(run, client, "true"), partial(stage.docker_run, root, "true")
        ours, plain = paced(ROUNDS, *works)
    name = f"{trees.INSTALLED_FILES:,} files in `node_modules`"
    yield faster(f"`true` with {name}", ours, PLAIN, plain)
    yield Row(f"The first command after installing {name}, once", f"{first:.2f} s")
