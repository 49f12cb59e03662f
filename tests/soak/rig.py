"""What the parts share: the plan, and an instance that has to leave nothing behind."""

import json
import os
import random
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from http.client import HTTPException
from pathlib import Path

import docker

from hitch.audit.chain import verify_chain
from hitch.audit.store import AuditQuery
from hitch.launcher.containers.spec import INSTANCE_LABEL
from hitch.launcher.pool import RECENT_COPIES
from hitch.policy.settings import ADMIN_PORT
from hitch_cli.admin.audit_log import fetch_page, read_forward
from hitch_cli.deploy.admin_api import AdminClient
from support.appliance import Hitch, eventually
from support.client import Connection, refreshed, tokens
from support.trees import git, repository

AS_ROOT = () if os.getuid() == 0 else ("sudo", "-n")
# What a client meets when the bridge is gone.
HUNG_UP = (OSError, HTTPException)
WAITING = 1
RUNNING = QUEUED = 2
LIMITS = f"waiting: {WAITING}, running: {RUNNING}, queued: {QUEUED}"


@dataclass(frozen=True)
class Plan:
    seed: int = 1
    kills: int = 200
    minutes: float = 10
    is_short: bool = False

    @property
    def limit_seconds(self):
        """Far more than any part needs, with its images still to be built."""
        return round(900 + max(10 * self.kills, 60 * self.minutes))

    def random(self, purpose):
        return random.Random(f"{self.seed} {purpose}")

    def as_text(self):
        return json.dumps(asdict(self))

    @classmethod
    def from_text(cls, text):
        return cls(**json.loads(text))


SHORT = Plan(kills=5, minutes=0.05, is_short=True)


class Rig:
    def __init__(self, hitch, *roots):
        hitch.up(*roots, policy=f"sandbox: {{{LIMITS}}}")
        self.hitch = hitch
        self._head = None
        self._grant = self._paired()
        self.client = Connection(hitch.url, self._grant["access_token"])

    @property
    def owner(self):
        """The engine chooses this port anew at each start."""
        (published,) = self.service("bridge").ports[f"{ADMIN_PORT}/tcp"]
        token = (self.hitch.state_dir / "owner-token").read_text().strip()
        return AdminClient(int(published["HostPort"]), token)

    def another_client(self):
        return Connection(self.hitch.url, self._paired()["access_token"])

    def refresh(self):
        self._grant = refreshed(self.hitch.url, self._grant)
        self.client = Connection(self.hitch.url, self._grant["access_token"])

    def service(self, role):
        (container,) = self.hitch.containers(role)
        return container

    def await_bridge(self):
        def answers():
            with suppress(*HUNG_UP):
                return self.client("list_workspaces")

        eventually(answers, 120)

    def await_commands(self):
        def runs():
            is_error, result = self.client.outcome("run_command", command=["true"])
            assert not is_error or result["error"] == "SANDBOX_UNAVAILABLE", result
            return not is_error and self.client.finished(result)["exitCode"] == 0

        eventually(runs, 120)

    def await_only_the_pool(self):
        """Sandboxes wait on the working copies that commands have used, and on no other."""
        eventually(lambda: len(self.hitch.containers("sandbox")) <= WAITING * RECENT_COPIES + 1)

    def trail(self):
        """Every record, once the chain is known to be whole and to continue the last one seen."""
        records = list(read_forward(partial(fetch_page, self.owner), AuditQuery()))
        self._head = verify_chain(records, self._head).head
        return records

    def _paired(self):
        return tokens(self.hitch.url, self.owner.pairing().pairing_code)


@contextmanager
def instance(folder):
    """One that is not up yet."""
    engine = docker.from_env()
    hitch = Hitch(folder / "hitch", engine)
    try:
        yield hitch
        for role in ("bridge", "launcher"):
            assert len(hitch.containers(role)) == 1
    except BaseException:
        if hitch.state_dir.exists():
            for service in (*hitch.containers("bridge"), *hitch.containers("launcher")):
                lines = service.logs().decode().splitlines()
                print(*(line for line in lines if not line.endswith(" ms")), sep="\n")
        raise
    finally:
        hitch.purge()
    ours = {"label": f"{INSTANCE_LABEL}={hitch.id}"}
    assert not engine.api.containers(all=True, filters=ours)
    assert not engine.api.volumes(filters=ours)["Volumes"]
    assert not engine.api.networks(filters=ours)


def project(root, files):
    repository(root, files)
    git(root, "config", "user.name", "Owner")
    git(root, "config", "user.email", "owner@example.com")
    return root


def outcome(client, tool, **arguments):
    """As `client.outcome`, at the end of any job. No refusal may leave its reason out."""
    is_error, data = client.outcome(tool, **arguments)
    while not is_error and data.get("status") == "running":
        is_error, data = client.outcome("read_job", job_id=data["jobId"])
    assert not is_error or (data["error"] != "INTERNAL_ERROR" and data["hint"]), (tool, data)
    return is_error, data


def program_of(container):
    """The /proc folder of the program under a container's init."""
    init = container.client.api.inspect_container(container.id)["State"]["Pid"]
    children = Path(f"/proc/{init}/task/{init}/children")
    program = Path("/proc", eventually(children.read_text).split()[0])
    assert container.id in (program / "cgroup").read_text(), "the engine is on another kernel"
    return program


def told(counter):
    return ", ".join(f"{count} {what}" for what, count in sorted(counter.items())) or "none"
