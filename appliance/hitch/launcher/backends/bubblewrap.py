"""The back end for a machine with no engine: starts and removes sandboxes under bubblewrap."""

import json
import os
import platform
import resource
import secrets
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hitch.common.files import remove_tree
from hitch.launcher.backends import bubblewrap_spec
from hitch.launcher.backends.base import START_SECONDS, FolderClaims, StartedSandbox
from hitch.launcher.backends.bubblewrap_spec import RootFiles, find_system_folders
from hitch.launcher.containers.sandbox import HOME
from hitch.launcher.projects import LaunchRefused, MountedProject
from hitch.launcher.protocol import FIFOS, Slot
from hitch.policy.schema import View
from hitch.policy.settings import Settings

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")

MAX_ERROR_BYTES = 500


@dataclass
class _BubblewrapProcess:
    bubblewrap: "subprocess.Popen[bytes]"
    # A descriptor for the sandbox's process 1. Unlike a pid, it is never reused.
    process_1: int | None = None


class BubblewrapBackend:
    """A sandbox dies with the thread that started it, so none is started ahead of need."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._running: dict[Slot, _BubblewrapProcess] = {}
        self.claims = FolderClaims()

    def start(self, project: MountedProject) -> StartedSandbox:
        if sys.platform != "linux" or not (program := shutil.which("bwrap")):
            raise LaunchRefused("bubblewrap is not installed")
        if project.view is not View.COPY:
            raise LaunchRefused("only an engine can mount the overlay view")
        inode, slot = project.inode(), Slot(secrets.token_hex(8))
        sandbox = StartedSandbox("", slot, self.claims.claim(project), inode, generation=None)
        try:
            project.store.output.mkdir(parents=True, exist_ok=True)
            self._spawn(program, sandbox)
        except BaseException:
            self.remove(sandbox)
            raise
        return sandbox

    def kill(self, sandbox: StartedSandbox) -> None:
        """Kills process 1. bubblewrap exits only after every process in the sandbox has."""
        running = self._running[sandbox.slot]
        if running.process_1 is None:
            running.bubblewrap.kill()
        else:
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(running.process_1, signal.SIGKILL)
        running.bubblewrap.wait()

    def remove(self, sandbox: StartedSandbox) -> None:
        if sandbox.slot in self._running:
            self.kill(sandbox)
            running = self._running.pop(sandbox.slot)
            with running.bubblewrap:  # Closes its pipes.
                if running.process_1 is not None:
                    os.close(running.process_1)
        remove_tree(sandbox.slot.folder)
        self.claims.release(sandbox.claimed)

    def _spawn(self, program: str, sandbox: StartedSandbox) -> None:
        root_files = make_root_files(sandbox.slot, sandbox.claimed)
        limits = self._settings.policy.sandbox
        with tempfile.TemporaryFile() as seccomp, tempfile.TemporaryFile() as info:
            os.pwrite(seccomp.fileno(), bubblewrap_spec.seccomp_filter(platform.machine()), 0)
            arguments = bubblewrap_spec.bubblewrap_arguments(
                find_system_folders(self._settings), root_files, limits, seccomp.fileno()
            )
            # It gets only pipes, since a command can open whatever process 1 holds, through /proc.
            process = subprocess.Popen(
                [program, "--info-fd", str(info.fileno()), *arguments],
                env={},
                pass_fds=(seccomp.fileno(), info.fileno()),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
            running = self._running[sandbox.slot] = _BubblewrapProcess(process)
            _wait_for_shell(sandbox, process)
            info.seek(0)
            process_1 = json.load(info)["child-pid"]
        running.process_1 = os.pidfd_open(process_1)
        # The limits are set before any command starts. It inherits them, and cannot raise them.
        for kind, wanted in bubblewrap_spec.resource_limits(limits).items():
            _, present = resource.getrlimit(kind)
            lower = wanted if present == resource.RLIM_INFINITY else min(wanted, present)
            resource.prlimit(process_1, kind, (lower, lower))


def _wait_for_shell(sandbox: StartedSandbox, process: "subprocess.Popen[bytes]") -> None:
    assert process.stdout
    deadline = time.monotonic() + START_SECONDS
    while not sandbox.is_waiting():
        if process.poll() is not None:
            output = os.read(process.stdout.fileno(), MAX_ERROR_BYTES)
            said = output.decode(errors="replace").strip()
            raise LaunchRefused(
                f"bubblewrap 0.8 or newer, with user namespaces, is needed ({said})"
            )
        if time.monotonic() > deadline:
            raise LaunchRefused("the sandbox's shell did not start")
        time.sleep(0.001)


def make_root_files(slot: Slot, view: Path) -> RootFiles:
    """Makes one sandbox's own FIFOs, /etc and devices, so that it needs none of the machine's."""
    for folder in (slot.io, slot.top, view):
        folder.mkdir(parents=True, exist_ok=True)
    for name in FIFOS:
        os.mkfifo(slot.io / name, 0o600)
    # Root owns the machine's nodes, so its command could change their mode for everyone.
    devices = _make_devices(slot.folder) if os.getuid() == 0 else ()
    return RootFiles(slot.name, view, slot.io, _write_etc(slot), devices)


def _write_etc(slot: Slot) -> tuple[Path, ...]:
    uid, gid = os.getuid(), os.getgid()
    files = {
        "passwd": f"sandbox:x:{uid}:{gid}::{HOME}:/bin/sh\n",
        "group": f"sandbox:x:{gid}:\n",
        "hostname": f"{slot.name}\n",
        "hosts": f"127.0.0.1 localhost {slot.name}\n::1 localhost\n",
    }
    for name, text in files.items():
        (slot.folder / name).write_text(text)
    return tuple(slot.folder / name for name in files)


def _make_devices(folder: Path) -> tuple[Path, ...]:
    for name in _DEVICES:
        os.mknod(folder / name, stat.S_IFCHR | 0o666, os.stat(f"/dev/{name}").st_rdev)
    return tuple(folder / name for name in _DEVICES)
