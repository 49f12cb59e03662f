"""An instance of hitch, driven as a user drives it: `scripts/hitch` and real containers."""

import json
import os
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

from docker.errors import APIError

from hitch.launcher.containers.spec import INSTANCE_LABEL, ROLE_LABEL
from hitch_cli.deploy.admin_api import AdminClient
from hitch_cli.deploy.instance import Instance
from support.client import Connection

CHECKOUT = Path(__file__).parents[2]
CHROMIUM = str(CHECKOUT / "tests/support/steady_chromium.py")
# No test may open a real tunnel. An image that is named is never pulled, and this one does not
# exist. It is set for the whole process, so that every command that a test starts inherits it.
os.environ["HITCH_TUNNEL_IMAGE"] = "hitch-tunnel-forbidden:in-tests"
# Nor may one reach ChatGPT. Nothing listens here.
os.environ["HITCH_BROWSER_SITE"] = "http://127.0.0.1:1"


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.05)
    return result


class Hitch:
    program = CHECKOUT / "scripts/hitch"

    def __init__(self, folder, engine):
        self.folder = folder
        self.engine = engine
        # Words to run in place of `program`.
        self.command = None
        self.state_dir = folder / "state"
        self.home = folder / "home"
        self.home.mkdir(parents=True)
        self.environment = os.environ | {
            "HITCH_STATE_DIR": str(self.state_dir),
            "HOME": str(self.home),
            "DOCKER_CONFIG": os.environ.get("DOCKER_CONFIG", str(Path.home() / ".docker")),
        }

    def cli(self, *arguments, cwd=None, env=None, input=None):
        return subprocess.run(
            [*(self.command or [self.program]), *map(str, arguments)],
            cwd=cwd or self.folder,
            env=self.environment | (env or {}),
            input=input or "",
            capture_output=True,
            text=True,
        )

    def json(self, *arguments, **options):
        words = [*map(str, arguments)]
        words.insert(words.index("--") if "--" in words else len(words), "--json")
        done = self.cli(*words, **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def ok(self, *arguments, **options):
        answer = self.json(*arguments, **options)
        assert answer["ok"], answer
        return answer

    def up(self, *roots, policy=None):
        """`policy` is the text of the owner's policy file."""
        arguments = [word for root in roots for word in ("-w", root)]
        if policy:
            (self.folder / "policy.yaml").write_text(policy)
            arguments += ["--policy", self.folder / "policy.yaml"]
        answer = self.ok("up", "--no-tunnel", *arguments)
        self.url, self.owner_url = answer["localUrl"], answer["ownerUrl"]
        self.id = Instance(self.state_dir.resolve()).id
        return answer

    def tool(self, name, /, **arguments):
        """A call as the owner, who is no client of the public listener."""
        port = urlsplit(self.owner_url).port
        return AdminClient(port, (self.state_dir / "owner-token").read_text().strip()).tool(
            name, arguments
        )

    def pairing_code(self):
        return self.ok("pair")["pairingCode"]

    def connect(self, scope=None):
        return Connection.paired(self.url, self.pairing_code(), scope)

    def labels(self, role):
        return {"label": [f"{INSTANCE_LABEL}={self.id}", f"{ROLE_LABEL}={role}"]}

    def containers(self, role):
        found = []
        for listed in self.engine.api.containers(all=True, filters=self.labels(role)):
            try:
                found.append(self.engine.containers.get(listed["Id"]))
            except APIError as error:
                # Podman answers 500 for a container that is removed while it is inspected.
                if "no such container" not in str(error).lower():
                    raise
        return found

    def sandboxes_running(self, text):
        """The ids of the sandboxes in which a process has `text` in its command line."""
        found = []
        for container in self.containers("sandbox"):
            try:
                found += [container.id] * (text in str(container.top()["Processes"]))
            except APIError as error:  # Usually it has just stopped. A failed test shows this.
                print(error)
        return found

    def has_sandbox(self, container_id):
        return container_id in [each.id for each in self.containers("sandbox")]

    def purge(self):
        if self.state_dir.exists():
            self.cli("off", "--purge", "--force")
