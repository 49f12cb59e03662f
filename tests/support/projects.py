"""One running instance for many tests, each with a repository of its own inside the workspace."""

import itertools
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from support.appliance import eventually
from support.client import Connection
from support.trees import repository
from support.users import give_to

# `support.engines` sets it for gVisor.
RUNTIME = os.environ.get("HITCH_TEST_RUNTIME")
_NUMBERS = itertools.count()


@dataclass(frozen=True)
class Project:
    root: Path
    client: Connection
    # The owner, who is given the files that a test has made before each command.
    uid: int = os.getuid()

    def __truediv__(self, name):
        return self.root / name

    def path(self, name):
        """As the tools know it."""
        return f"{self.root.name}/{name}"

    def run(self, *argv, cwd=".", **arguments):
        """Waits for the end, however slow the engine, unless `wait_ms` is given."""
        give_to(self.uid, self.root)
        result = self.client("run_command", command=argv, cwd=self.path(cwd), **arguments)
        is_whole = not arguments.keys() & {"wait_ms", "interactive"}
        return self.client.finished(result) if is_whole else result

    def sh(self, script, **arguments):
        return self.run("bash", "-c", script, **arguments)

    def out(self, script, **arguments):
        """The output of a script that must succeed."""
        result = self.sh(script, **arguments)
        assert result["exitCode"] == 0, result
        return result["stdout"]

    def on_host(self, script):
        """Runs a script as the owner, outside any sandbox, and returns its output."""
        give_to(self.uid, self.root)
        user = {} if self.uid == os.getuid() else {"user": self.uid, "group": self.uid}
        return subprocess.check_output(["bash", "-ec", script], cwd=self.root, text=True, **user)

    def started(self, script, **arguments):
        """The id of a job that has run `script` as far as its first output."""
        job_id = self.sh(script, wait_ms=0, **arguments)["jobId"]
        eventually(lambda: self.client("read_job", job_id=job_id, wait_ms=0)["stdout"])
        return job_id

    def changes(self, result):
        return {self._own(each["path"]): each["action"] for each in result["changes"]}

    def withheld(self, result):
        return {self._own(each["path"]): each["reason"] for each in result["withheld"]}

    def _own(self, path):
        return path.removeprefix(self.path(""))


class Served:
    def __init__(self, hitch, workspace, policy=None, uid=None):
        self.uid = os.getuid() if uid is None else uid
        workspace.mkdir(exist_ok=True)
        give_to(self.uid, workspace)
        self.hitch = hitch
        self.workspace = workspace
        if RUNTIME and not policy:
            policy = f"sandbox: {{runtime: {RUNTIME}, waiting: 1}}"
        self.started = hitch.up(workspace, policy=policy)
        self.kind = self.started["isolation"]["kind"]
        self.client = hitch.connect()

    def project(self, files=None):
        root = repository(self.workspace / f"p{next(_NUMBERS)}", files or {"a.txt": "a\n"})
        give_to(self.uid, root)
        return Project(root, self.client, self.uid)
