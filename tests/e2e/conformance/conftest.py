import os
import shutil
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from support import cluster
from support.appliance import Hitch
from support.native import Native
from support.on_cluster import OnCluster
from support.projects import Served
from support.users import ORDINARY_UID, command_as

# By the `isolation.kind` that each reports. Another back end joins with a subclass of `Hitch`.
BACKENDS = {"container": Hitch, "bubblewrap": Native, "kubernetes": OnCluster}
# Only root can be another user too.
USERS = {"root": 0, "user": ORDINARY_UID} if os.getuid() == 0 else {"user": os.getuid()}
LOCAL = ("container", "bubblewrap")
VARIANTS = {f"{kind}-{name}": (kind, uid) for kind in LOCAL for name, uid in USERS.items()}
if cluster.VARIABLE in os.environ:  # `scripts/cluster` has started one.
    VARIANTS = {"kubernetes-user": ("kubernetes", ORDINARY_UID)}
# Starts a program as `nohup` would. No command may inherit that.
IGNORING_SIGNALS = ("sh", "-c", 'trap "" HUP INT QUIT; exec "$@"', "sh")


@pytest.fixture(scope="package")
def instance_of(engine):
    """Returns a variant's instance, which starts on first use and is shared by all these files."""

    @cache
    def start(variant):
        kind, uid = VARIANTS[variant]
        # Only their owner can enter pytest's own folders.
        folder = Path(tempfile.mkdtemp(prefix="hitch-conformance-"))
        stack.callback(shutil.rmtree, folder)
        hitch = BACKENDS[kind](folder / "hitch", engine)
        hitch.environment["TZ"] = "Europe/Berlin"
        hitch.command = [*IGNORING_SIGNALS, *command_as(uid, hitch, folder)]
        stack.callback(hitch.purge)
        served = Served(hitch, folder / "workspace", uid=uid)
        isolation = served.started["isolation"]
        assert (isolation["kind"], isolation["ok"]) == (kind, True), isolation
        return served

    with ExitStack() as stack:
        yield start


# The other tests of e2e/ run as root where they can, so CI leaves root out here.
@pytest.fixture(
    params=[
        pytest.param(name, marks=[pytest.mark.extended] * name.endswith("root"))
        for name in VARIANTS
    ]
)
def served(request, instance_of):
    return instance_of(request.param)
