"""Decides whose loopback a command may share, and words the hint for one that reached no server."""

import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from hitch.common import replies
from hitch.common.errors import Code, HitchError
from hitch.launcher.containers.sandbox import HOSTNAME
from hitch.policy.schema import Tier
from hitch.sandbox.backend import SandboxBackend
from hitch.sandbox.jobs.job import Job
from hitch.sandbox.jobs.store import JobRegistry
from hitch.sandbox.report import CommandReport
from hitch.sandbox.request import CommandRequest

JOBS_NAMED = 3
COMMAND_CHARS = 50
POLL_SECONDS = 0.01

_NETCATS = ("nc", "ncat", "netcat")
_NETWORK_CLIENTS = frozenset([*_NETCATS, "curl", "wget", "ssh", "scp", "sftp", "telnet", "ftp"])
_LOOPBACK = re.compile(
    rf"(?<![\w.-])(?:(?:[\w-]+\.)?localhost|127(?:\.\d+){{1,3}}|0\.0\.0\.0|::1|{HOSTNAME})(?![\w.-])",
    re.I,
)
_LISTEN_OPTION = re.compile(r"-[a-z46]*l[a-z46]*|--listen")
# With no route out, only a loopback can refuse a connection.
# Where it has no IPv6, a client that tries ::1 last says that it cannot assign the address.
_REFUSED = re.compile(
    r"connection[ _]?refused|ECONNREFUSED|failed to connect to (?:localhost|127\.)"
    r"|cannot assign requested address",
    re.I,
)
# The exit codes for no connection, which is all that these give when they are told to be quiet.
_NOT_CONNECTED = {"curl": 7, "wget": 4} | dict.fromkeys(_NETCATS, 1)
_ONE_COMMAND = 'Start the server and its client in one command: ["bash","-c","SERVER & CLIENT"].'


@dataclass(frozen=True)
class JobLoopbacks:
    jobs: JobRegistry
    backend: SandboxBackend
    # Takes a job's id.
    is_queued: Callable[[str], bool]

    def check(self, request: CommandRequest) -> None:
        """Raises if the command cannot connect to its job, or is a client with nothing to reach."""
        if request.connect_to:
            self.find(request)
            if request.workspace.policy.sandbox.running < 2:
                message = "Only one command runs at a time, since sandbox.running is 1."
                raise HitchError(Code.NOT_AVAILABLE, message, _ONE_COMMAND)
        elif _needs_network(request.argv):
            # This saves the model a confusing failure. It is no boundary: the sandbox is.
            message = (
                f"{_program(request.argv)} can reach only localhost: commands have no network."
            )
            hint = f"{self._advise(request)} For anything else, ask the owner."
            raise HitchError(Code.COMMAND_DENIED, message, hint)

    def find(self, request: CommandRequest) -> Job:
        """Returns the job that the request connects to, if it is the caller's and runs."""
        if not self.backend.can_share_loopback:
            message = "connect_to needs a container engine, and this hitch has none."
            raise HitchError(Code.NOT_AVAILABLE, message, _ONE_COMMAND)
        job = self.jobs.find(request.workspace, request.connect_to or "", request.identity)
        self._require_running(job)
        # A server can be made to run code, so the job's own folder must still allow commands.
        request.workspace.resolve(job.record.cwd).require(Tier.WRITE_EXEC)
        return job

    def find_for_owner(self, job_id: str) -> Job:
        """Returns a running job of any grant and workspace."""
        if not self.backend.can_forward_ports:
            message = "A port can be forwarded only from a job in this machine's container engine."
            hint = "Run the server yourself, or use an engine and `sandbox.backend: local`."
            raise HitchError(Code.NOT_AVAILABLE, message, hint)
        try:
            job = self.jobs.named(job_id)
        except HitchError as error:
            hint = self._name_running(self.jobs.running()) or "No job is running."
            raise HitchError(error.code, error.message, hint) from error
        self._require_running(job)
        return job

    def wait_for_sandbox(self, job: Job) -> str:
        """Returns the back end's name for the job's sandbox, whose files may still be on their way.

        The wait ends, since a job that has left the queue either gets its sandbox or fails.
        """
        while not (slot := job.controls.slot):
            self._require_running(job)
            time.sleep(POLL_SECONDS)
        return slot

    def add_hint(self, job: Job, request: CommandRequest, report: CommandReport) -> CommandReport:
        """Returns a failed command's report, with a hint if it found no server on its loopback."""
        is_silent_refusal = _NOT_CONNECTED.get(_program(request.argv)) == report.exit_code
        if not (is_silent_refusal or _REFUSED.search(f"{report.stdout}\n{report.stderr}")):
            return report
        if "request_build(services=" in (report.hint or ""):
            return report  # It is a database's port, and that hint has the remedy.
        if not (target := request.connect_to):
            hint = f"Each command has its own localhost. {self._advise(request, but=job)}"
        elif any(each.id == target for each in self.jobs.running()):
            hint = (
                "The job of connect_to runs, but may not listen on that port yet: "
                f"read_job {target} shows what it has printed."
            )
        else:
            hint = f"The job of connect_to ended while this ran: read_job {target} says how."
        return report.model_copy(update={"hint": " ".join(filter(None, [hint, report.hint]))})

    def _advise(self, request: CommandRequest, but: Job | None = None) -> str:
        """Says how to reach a server, and names only jobs that the caller may see."""
        if not self.backend.can_share_loopback:
            return f"connect_to needs a container engine, and this hitch has none. {_ONE_COMMAND}"
        visible = (
            job
            for job in self.jobs.running()
            if job is not but and job.record.is_visible(request.workspace.id, request.identity)
        )
        if named := self._name_running(visible):
            return f"To reach a job's server, set connect_to to its id. {named}"
        return (
            "To reach a server, start it as a job (wait_ms=0, a long timeout_ms), and set "
            "connect_to to its jobId."
        )

    def _name_running(self, jobs: Iterable[Job]) -> str | None:
        newest = [job for job in jobs if not self.is_queued(job.id)][::-1][:JOBS_NAMED]
        named = (f"{job.id} ({replies.head(job.record.command, COMMAND_CHARS)})" for job in newest)
        return f"Running: {', '.join(named)}." if newest else None

    def _require_running(self, job: Job) -> None:
        if not job.is_running:
            hint = "Start it again, with a timeout that is long enough, and use the new job's id."
            raise HitchError(Code.NOT_FOUND, f"{job.id} has ended, and its servers with it.", hint)
        if self.is_queued(job.id):
            hint = "Try again once it runs, or stop another job to make room."
            raise HitchError(Code.BUSY, f"{job.id} is still waiting for its turn.", hint)


def _program(argv: tuple[str, ...]) -> str:
    return PurePosixPath(argv[0]).name


def _needs_network(argv: tuple[str, ...]) -> bool:
    """Returns whether this is a network client that neither names a loopback nor listens on one."""
    program, words = _program(argv), argv[1:]
    if program not in _NETWORK_CLIENTS or {"--version", "--help"} & set(words):
        return False
    is_listener = program in _NETCATS and any(_LISTEN_OPTION.fullmatch(word[:20]) for word in words)
    return not (is_listener or any(map(_LOOPBACK.search, words)))
