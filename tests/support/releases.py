"""Installs an earlier release of hitch from this repository's git history."""

import subprocess
import sys
import sysconfig
import venv

import pytest

from support.appliance import CHECKOUT
from support.trees import git

# The commits whose stored state today's code must open. Add each release as it is made.
RELEASES = ("62155ed",)


def install_release(commit, folder):
    """Installs the release in a new environment in `folder`, and returns its `hitch` program.

    The environment also sees the running one's packages, so pip fetches only the pins that differ.
    """
    source, environment = folder / "source", folder / "venv"
    _extract(commit, source)
    venv.create(environment, symlinks=True)
    (packages,) = environment.glob("lib/python*/site-packages")
    # Python reads no .pth file in a folder that is added this way, so today's source stays out.
    (packages / "shared.pth").write_text(sysconfig.get_path("purelib"))
    pip = [sys.executable, "-m", "pip", "--python", environment, "install"]
    pins = source / "images/requirements.txt"
    done = subprocess.run([*pip, "--constraint", pins, source], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return environment / "bin/hitch"


def _extract(commit, folder):
    folder.mkdir(parents=True)
    archive = folder.with_suffix(".tar")
    try:
        git(CHECKOUT, "archive", "--output", archive, commit)
    except subprocess.CalledProcessError as error:
        pytest.skip(
            f"The release {commit} cannot be read from this repository's history. In a shallow "
            f"clone, run `git fetch --unshallow`. git said: {error.stderr.decode().strip()}"
        )
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
