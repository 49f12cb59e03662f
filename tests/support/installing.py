"""hitch as a user gets it: built from a copy of the source, and installed somewhere else."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support.appliance import CHECKOUT, Hitch
from support.trees import git

UV = Path(sys.executable).with_name("uv")


def source_files():
    """What a commit of the checkout would hold, as it is now."""
    names = git(CHECKOUT, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return [name for name in names.split("\0") if (CHECKOUT / name).is_file()]


def source(folder, version=None):
    for name in source_files():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, folder / name)
    if version:
        file = folder / "appliance/hitch/__init__.py"
        file.write_text(re.sub(r'(?<=__version__ = ")[^"]+', version, file.read_text()))
    return folder


def uv(*arguments, env=None):
    command = [UV, "--quiet", *arguments, "--python", sys.executable]
    done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def wheel(folder):
    uv("build", "--wheel", folder)
    (built,) = (folder / "dist").glob("*.whl")
    return built


class Installed(Hitch):
    """Driven through the `hitch` that `uv tool install` made, with no checkout in sight."""

    def install(self, requirement):
        places = {"UV_TOOL_DIR": str(self.tools), "UV_TOOL_BIN_DIR": str(self.folder / "bin")}
        pins = CHECKOUT / "images/requirements.txt"
        uv("tool", "install", "--compile-bytecode", "--constraints", pins, requirement, env=places)

    @property
    def tools(self):
        return self.folder / "tools"

    def cli(self, *arguments, cwd=None):
        return subprocess.run(
            [self.folder / "bin/hitch", *map(str, arguments)],
            cwd=cwd or self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
