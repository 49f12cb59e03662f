"""No network, whether or not the cluster enforces its policy. The listener is the test's own."""

import json
import subprocess
import sys

import pytest

from support.cluster import NODE
from support.on_cluster import OnCluster
from support.projects import Served

pytestmark = pytest.mark.timeout(900)
PORT = 18080
LISTEN = f"""
import socket
server = socket.create_server(("{NODE}", {PORT}))
print("listening", flush=True)
while True:
    print(server.accept()[0].recv(99).decode(), flush=True)
"""
ALLOW_WEB = """
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: allow-web}
spec: {podSelector: {}, policyTypes: [Egress], egress: [{ports: [{port: 443}]}]}
"""


def send(word):
    return ["timeout", "3", "bash", "-c", f"echo -n {word} >/dev/tcp/{NODE}/{PORT}"]


@pytest.fixture
def hitch(tmp_path, engine):
    instance = OnCluster(tmp_path / "hitch", engine)
    yield instance
    instance.cluster.enforce_policies(False)
    instance.purge()


@pytest.fixture
def heard(hitch):
    """Returns what a listener on the node has been sent. An ordinary pod sends it "ordinary"."""
    words = hitch.cluster.on_node(sys.executable, "-c", LISTEN)
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as listener:
        assert listener.stdout.readline() == "listening\n"
        image = f"--image={hitch.cluster.registry}/pause:1"
        run = ("run", hitch.namespace, image, "--restart=Never", "--command", "--")
        hitch.cluster.kubectl(*run, "/usr/bin/env", "PATH=/usr/bin", *send("ordinary"))
        assert listener.stdout.readline() == "ordinary\n"
        hitch.cluster.kubectl("delete", "pod", hitch.namespace, "--wait=false")

        def finish():
            listener.kill()
            return listener.stdout.read()

        yield finish
        listener.kill()


def test_the_init_step_leaves_no_network_where_no_policy_is_enforced(hitch, heard, tmp_path):
    project = Served(hitch, tmp_path / "workspace").project()
    assert "Network is unreachable" in project.run(*send("sandbox"))["stderr"]
    assert heard() == ""


def test_a_policy_counts_only_while_it_is_enforced(hitch, heard, tmp_path):
    hitch.has_init_step, workspace = False, tmp_path / "workspace"
    workspace.mkdir()
    hitch.apply_manifests(file := hitch.write_policy())
    error = hitch.json("up", "--no-tunnel", "-w", workspace, "--policy", file)["error"]
    assert error["code"] == "ISOLATION_FAILED"
    assert f"can reach {NODE}:10250" in error["message"]
    assert "--init-step" in error["message"]

    hitch.cluster.enforce_policies(True)
    project = Served(hitch, workspace).project()
    assert project.run(*send("enforced"))["exitCode"] == 124
    assert "NET_ADMIN" not in json.dumps(hitch.pods())

    # One pod runs a job, and another has passed its first proof and waits.
    job_id = project.started("echo x >made; echo started; sleep 600")
    hitch.wait_until_filled(2)
    hitch.cluster.enforce_policies(False)
    refusal = project.client.error("run_command", command=send("late"), cwd=project.path("."))
    assert "does not enforce" in refusal["message"]
    assert "does not enforce" in hitch.job_error(project, job_id)
    assert not (project / "made").exists()
    assert heard() == ""


def test_a_policy_that_allows_traffic_or_none_at_all_is_refused(hitch, tmp_path):
    hitch.has_init_step = False
    hitch.cluster.enforce_policies(True)
    project = Served(
        hitch,
        tmp_path / "workspace",
    ).project()
    job_id = project.started("echo started; sleep 600")

    def refusal():
        return project.client.error("run_command", command=["true"], cwd=project.path("."))[
            "message"
        ]

    hitch.wait_until_filled(2)
    hitch.kubectl("apply", "-f", "-", input=ALLOW_WEB)
    assert "allow-web allows some traffic" in refusal()
    assert "allow-web allows some traffic" in hitch.job_error(project, job_id)
    hitch.kubectl("delete", "networkpolicy", "allow-web")
    assert project.out("echo runs") == "runs\n"
    hitch.kubectl("delete", "networkpolicy", "deny-all")
    assert "no network policy that denies all" in refusal()
