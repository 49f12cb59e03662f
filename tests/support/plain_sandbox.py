"""The tools on the real back end, snapshots and gate, with a plain child process for a sandbox.

It needs no engine and isolates nothing. It is for testing what goes into a working copy and what
comes out, with commands that the test itself wrote.
"""

import os
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pytest

from hitch.drafts import store
from hitch.environments import builds
from hitch.launcher import protocol
from hitch.launcher.containers.sandbox import WORK_DIR
from hitch.sandbox import local, synced
from hitch.sandbox.backend import ExitStatus, SandboxLimit
from hitch.sandbox.git_trace import GitTrace
from hitch.sandbox.output import StreamName
from hitch.snapshots import project_files
from support.local import Tools


@contextmanager
def plain_sandbox_tools(folder, *roots, **arguments):
    """Yields `PlainSandboxTools` that keep their state in `folder`. The rest is as for `Tools`."""
    with pytest.MonkeyPatch.context() as patch:
        for module, name in (
            (protocol, "COPIES"),
            (protocol, "STORES"),
            (local, "SCRATCH"),
            (store, "DRAFTS"),
            (builds, "BUILD_COPY"),
            (project_files, "SNAPSHOTS"),
            (project_files, "REPOSITORIES"),
        ):
            (folder / name.lower()).mkdir(parents=True, exist_ok=True)
            patch.setattr(module, name, folder / name.lower())
        patch.setattr(local, "LeaseSource", partial(_Leases, folder))
        patch.setattr(local, "FifoTransport", lambda *arguments: arguments)
        patch.setattr(synced, "ShellProcess", _ChildProcess)
        patch.setattr(local, "REPLY_FIRST_SECONDS", 0)
        tools = PlainSandboxTools(folder, *roots, **arguments)
        try:
            yield tools
        finally:
            tools.close()


class PlainSandboxTools(Tools):
    def __init__(self, folder, *roots, **arguments):
        super().__init__(folder / "state", *roots, **arguments)
        self.folder, self.pool = folder, self.services.copies
        self.backend = self.services.commands.runner.backend
        self.backend.scratch_folder = folder / "scratch"
        self.services.commands.isolation.require_passed = lambda: None
        for entry in self.pool._entries:
            entry.folder.mkdir(exist_ok=True)

    def sh(self, script, **arguments):
        """Returns the result of `run_command` for a shell script."""
        return self("run_command", command=["sh", "-c", script], **arguments)

    def start_job(self, script, **arguments):
        """Starts a script that prints something and then reads a line. Returns the job's id."""
        job_id = self.sh(script, interactive=True, wait_ms=0, **arguments)["jobId"]
        job = self._find_job(job_id)
        wait_until(lambda: job.output.transcript.size)
        return job_id

    def finish_job(self, job_id):
        """Sends the line, and returns the result."""
        if job := self._find_job(job_id):
            job.controls.write("\n")
        wait_until(lambda: not self._find_job(job_id))
        return self("control_job", job_id=job_id, action="stop")

    def _find_job(self, job_id):
        return next((job for job in self.services.jobs.running() if job.id == job_id), None)

    def wait_for_resets(self):
        """Waits until the working copies of the commands that have ended are clean again."""
        with self.pool._changed:
            assert self.pool._changed.wait_for(
                lambda: all(entry.state.name != "CLEANING" for entry in self.pool._entries), 60
            )

    def close(self):
        commands = self.services.commands
        for job in self.services.jobs.running():
            commands.stop(job)
        commands._queue._workers.shutdown()
        # A job has a spare copy filled in the background.
        wait_until(lambda: not any(t.name.endswith("(warm)") for t in threading.enumerate()))
        self.backend._cleaners.shutdown()
        for entry in self.pool._entries:
            self.pool._detach(entry)
        for files in self.pool._projects.values():
            files.close()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


class _Leases:
    def __init__(self, folder, leases_ahead):
        self._folder = folder

    def take(self, request):
        return _Lease(self._folder / "copies" / str(request.copy_number), self._folder / "scratch")

    def lease_ahead(self, request):
        pass


class _Lease:
    def __init__(self, copy, scratch):
        self.copy, self.scratch, self.child = copy.resolve(), scratch, None

    def kill(self):
        if child := self.child:
            self.child = None
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()

    close = kill

    def check_alive(self):
        pass


class _ChildProcess:
    """Its output goes to files, so that it never waits for a reader."""

    def __init__(self, transport, spec, activation):
        lease, is_disk_exceeded, stack = transport
        self.output, self.git_trace = spec.output, GitTrace()
        self._lease, self._controls = lease, spec.controls
        self._is_disk_exceeded = is_disk_exceeded
        self._deadline = time.monotonic() + spec.timeout_seconds
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=lease.scratch)))
        self._files = {
            name: stack.enter_context((home / name).open("w+b", buffering=0))
            for name in ("stdout", "stderr", "git-trace")
        }
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_TRACE2_EVENT": str(home / "git-trace"),
        }
        with (
            (home / "stdout").open("ab") as out,
            (home / "stderr").open("ab") as err,
        ):
            self._child = lease.child = subprocess.Popen(
                ["sh", "-c", 'exec "$@"', "sh", *spec.argv],
                bufsize=0,
                cwd=lease.copy / spec.cwd,
                env=environment,
                stdin=subprocess.DEVNULL if spec.controls.is_exhausted else subprocess.PIPE,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        if self._child.stdin:
            os.set_blocking(stack.enter_context(self._child.stdin).fileno(), False)

    def advance(self, seconds):
        self.send_input()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(min(seconds, 0.02))
        if self._controls.is_stopped:
            return self.kill(None)
        if (code := self._child.returncode) is not None:
            self.kill(None)
            return ExitStatus(code if code >= 0 else 128 - code)
        self.read_output()
        if time.monotonic() >= self._deadline:
            return self.kill(SandboxLimit.TIME)
        return self.kill(SandboxLimit.DISK) if self._is_disk_exceeded() else None

    def send_input(self):
        if (stdin := self._child.stdin) and not stdin.closed:
            with suppress(BlockingIOError, BrokenPipeError):
                self._controls.send_unread(partial(os.write, stdin.fileno()))
            if self._controls.is_exhausted:
                stdin.close()

    def read_output(self):
        for name, stream in (("stdout", StreamName.STDOUT), ("stderr", StreamName.STDERR)):
            if data := self._files[name].read():
                self.output.add(stream, data)
        trace = self._files["git-trace"].read()
        self.git_trace.add(trace.replace(os.fsencode(self._lease.copy), WORK_DIR.encode()))

    def kill(self, limit):
        self._lease.kill()
        self.read_output()
        return ExitStatus(None, limit)
