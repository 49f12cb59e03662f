"""A sandbox back end that keeps its files in memory, and so shares no disk with the bridge.

Its programs are Python functions. Each gets the `FakeProcess`, changes `process.files`, and returns
an exit code. One that returns None keeps running, and is called again on each `advance`.
"""

import hashlib
import io
import os
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from hitch.git.filtered.cache import FilteredRepository
from hitch.launcher.containers.spec import MB
from hitch.sandbox.backend import (
    ExitStatus,
    HiddenFileError,
    SandboxChanges,
    SandboxLimit,
    sandbox_unavailable,
)
from hitch.sandbox.git_trace import GitUse
from hitch.sandbox.local import LocalBackend
from hitch.sandbox.output import StreamName
from hitch.snapshots.file_changes import UntrustedChange, folders_above
from hitch.workspace.changeset import FileContent, FolderContent, PathState
from hitch.workspace.root import FileKind
from hitch.workspace.scanning import Scanner


class FakeBackend:
    kind = "container"
    can_share_loopback = can_forward_ports = True

    def __init__(self, folder):
        self.scratch_folder, self.probe_folder = folder / "scratch", folder / "probe"
        self.programs = {"/bin/sh": answer_probe}
        self.build_output = {}
        # Every sandbox that was opened, the probe's too.
        self.sandboxes = []

    def serve(self, tools):
        """Takes the place of the real back end."""
        commands = tools.services.commands
        commands.runner = replace(commands.runner, backend=self)
        commands.isolation._backend = self

    def start(self):
        pass

    list_guarantees = LocalBackend.list_guarantees

    def inspect(self, slot):
        return None

    def warm(self, spec):
        pass

    @contextmanager
    def open(self, spec):
        self.sandboxes.append(sandbox := FakeSandbox(self, spec))
        try:
            yield sandbox
        finally:
            sandbox.is_removed = True


class FakeSandbox:
    def __init__(self, backend, spec):
        self.backend, self.spec = backend, spec
        self.is_lost = self.is_removed = False
        self.slot = str(len(backend.sandboxes))
        # What a program that listens on each port answers.
        self.loopback = (
            backend.sandboxes[int(spec.loopback_of)].loopback if spec.loopback_of else {}
        )
        self._fill(self._scan_project())

    def start(self, process):
        process.controls.slot = self.slot
        return FakeProcess(self, process)

    def sync_from_workspace(self):
        """Only a session gets later changes."""
        scan = self._scan_project()
        if scan.rules_digest != self.scan.rules_digest:
            raise HiddenFileError
        if self.spec.is_session:
            self._fill(scan)

    def _scan_project(self):
        return Scanner().scan(self.spec.workspace.recheck(self.spec.project))

    def _fill(self, scan):
        self.scan, self._originals = scan, read_permitted(scan)
        if tree := self.spec.commit_folder:
            files = (file for file in tree.rglob("*") if file.is_file())
            self._sent = {str(file.relative_to(tree)): file.read_bytes() for file in files}
        else:
            self._sent = self._originals | self.backend.build_output
        self.files = dict(self._sent)

    @contextmanager
    def read_changes(self):
        written = {path: data for path, data in self.files.items() if self._sent.get(path) != data}
        changes = [
            *(
                UntrustedChange(p, FileKind.DIR, FolderContent(0o755))
                for p in folders_above(written)
            ),
            *(
                UntrustedChange(p, FileKind.FILE, as_content(data), self._basis(p))
                for p, data in written.items()
            ),
            *(
                UntrustedChange(p, FileKind.MISSING, None, self._basis(p))
                for p in self._sent.keys() - self.files.keys()
            ),
        ]
        yield SandboxChanges(changes, GitUse(), FilteredRepository())

    def _basis(self, path):
        if (data := self._originals.get(path)) is not None:
            return PathState(FileKind.FILE, hashlib.sha256(data).hexdigest(), 0o644)
        return None

    def check_alive(self):
        if self.is_lost:
            raise sandbox_unavailable("the fake sandbox was lost")

    def keep_build_output(self, changes, output, touched):
        for change in changes:
            self.backend.build_output.pop(change.path, None)
        files = (each.path for each in output if each.kind is FileKind.FILE)
        self.backend.build_output |= {path: self.files[path] for path in files}
        return True


class FakeProcess:
    def __init__(self, sandbox, spec):
        self.sandbox, self.spec, self.output = sandbox, spec, spec.output
        self.stdin = bytearray()
        self._program = sandbox.backend.programs.get(spec.argv[0], lambda process: 127)
        self._deadline = time.monotonic() + spec.timeout_seconds

    @property
    def files(self):
        return self.sandbox.files

    def print(self, text):
        self.output.add(StreamName.STDOUT, f"{text}\n".encode())

    def advance(self, seconds):
        self.send_input()
        exit_code = self._program(self)
        if self.spec.controls.is_stopped:
            return self.kill(None)
        if exit_code is not None:
            return ExitStatus(exit_code)
        time.sleep(min(seconds, 0.005))
        return self.kill(SandboxLimit.TIME) if time.monotonic() >= self._deadline else None

    def send_input(self):
        self.spec.controls.send_unread(lambda data: self.stdin.extend(data) or len(data))

    def read_output(self):
        pass

    def kill(self, limit):
        return ExitStatus(None, limit)


def answer_probe(process, **wrong):
    """Prints what the probe's script prints in a sound container, except for `wrong`."""
    limits = process.sandbox.spec.workspace.policy.sandbox
    facts = {
        "plain": process.files["plain"].decode().strip(),
        "secret": "seen" if ".env" in process.files else "absent",
        "routes": 0,
        "CapEff": "0" * 16,
        "NoNewPrivs": 1,
        "root": "ro",
        "Uid": os.getuid(),
        "memory": limits.memory_mb * MB,
        "processes": limits.processes,
    }
    for key, value in (facts | wrong).items():
        if value is not None:
            process.print(f"{key}={value}")
    process.files.update({"made": b"made\n", ".mcp.json": b"{}\n"})
    return 0


def read_permitted(scan):
    files = {}
    for folder, names in scan.folders.items():
        for path in (f"{folder}/{name}".lstrip("/") for name in names):
            if scan.kind(path) is FileKind.FILE:
                with scan.project.descend(path).open() as stream:
                    files[path] = stream.read()
    return files


def as_content(data):
    return FileContent(partial(io.BytesIO, data), len(data), 0o644, time.time_ns())
