"""`hitch env`, as an owner whose settings lead to the stand-in index."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from support.appliance import Hitch
from support.index import Index
from support.trees import write

ANSWER = "import hitch_answer; print(hitch_answer.VERSION)"
# With this a project takes the image's Node, which spares a test the download of another.
IMAGE_NODE = {".nvmrc": "20"}


@dataclass(frozen=True)
class Owner:
    """Package managers and build back ends come from the machine's own index; nothing else does."""

    hitch: Hitch
    index: Index

    def __post_init__(self):
        own = Path.home() / ".npmrc"
        npmrc = (
            f"{own.read_text() if own.exists() else ''}\n@stand-in:registry={self.index.url}/npm"
        )
        cargo = f"""
            [source.crates-io]
            replace-with = "stand-in"
            [source.stand-in]
            registry = "sparse+{self.index.url}/crates/"
        """
        write(self.hitch.home, {".npmrc": npmrc, ".cargo/config.toml": cargo})

    def settings(self, **changes):
        url = self.index.url
        return {
            "PIP_EXTRA_INDEX_URL": f"{url}/simple",
            "GOPROXY": f"{url}/go",
            "GOSUMDB": "off",
            "CARGO_HOME": str(self.hitch.home / ".cargo"),
            "XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME", str(Path.home() / ".config")),
        } | changes

    def cli(self, project, *arguments, **settings):
        return self.hitch.cli("env", *arguments, cwd=project.root, env=self.settings(**settings))

    def build(self, project, *options, **settings):
        done = self.cli(project, "build", "--json", "--yes", *options, **settings)
        assert done.returncode == 0, done.stderr + done.stdout
        return json.loads(done.stdout)

    def failure(self, project, **settings):
        done = self.cli(project, "build", "--json", "--yes", **settings)
        assert done.returncode == 1, done.stderr + done.stdout
        return json.loads(done.stdout)["error"]

    def show(self, project):
        return self.hitch.ok("env", "show", cwd=project.root)


def sandbox_info(project):
    return project.client("workspace_info", path=project.path("."))["sandbox"]
