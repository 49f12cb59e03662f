"""ProseMirror, installed once into the user's cache."""

import fcntl
import hashlib
import subprocess

from platformdirs import user_cache_path

PACKAGES = {
    "orderedmap": "2.1.1",
    "prosemirror-commands": "1.7.2",
    "prosemirror-keymap": "1.2.3",
    "prosemirror-model": "1.25.13",
    "prosemirror-state": "1.4.4",
    "prosemirror-transform": "1.13.0",
    "prosemirror-view": "1.44.4",
    "w3c-keyname": "2.2.8",
}
IMPORTS = {name: f"/modules/{name}/dist/index.js" for name in PACKAGES} | {
    "w3c-keyname": "/modules/w3c-keyname/index.js"
}


def modules():
    pins = [f"{name}@{version}" for name, version in PACKAGES.items()]
    digest = hashlib.sha256(" ".join(pins).encode()).hexdigest()[:12]
    cache = user_cache_path("hitch-tests") / f"npm-{digest}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (cache / "installed").exists():
            quiet = ("--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund")
            subprocess.run(["npm", "install", "--prefix", cache, *quiet, *pins], check=True)
            (cache / "installed").touch()
    return cache / "node_modules"
