import json
import sys

import pytest

from hitch.policy import ceiling
from hitch_cli.deploy import host
from hitch_cli.deploy.instance import Instance, InstanceConfig
from hitch_cli.main import main
from support.local import Tools
from support.trees import write


class Machine:
    """An owner, a workspace and a stand-in for /etc. The commands run in this process."""

    def __init__(self, folder, root, monkeypatch, capsys):
        self.folder, self.root, self._patch, self._capsys = folder, root, monkeypatch, capsys
        self.team_file, self.own_file = folder / "etc/hitch/policy.yaml", folder / "own.yaml"
        self.home, self.instance = folder / "home", Instance(folder / "instance")
        self.home.mkdir()
        self.instance.folder.mkdir()
        monkeypatch.setattr(ceiling, "MACHINE_FILE", self.team_file)
        monkeypatch.delenv(ceiling.TEAM_POLICY_VARIABLE, raising=False)
        monkeypatch.setenv("HOME", str(self.home))
        monkeypatch.setenv("HITCH_STATE_DIR", str(self.instance.folder))
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/none")
        self.set()

    def set(self, team=None, own=None, **config):
        if team is not None:
            write(self.folder, {"etc/hitch/policy.yaml": team})
        if own is not None:
            write(self.folder, {"own.yaml": own})
            config["policy"] = str(self.own_file)
        self.instance.save(
            InstanceConfig(**{"roots": (str(self.root),), "use_tunnel": False} | config)
        )

    @property
    def policy(self):
        return host.load_policy(self.instance.config())

    def tools(self, root=None):
        facts = host.describe(self.instance, self.instance.config())
        return Tools(self.folder / "state", root or self.root, policy=self.policy, host=facts)

    def text(self, *arguments):
        self._patch.setattr(sys, "argv", ["hitch", *map(str, arguments)])
        main()
        return self._capsys.readouterr().out

    def __call__(self, *arguments):
        return json.loads(self.text(*arguments, "--json"))


@pytest.fixture
def machine(tmp_path, root, monkeypatch, capsys):
    return Machine(tmp_path, root, monkeypatch, capsys)
