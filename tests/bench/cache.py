"""What the benchmark fetches or builds once, and keeps outside the checkout."""

import fcntl
import shutil
import subprocess
import sys

from platformdirs import user_cache_path

CACHE = user_cache_path("hitch") / "bench"


def cached(name, make):
    """The folder `name`, which `make(folder)` fills the first time. A half-made one is not kept."""
    folder, unfinished = CACHE / name, CACHE / f"{name}.unfinished"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            print(f"Making {folder}. This happens once.", file=sys.stderr)
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir()
            make(unfinished)
            unfinished.rename(folder)
    return folder


def pip(*arguments):
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", "-q", *arguments]
    subprocess.run(command, check=True, stdout=sys.stderr)


def packages(*pins):
    """A folder that holds these packages, and none that they depend on."""
    install = ("install", "--no-deps", "--no-compile", "--only-binary=:all:", *pins)
    return cached("+".join(pins), lambda folder: pip(*install, "--target", folder))
