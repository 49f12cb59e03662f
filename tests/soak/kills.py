"""Kills the bridge, the launcher or the sandboxes during a write, and checks what is left."""

import itertools
import os
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from soak import editions
from soak.rig import HUNG_UP, Rig, instance, outcome, program_of, project, told
from support.appliance import eventually
from support.trees import git

# Whom to kill, in what, and on which sign. A kill at "any" moment seldom meets the few
# milliseconds in which files move, so most wait for a sign of that. The short run has the first.
ROUNDS = [
    ("bridge", "patch", "renaming"),
    ("bridge", "commit", "locked"),
    ("launcher", "command", "any"),
    ("sandbox", "command", "any"),
    ("bridge", "undo", "staging"),
    ("bridge", "command", "renaming"),
    ("bridge", "patch", "staging"),
    ("bridge", "undo", "renaming"),
    ("bridge", "command", "staging"),
    ("bridge", "commit", "moving"),
    *(("bridge", work, "any") for work in ("patch", "command", "undo", "commit")),
    *(("launcher", work, "any") for work in ("patch", "command", "command", "undo", "commit")),
    ("launcher", "command", "staging"),
    ("launcher", "command", "renaming"),
    # While the snapshot, the filtered history, the build output or a working copy is written.
    *(("bridge", "command", "answered") for _ in range(2)),
    *(("sandbox", "command", "any") for _ in range(11)),
    *(("sandbox", "command", sign) for sign in ("staging", "answered", "answered")),
    *(("sandbox", work, "any") for work in ("patch", "commit", "undo")),
]
# After the sign, in seconds at most.
DELAYS = {"staging": 0.01, "renaming": 0.001, "locked": 0.02, "moving": 0, "answered": 0.2}
LOOK_SECONDS = 0.0002


def run(plan, folder):
    root = project(folder / "work", editions.project_files())
    with instance(folder) as hitch, ThreadPoolExecutor(1) as caller:
        kills = Kills(Rig(hitch, root), root, plan.random("kills"), caller)
        for number, kind in enumerate(rounds(plan), start=1):
            try:
                kills.round(*kind)
            except AssertionError as error:
                error.add_note(f"In round {number}: {kind}")
                raise
            if number % 25 == 0:
                kills.rig.trail()
                print(f"kills: {number} of {plan.kills}", flush=True)
        return kills.figures()


def rounds(plan):
    every = list(itertools.islice(itertools.cycle(ROUNDS), plan.kills))
    plan.random("order").shuffle(every)
    return every


class Kills:
    def __init__(self, rig, root, random, caller):
        self.rig, self._root, self._random, self._caller = rig, root, random, caller
        self._services = {role: rig.service(role) for role in ("bridge", "launcher")}
        self._fresh = itertools.count(1)
        self._now = self._previous = 0
        # How long each kind of work took when it was last left to end.
        self._seconds = {"patch": 0.3, "undo": 0.3, "commit": 0.2, "command": 0.6}
        self._acknowledged = set()
        self._killed, self._ends, self._found = Counter(), Counter(), Counter()
        self._patch()

    def round(self, role, work, sign):
        if work == "commit" and editions.committed(self._root) == self._now:
            self._patch()
        is_commit = work == "commit"
        edition = editions.committed if is_commit else editions.on_disk
        old, last = edition(self._root), self._last_change()
        new, tool, arguments = self._call(work, last)
        answer = self._interrupted(role, work, sign, tool, arguments)
        self._recover(role)

        found = edition(self._root)
        assert found in (old, new), f"edition {found} is neither {old} nor {new}"
        assert not editions.litter(self._root), editions.litter(self._root)
        if answer:
            is_error, data = answer
            assert found == (old if is_error else new), data
            assert not is_error or data["error"] == "SANDBOX_UNAVAILABLE", data
            self._acknowledged.add(data.get("changeId"))
        has_landed = found == new and not is_commit
        assert (self._last_change() != last) == has_landed, "the journal and the files disagree"
        if has_landed:
            self._previous, self._now = old, new
        assert editions.on_disk(self._root) == self._now
        eventually(lambda: editions.check_sandbox(self.rig.client, self._root), 120)
        self._killed[f"{role} in {work}"] += 1
        self._ends["absent" if found == old else "acknowledged" if answer else "unanswered"] += 1

    def figures(self):
        self.rig.await_commands()
        self.rig.await_only_the_pool()
        self._patch()
        self.rig.client("git_commit", message="Last", paths=["data"])
        assert not git(self._root, "status", "--porcelain")
        git(self._root, "fsck", "--strict")
        records = self.rig.trail()
        changes = [each for each in records if each["kind"] in ("change", "undo")]
        assert self._acknowledged - {None} <= {each["changeId"] for each in changes}
        return {
            "kills": f"{self._killed.total()} ({told(self._killed)})",
            "unfinished changesets taken back": sum(c["decision"] == "failed" for c in changes),
            "on disk before recovery": told(self._found),
            "after recovery": told(self._ends),
            "audit records verified": len(records),
        }

    def _call(self, work, last):
        """The edition that it makes, its tool and its arguments."""
        if work == "commit":
            return self._now, "git_commit", {"message": f"Edition {self._now}", "paths": ["data"]}
        if work == "undo":
            return self._previous, "undo_change", {"change_id": last}
        new = next(self._fresh)
        if work == "patch":
            return new, "apply_patch", editions.patch(self._now, new)
        return new, "run_command", editions.command(new)

    def _interrupted(self, role, work, sign, tool, arguments):
        """The answer, if one came."""
        kill, is_due = self._prepare_kill(role), self._watch(sign)
        delay = self._random.random() * DELAYS.get(sign, 1.2 * self._seconds[work])
        call = self._caller.submit(self._answer, work, tool, arguments)
        while not (is_due() or call.done()):
            time.sleep(LOOK_SECONDS)
        time.sleep(delay)
        kill()
        answer = call.result()
        if role == "bridge":
            left = {path.name for path in editions.litter(self._root)}
            self._found["staged files"] += any(name.startswith(".hitch-") for name in left)
            self._found["index locks"] += "index.lock" in left
            self._found["ref locks"] += "HEAD.lock" in left
            texts = {(self._root / name).read_text() for name in editions.NAMES}
            self._found["half-renamed trees"] += len(texts) > 1
        else:
            assert answer, f"the bridge hung up when the {role} died"
        return answer

    def _prepare_kill(self, role):
        """It uses signals, since the engine takes longer over a kill than the gate to rename."""
        if role == "sandbox":
            return partial(_kill_all, eventually(self._open_sandboxes))
        service = self._services[role]
        return partial(_kill_service, service, program_of(service))

    def _open_sandboxes(self):
        """A descriptor for process 1 of each that waits. The next command gets one of them."""
        opened = []
        for container in self.rig.hitch.containers("sandbox"):
            with suppress(OSError):
                opened.append(os.pidfd_open(container.attrs["State"]["Pid"]))
        return opened

    def _answer(self, work, tool, arguments):
        began = time.monotonic()
        with suppress(*HUNG_UP):
            is_error, data = outcome(self.rig.client, tool, **arguments)
            if not is_error:
                self._seconds[work] = time.monotonic() - began
            return is_error, data

    def _watch(self, sign):
        root, first = self._root, self._root / editions.NAMES[0]
        inode = first.stat().st_ino
        return {
            "any": lambda: True,
            "answered": lambda: False,
            "staging": lambda: any(name[0] == "." for name in os.listdir(first.parent)),
            "renaming": lambda: first.stat().st_ino != inode,
            "locked": (root / ".git/index.lock").exists,
            "moving": (root / ".git/HEAD.lock").exists,
        }[sign]

    def _recover(self, role):
        if role in self._services:
            self._services[role].start()
        if role == "bridge":
            self.rig.await_bridge()
            self.rig.refresh()

    def _patch(self):
        new = next(self._fresh)
        self.rig.client("apply_patch", **editions.patch(self._now, new))
        self._previous, self._now = self._now, new

    def _last_change(self):
        return self.rig.owner.call("GET", "changes?limit=1")["changesets"][0]["changeId"]


def _kill_all(descriptors):
    for descriptor in descriptors:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(descriptor, signal.SIGKILL)
        os.close(descriptor)


def _kill_service(service, program):
    _freeze(program)
    service.kill()
    service.wait()


def _freeze(program):
    """With its children, such as git."""
    os.kill(int(program.name), signal.SIGSTOP)
    for children in program.glob("task/*/children"):
        with suppress(OSError):
            for child in children.read_text().split():
                os.kill(int(child), signal.SIGSTOP)
