"""Other people's MCP clients, installed once into the user's cache."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from platformdirs import user_cache_path

PACKAGES = (
    "@modelcontextprotocol/inspector@2.12.0",
    # The TypeScript SDK, in its two generations.
    "@modelcontextprotocol/client@2.6.0",
    "@modelcontextprotocol/sdk@1.32.3",
    # No full release has the scenarios for 2026-07-28.
    "@modelcontextprotocol/conformance@0.2.0-alpha.12",
)
OLDEST_NODE = (22, 19)
CONDA_NODE = "nodejs=24"
SCRIPTS = Path(__file__).parents[1] / "e2e/clients"


class Clients:
    def __init__(self, home):
        self._cache = installed(PACKAGES)
        self._path = _path(self._cache)
        # Node looks for packages beside a script. The clients get no proxy and no real home.
        self.home = home
        (home / "node_modules").symlink_to(self._cache / "node_modules")
        shutil.copytree(SCRIPTS, home, dirs_exist_ok=True)

    def start(self, *argv, **variables):
        return subprocess.Popen(
            argv,
            cwd=self.home,
            env=self._path | {"HOME": str(self.home)} | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *argv, **variables):
        with self.start(*argv, **variables) as process:
            try:
                output, errors = process.communicate()
            finally:
                process.kill()
        return subprocess.CompletedProcess(argv, process.returncode, output, errors)


def installed(packages, oldest_node=OLDEST_NODE):
    """The folder that holds their `node_modules`, and a new enough Node if the machine has none."""
    digest = hashlib.sha256(" ".join([*packages, CONDA_NODE]).encode()).hexdigest()[:12]
    cache = user_cache_path("hitch-tests") / f"npm-{digest}"
    cache.mkdir(parents=True, exist_ok=True)

    def call(*argv):
        subprocess.run(argv, env=os.environ | _path(cache), cwd=cache, check=True)

    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (cache / "installed").exists():
            return cache
        if _node_version() < oldest_node:
            assert shutil.which("micromamba"), "Install Node 22.19 or newer, or else micromamba."
            call(
                "micromamba", "create", "-qy", "-p", cache / "node", "-c", "conda-forge", CONDA_NODE
            )
        quiet = ("--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund")
        call("npm", "install", "--prefix", cache, *quiet, *packages)
        (cache / "installed").touch()
    return cache


def _path(cache):
    folders = [cache / "node_modules/.bin", cache / "node/bin", os.environ["PATH"]]
    return {"PATH": os.pathsep.join(map(str, folders))}


def _node_version():
    if not shutil.which("node"):
        return ()
    printed = subprocess.check_output(["node", "-p", "process.versions.node"], text=True)
    return tuple(map(int, printed.split(".")[:2]))
