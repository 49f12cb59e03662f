"""Proves the isolation by running a command through the real sandbox, on dummy files."""

import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Literal

from hitch.common.errors import Code, HitchError
from hitch.common.values import Omissible, Value
from hitch.gate.apply import Gate
from hitch.gate.journal import Journal
from hitch.git.hidden_files import open_workspace
from hitch.launcher.containers.sandbox import HOST_LIMITS, IO
from hitch.policy.load import builtin_policy
from hitch.policy.schema import SandboxPolicy
from hitch.policy.settings import Host, Registration
from hitch.sandbox.backend import (
    IsolationKind,
    ProcessControls,
    SandboxBackend,
    sandbox_unavailable,
)
from hitch.sandbox.output import CommandOutput
from hitch.sandbox.request import CommandRequest
from hitch.sandbox.run import CommandRunner

SLOW_PROBE_SECONDS = 5

# It uses only the shell's built-in commands, since an image need have nothing else.
_SCRIPT = """
read -r text <plain; echo "plain=$text"
[ -e .env ] && echo secret=seen || echo secret=absent
echo made >made; echo {} >.mcp.json
routes=-1; while read -r _; do routes=$((routes + 1)); done </proc/net/route; echo "routes=$routes"
while read -r key value _; do echo "${key%:}=$value"; done </proc/self/status
while read -r _ place _ how _; do [ "$place" = / ] && echo "root=${how%%,*}"; done </proc/mounts
[ -w /proc/sys/kernel/core_pattern ] && echo kernel=writable || echo kernel=closed
while read -r _ a b n _; do [ "$a $b" = "file size" ] && echo "file=$n"; done </proc/self/limits
while read -r _ a n _; do [ "$a" = processes ] && echo "user_processes=$n"; done </proc/self/limits
while read -r key id _; do case $key$id in Uid:0) echo is_root=yes;; Uid:*) echo is_root=no; esac
done </proc/self/status
cd /sys/fs/cgroup
for file in memory.max memory/memory.limit_in_bytes; do read -r n <$file && echo "memory=$n"; done
for file in pids.max pids/pids.max; do read -r n <$file && echo "processes=$n"; done
"""
# gVisor shows control groups of its own, which limit nothing. So the engine's figures come last.
_SCRIPT += f'while read -r line; do echo "$line"; done <{IO}/{HOST_LIMITS}'


class IsolationCheck(Value):
    name: str
    ok: bool
    detail: str


class IsolationReport(Value):
    ok: bool
    # With `none` there is neither an engine nor a bubblewrap that passed, and so no command runs.
    kind: IsolationKind | Literal["none"] = "container"
    # Every sandbox sees a copy of its project.
    view: Literal["copy"] = "copy"
    runtime: Omissible[str] = None
    checks: tuple[IsolationCheck, ...]
    # The limits of the policy that do not hold as they are written.
    not_enforced: tuple[str, ...] = ()

    @property
    def problem(self) -> str | None:
        failed = (check.detail for check in self.checks if not check.ok)
        return next((detail.removeprefix("No sandbox: ") for detail in failed), None)


class IsolationProbe:
    """Runs the probe, remembers its result, and refuses commands until it has passed."""

    def __init__(self, limits: SandboxPolicy, backend: SandboxBackend) -> None:
        self._limits, self._backend = limits, backend
        self._lock = threading.Lock()
        self._next_run_at = 0.0
        self.latest: IsolationReport | None = None

    @property
    def has_no_sandbox(self) -> bool:
        """Once true, it stays so until a restart, so that tools do not come and go."""
        return self.latest is not None and self.latest.kind == "none"

    def require_sandbox(self) -> None:
        """Refuses a call early where this machine has no sandbox at all. It proves nothing."""
        if self.has_no_sandbox:
            raise HitchError(
                Code.SANDBOX_UNAVAILABLE,
                "Commands are off: this machine has no sandbox for them.",
                "Read, search and patch instead. `hitch status` tells the owner what is missing.",
            )

    def require_passed(self) -> None:
        """Raises unless the probe has proved the isolation. Every command passes here."""
        if problem := self.report().problem:
            raise sandbox_unavailable(problem)

    def report(self) -> IsolationReport:
        """Returns the probe's result. A probe that failed is run again, except with no engine."""
        with self._lock:
            is_final = self.latest and (self.latest.ok or self.has_no_sandbox)
            if not (self.latest and (is_final or time.monotonic() < self._next_run_at)):
                started, self.latest = time.monotonic(), self.run()
                is_slow = time.monotonic() - started > SLOW_PROBE_SECONDS
                # Those who waited for a slow failure get its reason, and do not wait for another.
                self._next_run_at = time.monotonic() + SLOW_PROBE_SECONDS * is_slow
            return self.latest

    def run(self) -> IsolationReport:
        """Runs the probe afresh. Only one may run at a time, since all use the same dummy files."""
        backend, limits = self._backend, self._limits
        try:
            checks = tuple(_judge(backend, _run_script(backend, limits), limits))
        except HitchError as error:
            checks = (IsolationCheck(name="sandbox", ok=False, detail=error.message),)
        is_ok = all(check.ok for check in checks)
        report = IsolationReport(ok=is_ok, kind=backend.kind, runtime=limits.runtime, checks=checks)
        return _describe_bubblewrap(report) if backend.kind == "bubblewrap" else report


def _describe_bubblewrap(report: IsolationReport) -> IsolationReport:
    if not report.ok:
        return report.model_copy(update={"kind": "none"})
    gaps = ["cpus", "memory_mb (only for each process)"]
    if os.getuid() == 0:
        gaps.append("processes (the kernel exempts root)")
    return report.model_copy(update={"not_enforced": tuple(gaps)})


def _run_script(backend: SandboxBackend, limits: SandboxPolicy) -> dict[str, str]:
    """Runs the script as an ordinary command, and returns the `key=value` lines that it printed."""
    folder, output = backend.probe_folder, CommandOutput()
    folder.mkdir(parents=True, exist_ok=True)
    for old in folder.iterdir():
        old.unlink()
    (folder / "plain").write_text("readable\n")
    (folder / ".env").write_text("DUMMY=1\n")
    policy = builtin_policy().model_copy(update={"sandbox": limits})
    workspace = open_workspace(Registration(root=str(folder)), policy, Host())
    with closing(workspace.root), tempfile.TemporaryDirectory() as state:
        request = CommandRequest(workspace, workspace.top(), ("/bin/sh", "-c", _SCRIPT))
        runner = CommandRunner(backend, Gate(Journal(Path(state))), approvals=None)
        runner.run(request, output, ProcessControls())
    lines = output.stdout.excerpt(16_000).text.splitlines()
    return {key: value for key, _, value in (line.partition("=") for line in lines)}


def _judge(
    backend: SandboxBackend, seen: dict[str, str], limits: SandboxPolicy
) -> Iterator[IsolationCheck]:
    def check(name: str, promise: str, **expected: object) -> IsolationCheck:
        wrong = [f"{k} is {seen.get(k)}" for k, v in expected.items() if seen.get(k) != str(v)]
        detail = f"Not so that {promise}: {', '.join(wrong)}" if wrong else promise
        return IsolationCheck(name=name, ok=not wrong, detail=detail)

    seen["landed"] = " ".join(sorted({"made", ".mcp.json"} & set(os.listdir(backend.probe_folder))))
    yield check("secrets", "a denied file is absent", plain="readable", secret="absent")
    yield check("gate", "a change is written, but not a protected one", landed="made")
    # gVisor does not show NoNewPrivs. With an empty bounding set, no program gains a capability.
    is_hidden = limits.runtime and "NoNewPrivs" not in seen
    no_gain = {"CapBnd": "0" * 16} if is_hidden else {"NoNewPrivs": "1"}
    yield check("privileges", "there is no privilege", CapEff="0" * 16, root="ro", **no_gain)
    for each in backend.list_guarantees(limits):
        yield check(each.name, each.promise, **each.facts)
