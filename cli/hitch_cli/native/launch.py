"""Makes the process run a plan, and says what is weaker than on an engine."""

import shutil
import time
from itertools import takewhile

from hitch.workspace.programs import PACKAGES
from hitch_cli import ports
from hitch_cli.native import logs
from hitch_cli.native.plan import Plan
from hitch_cli.native.process import Process
from hitch_cli.owner import Status
from hitch_cli.terminal import note

_PATIENCE_SECONDS = 60


def launch(process: Process, plan: Plan) -> None:
    running, digest = process.running(), plan.digest()
    if not (running and running.digest == digest):
        note("Starting the bridge as a process, with no engine")
        process.stop()
        process.start(plan.settings, plan.public_port, digest, plan.environment)
        _await_ports(process, plan.public_port)


def _await_ports(process: Process, public_port: int) -> None:
    """Whatever else goes wrong, `readiness` says."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while process.is_running():
        if process.owner_port() or time.monotonic() > deadline:
            return
        time.sleep(0.02)
    since_start = takewhile(lambda line: "Serving" not in line, reversed(logs.tail(process, 200)))
    if any("address already in use" in line.lower() for line in since_start):
        raise ports.taken(public_port)


def warn(plan: Plan, status: Status) -> None:
    for program, package in PACKAGES.items():
        if not shutil.which(program, path=plan.environment["PATH"]):
            note(f"warning: {package} is not installed, so the tools that need it fail.")
    for check in status.isolation.checks:
        if not check.ok:
            note(f"warning: commands are off. {check.detail}")
    if gaps := status.isolation.not_enforced:
        note(f"warning: with no engine, these limits are not enforced: {', '.join(gaps)}.")
