"""Restarts an engine under a running job. The engine is the soak's own, and never the machine's."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress

import docker

from hitch_cli.deploy import images as base
from hitch_cli.deploy import images as build
from soak import editions
from soak.rig import Rig, instance, outcome, project
from support.appliance import eventually

BRIDGE = "soak0"
PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


def run(plan, folder):
    names = {name for _, name in socket.if_nameindex()}
    assert "docker0" not in names, "this part needs a network namespace of its own"
    os.environ["PATH"] = PATH
    for words in (
        "link set lo up",
        f"link add {BRIDGE} type bridge",
        f"address add 10.213.0.1/24 dev {BRIDGE}",
        f"link set {BRIDGE} up",
    ):
        subprocess.run(["ip", *words.split()], check=True)
    usual, root = docker.from_env(timeout=600).api, project(folder / "work", editions.files(0))
    with own_engine(folder) as engine:
        copy_images(usual, engine.address)
        os.environ["DOCKER_HOST"] = engine.address
        with instance(folder) as hitch:
            rig = Rig(hitch, root)
            endings = enumerate((signal.SIGTERM, signal.SIGKILL))
            figures = {
                f"a job under {ending.name}": restart(rig, root, engine, ending, 2 * number)
                for number, ending in endings
            }
            return figures | {"audit records verified": len(rig.trail())}


def restart(rig, root, engine, ending, edition):
    """What the job's client is told."""
    rig.client("apply_patch", **editions.patch(edition, edition + 1))
    slow = editions.command(edition + 2, "echo written; sleep 600")
    job = rig.client("run_command", **slow, wait_ms=0, timeout_ms=600_000)["jobId"]
    eventually(lambda: rig.client("read_job", job_id=job, wait_ms=0)["stdout"])
    rig.trail()
    engine.stop(ending)
    engine.start()
    if ending == signal.SIGKILL:
        # An engine stops what has outlived it, and may take that for the owner's wish.
        rig.hitch.ok("up", "--no-tunnel")
    rig.await_bridge()
    is_error, data = outcome(rig.client, "read_job", job_id=job)
    assert is_error, data
    assert editions.on_disk(root) == edition + 1
    assert not editions.litter(root)
    rig.refresh()
    rig.await_commands()
    assert not outcome(rig.client, "run_command", **editions.command(edition + 2))[0]
    assert editions.on_disk(root) == edition + 2
    rig.await_only_the_pool()
    return data["error"]


def copy_images(usual, address):
    """The base stands in for the sandbox's image, which is ten times its size."""
    images, base_id = build.ensure_images(usual), base.ensure_base(usual)
    tags = [images.appliance, *usual.inspect_image(base_id)["RepoTags"]]
    with subprocess.Popen(["docker", "save", *tags], stdout=subprocess.PIPE) as saved:
        load = ["docker", "--host", address, "load", "--quiet"]
        subprocess.run(load, stdin=saved.stdout, stdout=subprocess.DEVNULL, check=True)
    docker.APIClient(address, version="auto").tag(base_id, *images.sandbox.split(":"))


class Engine:
    def __init__(self, folder, log):
        self._folder, self._log = folder, log
        self.address = f"unix://{folder}/docker.sock"

    def start(self):
        folder = self._folder
        (folder / "daemon.json").write_text("{}")
        (folder / "docker.pid").unlink(missing_ok=True)
        command = [
            *("dockerd", "--iptables=false", "--ip-forward=false", "--ip-masq=false"),
            *(f"--config-file={folder}/daemon.json", f"--pidfile={folder}/docker.pid"),
            *(f"--data-root={folder}/data", f"--exec-root={folder}/exec"),
            *(f"--host={self.address}", f"--containerd={folder}/containerd.sock"),
            *(f"--bridge={BRIDGE}", "--default-address-pool=base=10.214.0.0/16,size=24"),
        ]
        self._process = _daemon(command, self._log)
        eventually(self._answers, 180)

    def stop(self, ending=signal.SIGTERM):
        self._process.send_signal(ending)
        self._process.wait(120)

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()[-3000:]
        with suppress(docker.errors.DockerException, OSError):
            return docker.APIClient(self.address, version="auto").ping()


@contextmanager
def own_engine(folder):
    settings = folder / "containerd.toml"
    settings.write_text('version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n')
    command = [
        *("containerd", f"--config={settings}", f"--address={folder}/containerd.sock"),
        *(f"--root={folder}/containerd", f"--state={folder}/containerd-state"),
    ]
    with (folder / "log").open("w") as log, _daemon(command, log) as containerd:
        engine = Engine(folder, log)
        try:
            eventually((folder / "containerd.sock").exists)
            try:
                engine.start()
                yield engine
            finally:
                engine.stop()
        finally:
            containerd.terminate()
            _unmount_below(folder)


def _daemon(command, log):
    assert shutil.which(command[0]), f"this part needs {command[0]}"
    # Ctrl+C must not end it before the instance is purged.
    return subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)


def _unmount_below(folder):
    """An engine that was killed leaves mounts."""
    with open("/proc/mounts") as mounts:
        places = [line.split()[1] for line in mounts]
    for place in reversed(places):
        if place.startswith(f"{folder}/"):
            subprocess.run(["umount", "--lazy", place], check=False)
