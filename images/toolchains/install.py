"""Lists and installs conda-forge's toolchains. It runs no script of a package.

install.py list NAME
install.py install NAME VERSION
install.py keep NAME-VERSION...
"""

import asyncio
import os
import shutil
import sys
from pathlib import Path

from rattler import Gateway, Subdir, VirtualPackage, install, solve

TOOLCHAINS = Path("/hitch/toolchains")
CHANNELS = [f"{os.environ.get('CONDA_CHANNEL_ALIAS', '')}/conda-forge".lstrip("/")]
PACKAGES = {"node": "nodejs", "go": "go-nocgo", "java": "openjdk"}
# The image has a C compiler and a linker.
LEFT_OUT = ("gcc_impl", "binutils_impl", "sysroot", "kernel-headers", "libsanitizer")
# Their Java is a toolchain of its own.
ALONE = ("maven", "gradle")


def list_installed(name: str) -> set[str]:
    return {done.parent.name.partition("-")[2] for done in TOOLCHAINS.glob(f"{name}-*/.complete")}


async def list_versions(name: str) -> None:
    platforms = [Subdir.current(), "noarch"]
    versions = list_installed(name)
    try:
        found = await Gateway().query(CHANNELS, platforms, [PACKAGES.get(name, name)], False)
    except Exception as error:
        print(f"hitch-note: conda-forge could not be reached for {name}: {error}".splitlines()[0])
    else:
        versions.update(str(record.version) for records in found for record in records)
    print("hitch-result:", *versions)


async def install_version(name: str, version: str) -> None:
    prefix = TOOLCHAINS / f"{name}-{version}"
    if (done := prefix / ".complete").exists():
        return
    print(f"Installing {name} {version} from conda-forge", flush=True)
    shutil.rmtree(prefix, ignore_errors=True)
    wanted = [f"{PACKAGES.get(name, name)} =={version}"]
    records = [
        record
        for record in await solve(CHANNELS, wanted, virtual_packages=VirtualPackage.detect())
        if not record.name.normalized.startswith(LEFT_OUT)
        and (name not in ALONE or record.name.normalized == name)
    ]
    await install(records, prefix, execute_link_scripts=False, show_progress=False)
    done.touch()


def keep_only(*names: str) -> None:
    for prefix in TOOLCHAINS.iterdir():
        if prefix.name not in names:
            (prefix / ".complete").unlink(missing_ok=True)
            shutil.rmtree(prefix)


action, *arguments = sys.argv[1:]
try:
    if action == "keep":
        keep_only(*arguments)
    else:
        asyncio.run({"list": list_versions, "install": install_version}[action](*arguments))
except Exception as error:
    sys.exit(str(error))
sys.stdout.flush()
# The library's threads can crash an interpreter that is shutting down.
os._exit(0)
