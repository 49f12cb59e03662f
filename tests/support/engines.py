"""Runs a command against a private engine of another kind. It needs root.

    python -m support.engines KIND FOLDER COMMAND...

Everything runs in network, mount and process namespaces of its own, so the machine's engine and
firewall are left alone, and nothing outlives the command. Images are copied from the usual engine.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import docker

from hitch_cli.deploy import engine, images
from support.users import ORDINARY_UID

PATH = f"{sys.prefix}/podman/bin:{os.environ['PATH']}:/usr/sbin:/sbin"
PROGRAMS = {
    "podman": ("podman", "docker-init", "/usr/lib/podman/aardvark-dns"),
    "rootless": ("dockerd", "rootlesskit", "newuidmap"),
    "gvisor": ("dockerd", "runsc"),
    "shared-folder": ("dockerd", "fusermount", "/usr/lib/python3/dist-packages/fusepy.py"),
}
# The exit code if the engine itself does not start.
CANNOT_START = 77
START_SECONDS = 120
_NAMESPACES = ("unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child")


def find_missing(kind):
    wanted = ("docker", "ip", *PROGRAMS[kind])
    return [name for name in wanted if not shutil.which(name, os.F_OK, PATH)]


def has_old_gvisor():
    """Debian 12's refuses a flag of `statx` that the image's `ls` passes."""
    program = shutil.which("runsc", path=PATH)
    version = subprocess.check_output([program, "--version"], text=True) if program else ""
    return bool(re.search(r"\b202[0-3]\d{4}\b", version))


def command_on(kind, folder, *command):
    """Returns the words that run `command`, with DOCKER_HOST naming a new engine in `folder`."""
    return [*_NAMESPACES, sys.executable, "-m", __spec__.name, kind, *map(str, (folder, *command))]


def _dockerd(folder, **settings):
    (folder / "daemon.json").write_text(json.dumps(settings))
    return [
        *("dockerd", "--iptables=false", f"--config-file={folder}/daemon.json"),
        *(f"--data-root={folder}/data", f"--host=unix://{folder}/engine.sock"),
    ]


def _gvisor(folder):
    def runsc(*flags):
        return {"path": shutil.which("runsc"), "runtimeArgs": ["--network=host", *flags]}

    os.environ["HITCH_TEST_RUNTIME"] = "runsc"
    runtimes = {
        "runsc": runsc("--host-fifo=open"),
        "unlimited": runsc("--host-fifo=open", "--ignore-cgroups"),
    }
    return _dockerd(folder, runtimes=runtimes)


def _rootless(folder):
    """Has no slirp4netns, which needs /dev/net/tun. The command joins the engine's network."""
    for name, line in {
        "passwd": f"rootless:x:{ORDINARY_UID}:{ORDINARY_UID}::{folder}:/bin/sh",
        "subuid": "rootless:200000:65536",
        "subgid": "rootless:200000:65536",
    }.items():
        (folder / name).write_text(f"{Path('/etc', name).read_text()}{line}\n")
        subprocess.run(["mount", "--bind", folder / name, f"/etc/{name}"], check=True)
    os.mkdir("/run/rootless")
    for owned in (folder, "/run/rootless"):
        os.chown(owned, ORDINARY_UID, ORDINARY_UID)
    return [
        *("setpriv", f"--reuid={ORDINARY_UID}", f"--regid={ORDINARY_UID}", "--clear-groups"),
        *("env", f"HOME={folder}", "XDG_RUNTIME_DIR=/run/rootless"),
        *("rootlesskit", "--copy-up=/run", "--propagation=rslave", "unshare", "--net"),
        *_dockerd(folder, group="root"),
        f"--userland-proxy-path={shutil.which('docker-proxy')}",
    ]


def _podman(folder):
    prefix = Path(shutil.which("podman")).parents[1]
    (folder / "containers.conf").write_text(
        f'[engine]\nhelper_binaries_dir = ["{prefix}/lib/podman", "/usr/lib/podman"]\n'
        f'init_path = "{shutil.which("docker-init")}"\n'
        'cgroup_manager = "cgroupfs"\nevents_logger = "file"\nlock_type = "file"\n'
        f'[network]\nnetwork_config_dir = "{folder}/networks"\n'
    )
    (folder / ".config/containers").mkdir(parents=True, exist_ok=True)
    policy = {"default": [{"type": "insecureAcceptAnything"}]}
    (folder / ".config/containers/policy.json").write_text(json.dumps(policy))
    return [
        *("env", f"HOME={folder}", f"CONTAINERS_CONF={folder}/containers.conf", "podman"),
        *(f"--root={folder}/data", "system", "service", "--time=0", f"unix://{folder}/engine.sock"),
    ]


def _shared_folder(folder):
    """The command's temporary files are in a folder that only the engine sees through FUSE."""
    (shared := folder / "shared").mkdir(exist_ok=True)
    os.environ["TMPDIR"] = str(shared)
    script = '/usr/bin/python3 -I "$0" "$TMPDIR" & '
    script += 'while ! mountpoint -q "$TMPDIR"; do kill -0 $! || exit; sleep 0.1; done; '
    script += 'unset TMPDIR; exec "$@"'
    program = Path(__file__).with_name("shared_folder.py")
    return ["unshare", "--mount", "sh", "-c", script, program, *_dockerd(folder)]


_ENGINES = {
    "podman": _podman,
    "rootless": _rootless,
    "gvisor": _gvisor,
    "shared-folder": _shared_folder,
}


def _wait_for(daemon, address):
    deadline = time.monotonic() + START_SECONDS
    while daemon.poll() is None and time.monotonic() < deadline:
        with suppress(docker.errors.DockerException, OSError):
            return docker.APIClient(address, version="auto", timeout=900)
        time.sleep(0.2)
    return None


def _save_images(folder):
    """Returns the file of each image, by its tag. Engines in neighbouring folders share them."""
    usual = engine.connect()
    built = vars(images.ensure_images(usual)).values()
    tags = (*usual.inspect_image(images.ensure_base(usual))["RepoTags"], *built)
    files = {tag: folder.with_name(f"{tag.replace('/', '-')}.tar") for tag in tags}
    for tag, file in files.items():
        if not file.exists():
            subprocess.run(["docker", "save", f"--output={file}", tag], check=True)
    return files


def main(kind, folder, *command):
    assert os.getpid() == 1, "start it with `command_on`"
    os.environ["PATH"], folder = PATH, Path(folder)
    saved = _save_images(folder)
    # So that the new engine finds nothing of the usual one.
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "run", "/run"], check=True)
    subprocess.run(["mount", "--make-rshared", "/"], check=True)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    address = f"unix://{folder}/engine.sock"
    words = _ENGINES[kind](folder)
    with (folder / "log").open("w") as log:
        daemon = subprocess.Popen(words, stdout=log, stderr=log)
    if not (private := _wait_for(daemon, address)):
        print(*(folder / "log").read_text().splitlines()[-5:], sep="\n")
        return CANNOT_START
    for tag, file in saved.items():
        if not images.image_id(private, tag):
            subprocess.run(["docker", "--host", address, "load", "-qi", file], stdout=2, check=True)
    if kind == "rootless":
        pid = Path("/run/rootless/docker.pid").read_text()
        join = ("nsenter", f"--target={pid}", "--net")
        subprocess.run([*join, "ip", "link", "set", "lo", "up"], check=True)
        command = (*join, *command)
    child = subprocess.Popen(command, env=os.environ | {"DOCKER_HOST": address})
    # Process 1 has to reap every orphan, or an engine would wait for one for ever.
    while (ended := os.wait())[0] != child.pid:
        pass
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
