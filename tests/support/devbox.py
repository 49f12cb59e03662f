"""A server that has only Docker: a checkout, its `.env`, and `docker compose`."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from hitch_cli.deploy import host, images
from hitch_cli.deploy.build_network import BuildNetwork
from hitch_cli.deploy.engine import inspect_access
from hitch_cli.deploy.instance import Instance
from support.appliance import Hitch
from support.installing import source
from support.trees import write


@cache
def compose_command():
    if (own := Path(sys.prefix, "compose/bin/docker-compose")).exists():
        return [own]
    found = subprocess.run(["docker", "compose", "version"], capture_output=True)
    assert found.returncode == 0, "These tests need Compose; see need_compose in scripts/common.sh"
    return ["docker", "compose"]


class Devbox(Hitch):
    """Nothing that it starts or stops goes through the host's `hitch`."""

    def __init__(self, folder, engine, checkout):
        super().__init__(folder, engine)
        self.id, self.checkout = Instance(self.state_dir).id, source(checkout)
        write(checkout / "build-network", BuildNetwork.of_host().files())
        owner = inspect_access(engine.api)
        self.variables = {
            "HITCH_INSTANCE": self.id,
            "HITCH_USER": owner.user,
            "HITCH_ENGINE_SOCKET": owner.socket,
            "HITCH_ENGINE_GID": owner.socket_group,
            "HITCH_PORT": host.any_free_port(),
            images.BASE_VARIABLE: os.environ.get(images.BASE_VARIABLE, images.BOOTSTRAPPED_BASE),
        }

    def configure(self, **variables):
        self.variables |= variables
        text = "".join(f"{name}='{value}'\n" for name, value in self.variables.items())
        (self.checkout / ".env").write_text(text)

    def compose(self, *words, check=True):
        """From another folder, so that nothing can depend on $PWD."""
        command = [*compose_command(), "-f", self.checkout / "compose.yaml", *words]
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        # A variable of the shell's would win over the file's.
        shell = {name: value for name, value in os.environ.items() if name not in self.variables}
        done = subprocess.run(command, cwd=self.folder, env=shell, **options)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def owner(self, *words):
        done = self.compose("exec", "bridge", "hitch", *words, check=False)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def up(self, root, policy=None):
        if policy:
            (self.checkout / "policy.yaml").write_text(policy)
            self.configure(HITCH_POLICY="./policy.yaml")
        self.configure(HITCH_WORKSPACE=root)
        self.compose("up", "-d")
        answer = self.owner("status")
        self.url = answer["localUrl"]
        return answer

    def pairing_code(self):
        answer = self.owner("pair")
        assert "pairingCode" in answer, answer
        return answer["pairingCode"]

    def tool(self, name, **arguments):
        script = (
            "import json, sys; from hitch_cli.devbox.start import BRIDGE_INSTANCE;"
            "from hitch_cli.deploy.admin_api import AdminClient;"
            "client = AdminClient(8001, BRIDGE_INSTANCE.token());"
            "print(json.dumps(client.tool(*json.loads(sys.argv[1]))))"
        )
        argv = ["/hitch/venv/bin/python", "-Ic", script, json.dumps([name, arguments])]
        return json.loads(self.containers("bridge")[0].exec_run(argv).output)

    def ok(self, *arguments, **options):
        """The one command that the shared tests use on the way to something else."""
        assert arguments == ("restart",)
        self.compose("restart", "bridge", "launcher")
        return self.owner("status")

    def purge(self):
        if (self.checkout / ".env").exists():
            self.compose("--profile", "tunnel", "down", "--volumes")
        for image in self.engine.images.list(f"hitch-*:{self.id}"):
            for tag in (tag for tag in image.tags if tag.endswith(self.id)):
                # The layers stay, as the cache of the next build.
                self.engine.images.remove(tag, noprune=True)
