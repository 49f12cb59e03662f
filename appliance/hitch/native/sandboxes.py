"""Starting and removing one sandbox under bubblewrap."""

import json
import os
import platform
import resource
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass

from hitch.containers.layers import Slot
from hitch.containers.scrap import scrap
from hitch.launcher.projects import Project, Refused
from hitch.launcher.sandboxes import START_SECONDS, Sandbox
from hitch.launcher.views import Claims
from hitch.native import bubblewrap, seccomp
from hitch.native.furnishing import furnished
from hitch.native.system import system
from hitch.policy.schema import View
from hitch.settings import Settings

MAX_COMPLAINT_BYTES = 500


@dataclass
class _Running:
    bubblewrap: "subprocess.Popen[bytes]"
    # A descriptor for the sandbox's process 1. Unlike a pid, it never comes to mean another.
    first: int | None = None


class Bubblewraps:
    """A sandbox dies with the thread that started it, so none is started ahead of need."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._running: dict[Slot, _Running] = {}
        self.claims = Claims()

    def start(self, project: Project) -> Sandbox:
        if sys.platform != "linux" or not (program := shutil.which("bwrap")):
            raise Refused("bubblewrap is not installed")
        if project.view is not View.COPY:
            raise Refused("only an engine can mount the overlay view")
        inode, slot = project.inode(), Slot(secrets.token_hex(8))
        sandbox = Sandbox("", slot, self.claims.claim(project), inode, generation=None)
        try:
            project.store.output.mkdir(parents=True, exist_ok=True)
            self._spawn(program, sandbox)
        except BaseException:
            self.remove(sandbox)
            raise
        return sandbox

    def kill(self, sandbox: Sandbox) -> None:
        """bubblewrap ends after process 1, and that after every other process in the sandbox."""
        running = self._running[sandbox.slot]
        if running.first is None:
            running.bubblewrap.kill()
        else:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(running.first, signal.SIGKILL)
        running.bubblewrap.wait()

    def remove(self, sandbox: Sandbox) -> None:
        if sandbox.slot in self._running:
            self.kill(sandbox)
            running = self._running.pop(sandbox.slot)
            with running.bubblewrap:  # Closes its pipes.
                if running.first is not None:
                    os.close(running.first)
        scrap(sandbox.slot.folder)
        self.claims.release(sandbox.claimed)

    def _spawn(self, program: str, sandbox: Sandbox) -> None:
        own, limits = furnished(sandbox.slot, sandbox.claimed), self._settings.policy.sandbox
        with tempfile.TemporaryFile() as calls, tempfile.TemporaryFile() as info:
            os.pwrite(calls.fileno(), seccomp.program(platform.machine()), 0)
            arguments = bubblewrap.arguments(system(self._settings), own, limits, calls.fileno())
            # Only pipes: a command can open whatever process 1 holds, through /proc.
            process = subprocess.Popen(
                [program, "--info-fd", str(info.fileno()), *arguments],
                env={},
                pass_fds=(calls.fileno(), info.fileno()),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            running = self._running[sandbox.slot] = _Running(process)
            _await_waiter(sandbox, process)
            info.seek(0)
            first = json.load(info)["child-pid"]
        running.first = os.pidfd_open(first)
        # Before any command, which inherits them and cannot raise them.
        for kind, wanted in bubblewrap.resource_limits(limits).items():
            _, present = resource.getrlimit(kind)
            lower = wanted if present == resource.RLIM_INFINITY else min(wanted, present)
            resource.prlimit(first, kind, (lower, lower))


def _await_waiter(sandbox: Sandbox, process: "subprocess.Popen[bytes]") -> None:
    assert process.stdout
    deadline = time.monotonic() + START_SECONDS
    while not sandbox.is_waiting():
        if process.poll() is not None:
            complaint = os.read(process.stdout.fileno(), MAX_COMPLAINT_BYTES)
            said = complaint.decode(errors="replace").strip()
            raise Refused(f"bubblewrap 0.8 or newer, with user namespaces, is needed ({said})")
        if time.monotonic() > deadline:
            raise Refused("the sandbox's shell did not start")
        time.sleep(0.001)
