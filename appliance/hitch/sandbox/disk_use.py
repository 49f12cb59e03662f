"""Measures the disk that the local back end takes, for `hitch doctor`."""

import shutil
from functools import partial

from hitch.common.locations import COPIES, LAYERS
from hitch.common.values import Value
from hitch.launcher.protocol import STORES
from hitch.snapshots.disk import size_of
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
    # A running command may close any folder.
    measure = partial(size_of, skips_unreadable=True)
    return DiskUse(
        copies=measure(SNAPSHOTS) + measure(COPIES),
        repositories=measure(REPOSITORIES),
        stores=measure(STORES),
        free=shutil.disk_usage(LAYERS).free,
    )
