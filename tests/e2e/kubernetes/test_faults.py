"""Each fault gives a clear error, lands nothing, runs no command twice, and leaves no pod."""

import json

import pytest

from support.appliance import eventually
from support.on_cluster import OnCluster

pytestmark = pytest.mark.timeout(900)
JOB = "echo x >made; echo started; sleep 600"


@pytest.fixture(scope="module")
def served(serve):
    """With no pod waiting, every pod that is left is a fault."""
    return serve("sandbox: {waiting: 0, memory_mb: 256}", kind=OnCluster)


@pytest.fixture
def project(served):
    yield (project := served.project())
    assert not (project / "made").exists()
    eventually(lambda: not served.hitch.pods(), 180)
    assert project.client.finished(project.sh("echo works"))["stdout"] == "works\n"


def evict(hitch, name):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{hitch.namespace}/pods/{name}/eviction"
    hitch.cluster.kubectl("create", "--raw", path, "-f", "-", input=json.dumps(eviction))


def restart_api_server(hitch, name):
    hitch.cluster.restart_api_server()
    hitch.cluster.wait_until_ready()


def kill_launcher(hitch, name):
    (launcher,) = hitch.containers("launcher")
    launcher.kill()
    launcher.start()


FAULTS = {
    "the pod was evicted": evict,
    "the pod was deleted": lambda hitch, name: hitch.kubectl("delete", "pod", name),
    "the connection to the pod was lost": lambda hitch, name: hitch.link.cut(),
    "API server does not answer": restart_api_server,
    "the launcher stopped": kill_launcher,
}


@pytest.mark.parametrize("reason", FAULTS)
def test_a_job_that_loses_its_pod(served, project, reason):
    job_id = project.started(JOB)
    (name,) = served.hitch.sandboxes_running("600")
    FAULTS[reason](served.hitch, name)
    message = served.hitch.job_error(project, job_id)
    assert reason in message
    assert "nothing was kept" in message
    # No other pod has been made for it.
    assert {each["metadata"]["name"] for each in served.hitch.pods()} <= {name}


def test_a_stream_that_is_cut_while_the_changes_arrive(served, project):
    link = served.hitch.link
    before, script = link.bytes_received, "echo x >made; truncate -s 1G z"
    job_id = project.sh(script, wait_ms=0, interactive=False)["jobId"]
    eventually(lambda: link.bytes_received > before + (1 << 20))
    link.cut()
    assert "connection to the pod was lost" in served.hitch.job_error(project, job_id)


def test_a_command_that_is_killed_for_memory(project):
    done = project.client.finished(project.sh("echo x >made; python3 -c 'b\"x\" * (1 << 30)'"))
    assert (done["limit"], project.withheld(done)) == (
        "memory_mb",
        {"made": "command did not finish"},
    )


def test_a_full_quota(served, project):
    served.hitch.kubectl("create", "quota", "full", "--hard=pods=0")
    eventually(lambda: served.hitch.kubectl("get", "quota", "full", "-o", "jsonpath={..used}"))
    refusal = project.client.error("run_command", command=["touch", "made"], cwd=project.path("."))
    served.hitch.kubectl("delete", "quota", "full")
    assert "exceeded quota: full" in refusal["message"]


def test_an_image_that_cannot_be_pulled(served, project):
    file = served.hitch.state_dir / "cluster/access.json"
    text = file.read_text()
    file.write_text(text.replace("hitch-sandbox@", "never-pushed@"))
    refusal = project.client.error("run_command", command=["touch", "made"], cwd=project.path("."))
    file.write_text(text)
    assert "cannot pull" in refusal["message"]
    assert "hitch images push" in refusal["message"]


def test_pods_end_by_themselves_when_hitch_goes_silent(served, project):
    """No connection closes, as when the owner's machine loses its power or its network."""
    hitch, job_id = served.hitch, project.started(JOB)
    (name,) = hitch.sandboxes_running("600")
    hitch.link.is_flowing.clear()
    try:
        phase = ("get", "pod", name, "-o", "jsonpath={.status.phase}")
        eventually(lambda: hitch.kubectl(*phase) in ("Succeeded", "Failed"), 180)
        assert not hitch.sandboxes_running("600")
    finally:
        hitch.link.is_flowing.set()
    assert "nothing was kept" in hitch.job_error(project, job_id)


def test_a_waiting_pod_that_has_died_is_replaced_and_stopping_removes_all(serve):
    served = serve(kind=OnCluster)
    hitch, project = served.hitch, served.project()
    project.out("true")
    eventually(lambda: {each["status"]["phase"] for each in hitch.pods()} == {"Running"}, 180)
    hitch.kubectl("delete", "pods", "--all")
    assert project.out("echo x >>log; cat log") == "x\n"
    hitch.ok("off")
    eventually(lambda: not hitch.pods(), 180)
    assert not (hitch.state_dir / "cluster/access.json").exists()
