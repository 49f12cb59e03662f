"""What a container gives for free, and bubblewrap has to be told: the machine is out of sight."""

import os
import platform
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from hitch.launcher.backends import bubblewrap_spec
from hitch.launcher.backends.bubblewrap import make_root_files
from hitch.launcher.protocol import Slot
from hitch.policy.settings import Host, Registration, Settings
from support.appliance import eventually
from support.native import Native
from support.projects import Served
from support.trees import SECRET, write

POLICY = "extends: write-exec\nsandbox: {file_mb: 2, scratch_mb: 3, memory_mb: 256}"
KEYCTL = {"x86_64": 250, "aarch64": 219}[platform.machine()]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    # Far longer than a socket's path can be.
    folder = tmp_path_factory.mktemp("bubblewrap") / ("long" * 30)
    hitch = Native(folder / "hitch", None)
    hitch.environment["OWNERS_VARIABLE"] = SECRET
    hitch.environment["TZ"] = "Europe/Berlin"
    yield Served(hitch, folder / "workspace", POLICY)
    hitch.purge()


def processes_named(word):
    return subprocess.run(["pgrep", "-f", word], capture_output=True).stdout.split()


def test_only_programs_are_shown(served):
    project, hitch = served.project(), served.hitch
    assert project.out("git --version").startswith("git version")
    others = ("/opt", "/usr/src", "/usr/local/src", "/run", "/var", "/sys")
    for place in (hitch.home, hitch.state_dir, served.workspace, *others):
        assert project.run("test", "-e", str(place))["exitCode"] == 1, place
    assert set(project.out("ls /etc").split()) <= {
        *("alternatives", "group", "hostname", "hosts", "ld.so.cache", "localtime", "mime.types"),
        *("nsswitch.conf", "os-release", "passwd", "protocols", "services"),
    }
    assert project.out("env -i date -d @0 +%z") == "+0100\n"
    assert project.out("cut -d: -f1 /etc/passwd") == "sandbox\n"
    environments = project.out("cat /proc/*/environ")
    assert "HOME=/home/sandbox" in environments
    assert SECRET not in environments
    assert "HITCH" not in environments
    assert "hitch.native" not in project.out("cat /proc/*/cmdline")
    # Process 1 leads the session, so no terminal outside is its own.
    assert project.out("cut -d' ' -f6 /proc/self/stat") == "1\n"


def test_the_machines_own_listeners_are_not_reached(served):
    project, name = served.project(), f"\0hitch-test-{os.getpid()}"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind(name)
        abstract.listen()
        for family, address in (("AF_INET", tcp.getsockname()), ("AF_UNIX", name)):
            code = f"import socket; socket.socket(socket.{family}).connect({address!r})"
            assert "ConnectionRefusedError" in project.run("python3", "-c", code)["stderr"]
            assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_what_no_namespace_confines_is_closed(served):
    project = served.project()
    # With no valid operation, the kernel's own answer is EOPNOTSUPP.
    code = "import ctypes; c = ctypes.CDLL(None, use_errno=True); "
    code += f"c.syscall({KEYCTL}, 9999); print(ctypes.get_errno())"
    assert project.run("python3", "-c", code)["stdout"] == "1\n"
    vsock = "import socket; socket.socket(socket.AF_VSOCK)"
    assert "PermissionError" in project.run("python3", "-c", vsock)["stderr"]
    assert "unshare failed" in project.sh("unshare --user true")["stderr"]
    assert project.sh("test -w /proc/sys/kernel/core_pattern")["exitCode"] == 1
    # Either the node is not the machine's, or it is not the command's to change.
    inside, outside = project.out("stat -c %d:%i /dev/null"), os.stat("/dev/null")
    assert inside != f"{outside.st_dev}:{outside.st_ino}\n" or outside.st_uid != os.getuid()
    assert project.out("echo x >/dev/null; head -c 3 /dev/urandom | wc -c") == "3\n"


def test_the_limits_that_can_be_had_hold_and_the_rest_are_named(served):
    project = served.project()
    assert project.sh("head -c 3M /dev/zero >big")["limit"] == "file_mb"
    assert not (project / "big").exists()
    for place in ("/tmp", "~", "/dev/shm"):
        filled = project.sh(f"for n in 1 2 3 4; do head -c 1M /dev/zero >{place}/$n; done")
        assert "No space left" in filled["stderr"]
    assert "Read-only" in project.sh("touch /dev/x")["stderr"]
    assert "MemoryError" in project.run("python3", "-c", "bytearray(300 * 2**20)")["stderr"]
    assert project.run("python3", "-c", "bytearray(100 * 2**20)")["exitCode"] == 0
    assert project.out("ulimit -Hu") == "1024\n"
    named = [gap.split()[0] for gap in served.started["isolation"]["notEnforced"]]
    assert named == ["cpus", "memory_mb", *(["processes"] if os.getuid() == 0 else [])]


def test_a_missing_package_is_not_blamed_on_the_build(served):
    result = served.project({"requirements.txt": "absent\n"}).run("python3", "-c", "import absent")
    assert "system-wide" in result["hint"]
    assert "env build" not in result["hint"]


def test_nothing_outlives_its_command_or_the_bridge(served):
    project, word = served.project(), f"600.{os.getpid()}"
    project.out(f"setsid sleep {word} >/dev/null 2>&1 &")
    assert not processes_named(word)
    project.started(f"setsid sleep {word} & echo begun; wait")
    assert processes_named(word)
    os.kill(served.hitch.pid, signal.SIGKILL)
    eventually(lambda: not processes_named(word), seconds=20)
    served.hitch.up()
    assert project.out("echo again") == "again\n"


def test_what_the_owner_keeps_among_the_programs_is_covered(monkeypatch):
    """A folder of the test's stands in for /usr/local/share, which it may not write."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, socket.socket(socket.AF_UNIX) as own:
        share = Path(name).resolve() / "share"
        write(share, dict.fromkeys(("tool/a", "home/a", "state/a", "work/a", "work/in/a"), "x"))
        own.bind(f"{share}/tool/a socket")
        monkeypatch.setattr(bubblewrap_spec, "_PROGRAMS", (*bubblewrap_spec._PROGRAMS, str(share)))
        monkeypatch.setattr("hitch.launcher.protocol.SLOTS", Path(name, "slots"))
        settings = Settings(
            instance="test",
            local_url="",
            sandbox_image="",
            workspaces=[Registration(root=f"{share}/{root}") for root in ("work", "work/in")],
            host=Host(home=f"{share}/home", private=(f"{share}/state",)),
        )
        with tempfile.TemporaryFile() as calls:
            os.pwrite(calls.fileno(), bubblewrap_spec.seccomp_filter(platform.machine()), 0)
            words = bubblewrap_spec.bubblewrap_arguments(
                bubblewrap_spec.find_system_folders(settings),
                make_root_files(Slot("test"), share / "work", None),
                settings,
                calls.fileno(),
            )
            argv = ["bwrap", *words[:-1], f"find {share} -exec stat -c '%F %n' {{}} +"]
            found = subprocess.check_output(argv, pass_fds=[calls.fileno()], text=True)
    assert [line for line in found.splitlines() if line.startswith(("regular", "socket"))] == [
        f"regular file {share}/tool/a"
    ]
