"""Measures the disk that the local back end takes, for `hitch doctor`."""

import shutil
import subprocess
from pathlib import Path

from hitch.common.locations import COPIES, LAYERS
from hitch.common.values import Value
from hitch.launcher.protocol import STORES
from hitch.snapshots.project_files import REPOSITORIES, SNAPSHOTS


class DiskUse(Value):
    """Each is in bytes."""

    # Snapshots and working copies.
    copies: int
    repositories: int
    # Dependencies and build output.
    stores: int
    free: int


def measure_disk_use() -> DiskUse:
    return DiskUse(
        copies=_measure(SNAPSHOTS) + _measure(COPIES),
        repositories=_measure(REPOSITORIES),
        stores=_measure(STORES),
        free=shutil.disk_usage(LAYERS).free,
    )


def _measure(folder: Path) -> int:
    """Leaves out what cannot be read, since a running command may close or remove any folder."""
    du = subprocess.run(["du", "-sk", folder], capture_output=True, env={"PATH": "/usr/bin:/bin"})
    return int(du.stdout.partition(b"\t")[0] or 0) * 1024
