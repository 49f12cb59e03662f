"""An instance of hitch that runs as a process, with no engine."""

import json

from hitch_cli.deploy import host
from support.appliance import Hitch


class Native(Hitch):
    def up(self, *roots, policy=None):
        arguments = [word for root in roots for word in ("-w", root)]
        if policy:
            (self.folder / "policy.yaml").write_text(policy)
            arguments += ["--policy", self.folder / "policy.yaml"]
        # Not the usual port, which another test's instance would take during a stop.
        arguments += ["--port", host.any_free_port()] if roots else []
        answer = self.ok("up", "--no-docker", "--no-tunnel", *arguments)
        self.url, self.owner_url = answer["localUrl"], answer["ownerUrl"]
        return answer

    @property
    def record(self):
        return self.state_dir / "process/record.json"

    @property
    def pid(self):
        return json.loads(self.record.read_text())["pid"]
