"""Runs a command beside a real Kubernetes cluster of one node, with a registry. It needs root.

    python -m support.cluster COMMAND...

The cluster has network, mount and process namespaces of its own, and ends with the command. Only
its API server and its registry can be reached, on this machine's loopback. It accepts a
NetworkPolicy and does not enforce it.
"""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from hitch_cli.deploy import engine, images
from support.appliance import eventually
from support.forwarding import Forwarder

VARIABLE = "HITCH_TEST_CLUSTER"
PROGRAMS = Path(sys.prefix, "kubernetes")
PATH = f"{PROGRAMS}/bin:{os.environ['PATH']}:/usr/sbin:/sbin"
NODE, PODS, BRIDGE, API_PORT = "10.99.0.1", "10.99.1.0/24", "pods0", 6443
# The kubelet would set these for the whole machine, so it is shown copies that have its values.
KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


class Cluster:
    """What a test can do to the running cluster, as its administrator."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.kubeconfig = self.folder / "kubeconfig"
        facts = json.loads((self.folder / "facts.json").read_text())
        self.registry, self.api_port, self._pid = facts["registry"], facts["port"], facts["pid"]

    def kubectl(self, *words, input=None, check=True):
        command = [PROGRAMS / "bin/kubectl", f"--kubeconfig={self.kubeconfig}", *map(str, words)]
        command += [] if "--" in words else [f"--cache-dir={self.folder}/cache"]
        done = subprocess.run(command, input=input, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def pods(self, namespace):
        return json.loads(self.kubectl("get", "pods", "-n", namespace, "-o", "json"))["items"]

    def on_node(self, *words):
        """Returns the words that run a program in the node's network."""
        return ["nsenter", f"--net=/proc/{self._pid}/ns/net", "env", f"PATH={PATH}", *words]

    def enforce_policies(self, is_on):
        """Stands in for a network plugin: the node's firewall drops all that a pod sends."""
        rules = "table inet policies; delete table inet policies\n"
        if is_on:
            chain = f'{{ type filter hook prerouting priority 0; iifname "{BRIDGE}" drop; }}'
            rules += f"table inet policies {{ chain pods {chain}; }}\n"
        subprocess.run(self.on_node("nft", "-f", "-"), input=rules, text=True, check=True)

    @contextmanager
    def hiding_image(self, repository):
        folder = self.folder / "registry/docker/registry/v2/repositories" / repository
        folder.rename(self.folder / "hidden")
        try:
            yield
        finally:
            (self.folder / "hidden").rename(folder)

    def restart_api_server(self):
        pattern = f"^kube-apiserver .*{self.folder}"
        subprocess.run(["pkill", "-KILL", "-f", pattern], check=True)

    def wait_until_ready(self):
        eventually(lambda: " Ready" in self.kubectl("get", "nodes", check=False), 300)


def write_kubeconfig(file, port, folder):
    cluster = {
        "server": f"https://127.0.0.1:{port}",
        "certificate-authority": f"{folder}/server.crt",
    }
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": (folder / "token").read_text()}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    }
    file.write_text(json.dumps(config))


def _write_configuration(folder, registry):
    addresses = {"type": "host-local", "dataDir": f"{folder}/addresses", "subnet": PODS}
    plugin = {"type": "bridge", "bridge": BRIDGE, "isDefaultGateway": True, "ipam": addresses}
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{folder}/containerd.sock",
        "podLogsDir": f"{folder}/pod-logs",
        "resolvConf": "",
        # No name server runs. A test may start one there.
        "clusterDNS": [NODE],
        # It shares the machine, so it takes no control of its memory, disk or firewall.
        "failSwapOn": False,
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "makeIPTablesUtilChains": False,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "1%"},
        "oomScoreAdj": 0,
        "registryPullQPS": 0,
        # Nothing outside the node's network can reach it.
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
    }
    files = {
        "network/pods.conflist": {"cniVersion": "1.0.0", "name": "pods", "plugins": [plugin]},
        "kubelet.json": kubelet,
        "registry.json": {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": f"{folder}/registry"}},
            "http": {"addr": registry},
        },
    }
    (folder / "network").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    (folder / "containerd.toml").write_text(f"""
        version = 2
        root = "{folder}/containerd"
        state = "{folder}/containerd-state"
        grpc.address = "{folder}/containerd.sock"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{registry}/pause:1"
        restrict_oom_score_adj = true
        disable_hugetlb_controller = true
        cni = {{ bin_dir = "{PROGRAMS}/lib/cni", conf_dir = "{folder}/network" }}
    """)
    (folder / "token").write_text(token := secrets.token_hex(16))
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    for line in (
        "openssl genrsa -out accounts.key",
        """openssl req -x509 -newkey rsa:2048 -nodes -keyout server.key -out server.crt
            -subj /CN=test -addext subjectAltName=IP:127.0.0.1""",
    ):
        subprocess.run(line.split(), cwd=folder, capture_output=True, check=True)
    write_kubeconfig(folder / "inside", API_PORT, folder)


def _keep_running(folder, line):
    """Starts a program again whenever it ends, as it may until those that it needs are up."""
    with (folder / f"{line.split()[0]}.log").open("a") as log:
        while True:
            subprocess.run(line.split(), cwd=folder, stdout=log, stderr=log)
            time.sleep(1)


def run_node(folder, *listeners):
    folder, (api, registry) = Path(folder), (socket.socket(fileno=int(n)) for n in listeners)
    script = f"""
        mount -t tmpfs run /run; mount --make-rshared /
        ip link set lo up; ip link add node0 up type veth; ip address add {NODE}/32 dev node0
    """
    for number, (name, value) in enumerate(KERNEL_SETTINGS.items()):
        script += f"echo {value} >/run/{number}; mount --bind /run/{number} /proc/sys/{name}\n"
    subprocess.run(["sh", "-ec", script], check=True)
    Forwarder(API_PORT, api), Forwarder(registry.getsockname()[1], registry)
    for line in (
        "docker-registry serve registry.json",
        "etcd --data-dir=etcd",
        "containerd --config=containerd.toml",
        f"""kube-apiserver --etcd-servers=http://127.0.0.1:2379
            --tls-cert-file={folder}/server.crt --tls-private-key-file=server.key
            --advertise-address={NODE} --service-cluster-ip-range=10.99.2.0/24
            --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
            --service-account-issuer=https://test.invalid --token-auth-file=tokens.csv
            --authorization-mode=RBAC --kubelet-preferred-address-types=InternalIP""",
        """kube-controller-manager --kubeconfig=inside --leader-elect=false
            --service-account-private-key-file=accounts.key""",
        "kube-scheduler --kubeconfig=inside --leader-elect=false",
        f"""kubelet --config=kubelet.json --kubeconfig=inside --root-dir={folder}/kubelet
            --cert-dir=kubelet-certificates --node-ip={NODE} --hostname-override=node""",
    ):
        threading.Thread(target=_keep_running, args=[folder, line], daemon=True).start()
    threading.Event().wait()


def _push_pause_image(registry):
    """Any image that sleeps can hold a pod's namespaces."""
    api = engine.connect()
    container = api.create_container(images.ensure_base(api), ["/bin/sleep", "infinity"])
    api.commit(container, f"{registry}/pause", "1")
    api.remove_container(container)
    try:
        eventually(lambda: "digest" in api.push(f"{registry}/pause", "1"), 300)
    finally:
        api.remove_image(f"{registry}/pause:1")


def main(*command):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
    port, registry = listeners[0].getsockname()[1], f"127.0.0.1:{listeners[1].getsockname()[1]}"
    folder = Path(tempfile.mkdtemp(prefix="hitch-cluster-"))
    _write_configuration(folder, registry)
    write_kubeconfig(folder / "kubeconfig", port, folder)
    descriptors = [each.fileno() for each in listeners]
    # The shell is process 1, and reaps what the container runtime leaves.
    words = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
    words += ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-m", __spec__.name, "--node"]
    environment = {"PATH": PATH, "PYTHONPATH": str(Path(__file__).parents[1])}
    node = subprocess.Popen(
        [*words, folder, *map(str, descriptors)], env=environment, pass_fds=descriptors
    )
    try:
        facts = {"registry": registry, "port": port, "pid": node.pid}
        (folder / "facts.json").write_text(json.dumps(facts))
        _push_pause_image(registry)
        Cluster(folder).wait_until_ready()
        variables = {VARIABLE: str(folder), "KUBECONFIG": str(folder / "kubeconfig"), "PATH": PATH}
        return subprocess.call(command, env=os.environ | variables)
    finally:
        node.kill()
        node.wait()
        with suppress(AssertionError):  # Its processes take a moment to die.
            eventually(lambda: shutil.rmtree(folder, ignore_errors=True) or not folder.exists())


if __name__ == "__main__":
    sys.exit(run_node(*sys.argv[2:]) if sys.argv[1] == "--node" else main(*sys.argv[1:]))
