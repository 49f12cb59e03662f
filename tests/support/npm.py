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
        digest = hashlib.sha256(" ".join([*PACKAGES, CONDA_NODE]).encode()).hexdigest()[:12]
        self._cache = user_cache_path("hitch-tests") / f"npm-{digest}"
        self._cache.mkdir(parents=True, exist_ok=True)
        folders = [self._cache / "node_modules/.bin", self._cache / "node/bin", os.environ["PATH"]]
        self._path = {"PATH": os.pathsep.join(map(str, folders))}
        with (self._cache / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (self._cache / "installed").exists():
                self._install()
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

    def _install(self):
        if _node_version() < OLDEST_NODE:
            assert shutil.which("micromamba"), "Install Node 22.19 or newer, or else micromamba."
            prefix = self._cache / "node"
            self._call("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", CONDA_NODE)
        quiet = ("--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund")
        self._call("npm", "install", "--prefix", self._cache, *quiet, *PACKAGES)
        (self._cache / "installed").touch()

    def _call(self, *argv):
        subprocess.run(argv, env=os.environ | self._path, cwd=self._cache, check=True)


def _node_version():
    if not shutil.which("node"):
        return ()
    printed = subprocess.check_output(["node", "-p", "process.versions.node"], text=True)
    return tuple(map(int, printed.split(".")[:2]))
