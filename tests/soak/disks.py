"""Leaves a few pages free on the workspace's disk or the state's, which a write then uses up."""

import itertools
import shutil
import subprocess
from collections import Counter
from contextlib import contextmanager

from hitch.launcher.containers.services import resource_name
from hitch.launcher.containers.spec import INSTANCE_LABEL
from hitch_cli.deploy.instance import Instance
from soak import editions
from soak.rig import AS_ROOT, Rig, instance, outcome, project, told
from support.trees import git

DISK_MB = 48
PAGE = 4096
# In pages: a little more than each kind of work needs on that disk.
NEEDS = {"workspace": editions.FILES + 10, "state": 30}
WORK = ("patch", "command", "undo", "commit")


def run(plan, folder):
    with small_disk(folder / "work") as work, small_disk(folder / "state") as state:
        root = project(work / "project", editions.files(0))
        with instance(folder) as hitch:
            keep_state_on(state, hitch)
            disks = Disks(Rig(hitch, root), root)
            random, figures = plan.random("disks"), {}
            for name, disk in {"workspace": work, "state": state}.items():
                ends = Counter()
                for kind in WORK:
                    most = 12 if (name, kind) == ("workspace", "commit") else NEEDS[name]
                    rooms = [random.randrange(1, most // 3)]
                    rooms += [] if plan.is_short else [0, *random.sample(range(most), 4)]
                    ends.update(disks.starved(disk, pages, kind) for pages in rooms)
                assert ends["WRITE_FAILED"], f"the {name}'s disk never stopped a write"
                figures[f"writes on a full {name} disk"] = told(ends)
            figures["a restart on a full state disk"] = disks.restarted(state)
            git(root, "fsck", "--strict")
            return figures | {"audit records verified": len(disks.rig.trail())}


@contextmanager
def small_disk(folder):
    folder.mkdir()
    options = f"size={DISK_MB}m,mode=1777"
    subprocess.run([*AS_ROOT, "mount", "-t", "tmpfs", "-o", options, "soak", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run([*AS_ROOT, "umount", "--lazy", folder], check=True)


def keep_state_on(disk, hitch):
    """`hitch up` takes the volume that it finds."""
    name = Instance(hitch.state_dir).id
    # The engine gives an empty volume the mode of the image's folder.
    (disk / "kept").touch()
    hitch.engine.volumes.create(
        resource_name(name, "state"),
        driver_opts={"type": "none", "o": "bind", "device": str(disk)},
        labels={INSTANCE_LABEL: name},
    )


@contextmanager
def filled(disk, pages_left):
    assert shutil.disk_usage(disk).total == DISK_MB << 20, (
        "only the soak's own disks are ever filled"
    )
    with (disk / "filler").open("wb", buffering=0) as filler:
        # As much as fits.
        written = filler.write(bytes(DISK_MB << 20))
        filler.truncate(written - pages_left * PAGE)
    try:
        yield
    finally:
        (disk / "filler").unlink()


class Disks:
    def __init__(self, rig, root):
        self.rig, self._root, self._fresh = rig, root, itertools.count(1)

    def starved(self, disk, pages, kind):
        """How the call ended."""
        edition = editions.committed if kind == "commit" else editions.on_disk
        new, tool, arguments = self._call(kind)
        old = edition(self._root)
        with filled(disk, pages):
            is_error, data = outcome(self.rig.client, tool, **arguments)
            # A command has run, whatever became of its changes.
            has_failed = is_error or bool(data.get("withheld"))
            assert edition(self._root) == (old if has_failed else new), (kind, pages, data)
            assert not editions.litter(self._root), (kind, pages, editions.litter(self._root))
            assert not has_failed or _names_the_cause(data), (kind, pages, data)
            self.rig.client("read_file", path=editions.NAMES[0])
        if has_failed:
            is_error, again = outcome(self.rig.client, tool, **arguments)
            assert not is_error, (kind, pages, again)
        assert edition(self._root) == new, (kind, pages)
        return data.get("error", "withheld") if has_failed else "landed"

    def restarted(self, state):
        bridge, before = self.rig.service("bridge"), editions.on_disk(self._root)
        with filled(state, 0):
            bridge.kill()
            bridge.wait()
            bridge.start()
            self.rig.await_bridge()
        assert editions.on_disk(self._root) == before
        self.rig.refresh()
        self._patch()
        return "served, with its grants"

    def _call(self, kind):
        now = editions.on_disk(self._root)
        if kind == "undo":
            return now, "undo_change", {"change_id": self._patch()}
        if kind == "commit":
            self._patch()
            arguments = {"message": "Edition", "paths": ["data"]}
            return editions.on_disk(self._root), "git_commit", arguments
        new = next(self._fresh)
        if kind == "patch":
            return new, "apply_patch", editions.patch(now, new)
        return new, "run_command", editions.command(new)

    def _patch(self):
        _, tool, arguments = self._call("patch")
        return self.rig.client(tool, **arguments)["changeId"]


def _names_the_cause(data):
    return any(word in str(data) for word in ("space", "full"))
