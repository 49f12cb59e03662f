"""Sixteen clients at mixed work on one project, and then more commands than it has room for."""

import os
import re
import statistics
import threading
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress

from docker.constants import DEFAULT_NUM_POOLS

from soak.rig import QUEUED, RUNNING, Rig, instance, outcome, program_of, project, told
from support.appliance import eventually
from support.trees import git

CLIENTS = 16
# Between one client's calls, on average. It leaves the processors to the other parts.
PAUSE_SECONDS = 2
MIX = {"read": 40, "share": 20, "edit": 12, "search": 10, "list": 8}
MIX |= {"undo": 4, "status": 2, "commit": 2, "command": 2}
SAMPLES = 40
# From the run's second quarter to its last. Before that, caches fill.
GROWTH_MB = 16
# A connection or two of the soak's own, and the two of a sandbox that is leased in advance.
# Docker's SDK keeps one for each of its latest addresses.
SPARE_DESCRIPTORS = {"bridge": 4, "launcher": DEFAULT_NUM_POOLS + 2}


def run(plan, folder):
    files = {f"own/{number}.txt": f"client {number} note 0\n" for number in range(CLIENTS)}
    root = project(folder / "work", files | {"shared.txt": "END\n"})
    with instance(folder) as hitch:
        rig = Rig(hitch, root)
        programs = {role: program_of(rig.service(role)) for role in ("bridge", "launcher")}
        clients = [Client(number, rig.another_client(), plan) for number in range(CLIENTS)]
        for work in MIX:
            clients[0].do(work)
        # So that the working copies of commands that run side by side are open already.
        overload(rig.client)
        rig.await_only_the_pool()
        before = {role: descriptors(program) for role, program in programs.items()}

        samples = crowd(clients, programs, plan)
        figures = {"calls": told(sum((client.done for client in clients), Counter()))}
        figures["edits of one shared file, all kept"] = require_every_edit(root, clients)
        figures["overload"] = overload(rig.client)
        rig.await_only_the_pool()
        for role, program in programs.items():
            figures[f"{role}'s descriptors"] = require_closed(role, program, before[role])
            figures[f"{role}'s memory"] = require_flat([sample[role] for sample in samples])
        git(root, "fsck", "--strict")
        return figures | {"audit records verified": len(rig.trail())}


def crowd(clients, programs, plan):
    """Gives samples of the programs' memory."""
    stop, samples = threading.Event(), []
    with ThreadPoolExecutor(CLIENTS) as threads:
        working = [threads.submit(client.work, stop) for client in clients]
        try:
            while len(samples) < SAMPLES and not any(each.done() for each in working):
                wait(working, plan.minutes * 60 / SAMPLES, FIRST_EXCEPTION)
                samples.append({role: memory_mb(program) for role, program in programs.items()})
        finally:
            stop.set()
    for each in working:
        each.result()
    return samples


class Client:
    """Whatever it writes names it, so a reply that was meant for another one shows."""

    def __init__(self, number, connection, plan):
        self._number, self._call, self._random = number, connection, plan.random(f"load {number}")
        self._pause = PAUSE_SECONDS / (8 if plan.is_short else 1)
        self.path, self.text = f"own/{number}.txt", f"client {number} note 0\n"
        self.shared, self.done = [], Counter()

    def work(self, stop):
        while not stop.wait(self._random.uniform(0, 2 * self._pause)):
            self.do(*self._random.choices(list(MIX), MIX.values()))

    def do(self, work):
        self.done[work] += 1
        getattr(self, f"_{work}")(f"client {self._number} note {self.done.total()}\n")

    def _read(self, _):
        assert self._call("read_file", path=self.path)["content"].strip() == self.text.strip()

    def _share(self, note):
        self._update("shared.txt", "END\n", f"{note}END\n")
        self.shared.append(note)

    def _edit(self, note):
        self._update(self.path, self.text, note)
        self.text = note

    def _search(self, _):
        found = self._call("search_workspace", query=self.text.strip(), path="own")
        assert set(re.findall(r"own/\d+\.txt", str(found))) == {self.path}, found

    def _list(self, _):
        assert f"{self._number}.txt" in str(self._call("list_directory", path="own"))

    def _undo(self, note):
        change_id = self._update(self.path, self.text, note)
        assert self._call("undo_change", change_id=change_id)["undone"] == change_id

    def _status(self, _):
        assert "main" in str(self._call("git_status"))

    def _commit(self, note):
        self._edit(note)
        assert self._call("git_commit", message=note, paths=[self.path])["files"] == [self.path]

    def _command(self, note):
        is_error, data = outcome(self._call, "run_command", command=["tee", self.path], stdin=note)
        if is_error:
            assert data["error"] == "BUSY", data
            self.done["of the commands BUSY"] += 1
        else:
            assert [change["path"] for change in data["changes"]] == [self.path], data
            assert data["stdout"] == note, data
            self.text = note

    def _update(self, path, old, new):
        edit = {"path": path, "action": "update", "oldText": old, "newText": new}
        result = self._call("apply_patch", edits=[edit])
        assert [each["path"] for each in result["applied"]] == [path], result
        assert new.splitlines()[0] in result["diff"], result
        return result["changeId"]


def require_every_edit(root, clients):
    *lines, _ = (root / "shared.txt").read_text().splitlines(keepends=True)
    assert sorted(lines) == sorted(note for client in clients for note in client.shared)
    for client in clients:
        assert (root / client.path).read_text() == client.text
    return len(lines)


def overload(client):
    def sleep(number):
        return client.outcome("run_command", command=["sleep", f"60.{number}"], wait_ms=0)[1]

    with ThreadPoolExecutor(CLIENTS) as threads:
        answers = list(threads.map(sleep, range(CLIENTS)))
    ends = Counter(answer.get("error", "admitted") for answer in answers)
    assert ends == {"admitted": RUNNING + QUEUED, "BUSY": CLIENTS - RUNNING - QUEUED}, ends
    client("read_file", path="shared.txt")
    for answer in reversed(answers):
        if "jobId" in answer:
            client.finished(client("control_job", job_id=answer["jobId"], action="stop"))
    assert client.finished(client("run_command", command=["true"]))["exitCode"] == 0
    return told(ends)


def require_closed(role, program, before):
    """The clients' threads have ended, and their connections with them."""
    try:
        eventually(lambda: len(descriptors(program)) <= len(before) + SPARE_DESCRIPTORS[role], 30)
    except AssertionError as error:
        error.add_note(f"The {role} has left open: {set(descriptors(program)) - set(before)}")
        raise
    return f"{len(before)} before, {len(descriptors(program))} after"


def require_flat(samples):
    quarter = len(samples) // 4
    early, late = map(statistics.median, (samples[quarter : 2 * quarter], samples[-quarter:]))
    assert late - early <= GROWTH_MB, samples
    return f"{early:.0f} MB in the second quarter, {late:.0f} MB in the last"


def memory_mb(program):
    return int(re.search(r"RssAnon:\s*(\d+)", (program / "status").read_text())[1]) / 1024


def descriptors(program):
    found = []
    for descriptor in (program / "fd").iterdir():
        with suppress(FileNotFoundError):
            found.append(os.readlink(descriptor))
    return found
