"""What the launcher grants, asked from inside the bridge's container, and what it keeps running."""

import json
import os

import pytest

from hitch.launcher.containers.services import PYTHON, copy_volume
from hitch.launcher.containers.spec import INSTANCE_LABEL
from hitch.launcher.pool import RECENT_COPIES
from support.appliance import eventually

COPIES = 6
PREAMBLE = """
import json, os, time
from contextlib import ExitStack
from hitch.common.errors import HitchError
from hitch.launcher.protocol import LeaseRequest
from hitch.sandbox.backend import ProcessControls, ProcessSpec
from hitch.sandbox.launcher_client import LeaseSource
from hitch.sandbox.shell import FifoTransport, ShellProcess
from hitch.sandbox.output import CommandOutput

def start(lease, script):
    spec = ProcessSpec(["sh", "-c", script], "", 600, CommandOutput(), ProcessControls())
    process = ShellProcess(FifoTransport(lease, lambda: False, stack), spec, "")
    while not spec.output.stdout.size:
        process.advance(0.1)

def is_alive(lease):
    try:
        os.close(os.open(lease.slot.io / "go", os.O_WRONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True

stack = ExitStack()

def lease_sandbox(copy, **more):
    return LeaseSource(leases_ahead=False).take(LeaseRequest(copy_number=copy, **more))
"""


@pytest.fixture(scope="module")
def instance(serve):
    return serve("sandbox: {running: 2, waiting: 1}").hitch


def in_bridge(hitch, code):
    (bridge,) = hitch.containers("bridge")
    done = bridge.exec_run([PYTHON[0], "-c", PREAMBLE + code])
    assert done.exit_code == 0, done.output.decode()
    return json.loads(done.output)


def volume_names(hitch):
    found = hitch.engine.volumes.list(filters={"label": f"{INSTANCE_LABEL}={hitch.id}"})
    return {volume.name for volume in found}


def test_only_the_numbered_copies_can_be_leased(instance):
    code = f"""
lease_sandbox({COPIES - 1}).close()
try:
    lease_sandbox({COPIES})
except HitchError as error:
    print(json.dumps(error.message))
"""
    assert "no such working copy" in in_bridge(instance, code)


def test_a_request_can_name_no_other_folder_and_a_copy_cannot_become_a_link(instance):
    code = """
import socket
from hitch.common.locations import COPIES
from hitch.launcher.protocol import SOCKET, LeaseRequest

def is_granted(request):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(SOCKET))
        connection.sendall(json.dumps(request).encode() + b"\\n")
        return b"slot" in connection.recv(4096)

def is_moved(folder):
    try:
        folder.rename(folder.with_name("aside"))
    except OSError:
        return False
    return True

good = LeaseRequest(copy_number=5).model_dump()
(key,) = good
bad = [{key: value} for value in (-1, "build", "../state", "5", True, None)]
bad += [good | {"source": "/hitch/state"}]
bad += [good | {"environment": value} for value in ("0" * 16, "../state", {"image": "other"})]
print(json.dumps([is_granted(good), *map(is_granted, bad), is_moved(COPIES / "5")]))
"""
    assert in_bridge(instance, code) == [True] + [False] * 11


def test_the_bridge_can_write_its_copies_and_nothing_that_is_mounted_by_path(instance):
    code = """
from hitch.common.locations import COPIES, LAUNCHER_VOLUME
lease = lease_sandbox(5)
paths = [LAUNCHER_VOLUME, *LAUNCHER_VOLUME.rglob("*")]
print(json.dumps({
    "writable": [str(p) for p in paths if (p.is_dir() or p.is_file()) and os.access(p, os.W_OK)],
    "has_slot": lease.slot.io in paths,
    "copies": list({(p.stat().st_uid, p.stat().st_mode) for p in COPIES.iterdir()}),
}))
"""
    seen = in_bridge(instance, code)
    assert seen == {"writable": [], "has_slot": True, "copies": [[os.getuid(), 0o40755]]}
    own = instance.engine.volumes.get(f"hitch-{instance.id}-launcher").attrs["Mountpoint"]
    for sandbox in eventually(lambda: instance.containers("sandbox")):
        (copy, *others) = sandbox.attrs["HostConfig"]["Mounts"]
        assert copy["Source"] in {copy_volume(instance.id, str(n)) for n in range(COPIES)}
        assert all(each["Source"].startswith(f"{own}/") and each["ReadOnly"] for each in others)


def test_a_copy_is_leased_again_only_once_its_last_sandbox_is_dead(instance):
    code = """
first, other = lease_sandbox(5), lease_sandbox(4)
for lease in (first, other):
    start(lease, "echo begun; sleep 600")
second = lease_sandbox(5)
seen = [is_alive(lease) for lease in (first, other, second)]
for lease in (first, other, other):
    lease.kill()
print(json.dumps([*seen, is_alive(other), is_alive(second)]))
"""
    assert in_bridge(instance, code) == [False, True, True, False, True]


def test_only_a_leased_and_living_sandbox_can_be_joined(instance):
    code = """
def is_joined(slot):
    try:
        lease_sandbox(4, loopback_of=slot).close()
    except HitchError:
        return False
    return True

lease = lease_sandbox(5)
seen = [is_joined("0" * 16), is_joined(lease.slot.name)]
lease.kill()
print(json.dumps([*seen, is_joined(lease.slot.name)]))
"""
    assert in_bridge(instance, code) == [False, True, False]


def test_sandboxes_wait_only_for_the_most_recently_used_copies(instance):
    in_bridge(instance, f"for n in range({COPIES}): lease_sandbox(n).kill()\nprint(0)")
    recent = [copy_volume(instance.id, str(n)) for n in range(COPIES)][-RECENT_COPIES:]

    def mounted():
        # The bridge still holds its advance lease, whose sandbox the leases above have killed.
        sandboxes = [each for each in instance.containers("sandbox") if each.status == "running"]
        return sorted(each.attrs["HostConfig"]["Mounts"][0]["Source"] for each in sandboxes)

    eventually(lambda: mounted() == recent)


def test_a_launcher_that_was_killed_removes_its_sandboxes_before_it_answers(instance):
    before = {each.id for each in eventually(lambda: instance.containers("sandbox"))}
    instance.containers("launcher")[0].restart(timeout=0)
    code = """
from hitch.sandbox.launcher_client import is_launcher_up
while not is_launcher_up():
    time.sleep(0.01)
print(0)
"""
    in_bridge(instance, code)
    assert not before & {each.id for each in instance.containers("sandbox")}


def test_copies_go_with_a_lower_limit_and_with_a_purge(instance):
    before = volume_names(instance)
    instance.up(policy="sandbox: {running: 1, waiting: 1}")
    assert before - volume_names(instance) == {copy_volume(instance.id, str(COPIES - 1))}
    instance.purge()
    assert volume_names(instance) == set()
