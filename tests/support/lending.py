"""An owner with a home, a state folder and a policy file, whose tools run in this process."""

from hitch_cli.deploy import host, planning
from hitch_cli.deploy.instance import Instance, InstanceConfig
from support.local import Tools
from support.trees import write


def skill(name, description, body="Do it.\n"):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}"


class Lender:
    def __init__(self, folder, root, monkeypatch):
        self.folder, self.root, self.home = folder, root, folder / "home"
        self.instance = Instance(self.home / ".local/state/hitch")
        self.instance.folder.mkdir(parents=True)
        monkeypatch.setenv("HOME", str(self.home))

    def planned(self, policy, *roots, socket=None):
        """The policy and the facts that `hitch up` would give the bridge."""
        file = write(self.folder, {"policy.yaml": policy}) / "policy.yaml"
        config = InstanceConfig(roots=tuple(map(str, roots or [self.root])), policy=str(file))
        policy, facts = host.load_policy(config), host.describe(self.instance, config)
        return policy, planning.add_read_only_mounts(facts, self.instance, config, policy, socket)

    def tools(self, policy, *roots):
        policy, facts = self.planned(policy, *roots)
        return Tools(self.folder / "state", *(roots or [self.root]), policy=policy, host=facts)
