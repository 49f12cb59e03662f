"""What a pod is given, and the features that cross its stream."""

import json
import os

import pytest

from support.appliance import eventually
from support.building import ANSWER, Owner
from support.on_cluster import OnCluster
from support.servers import start_echo

pytestmark = pytest.mark.timeout(1800)
POLICY = """
toolsets: [python, preview]
sandbox:
  processes: 64
  file_mb: 200
  disk_mb: 300
  kubernetes: {runtime_class: plain, node_selector: {kubernetes.io/os: linux}}
"""
RUNTIME_CLASS = (
    "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: plain}, handler: runc}"
)


class WithRuntimeClass(OnCluster):
    def up(self, *roots, policy=None):
        self.cluster.kubectl("apply", "-f", "-", input=RUNTIME_CLASS)
        return super().up(*roots, policy=policy)


@pytest.fixture(scope="module")
def served(serve):
    return serve(POLICY, kind=WithRuntimeClass)


def test_a_pod_has_no_privilege_no_token_no_port_and_no_shared_storage(served):
    project = served.project()
    job_id = project.started("echo started; sleep 600")
    (name,) = served.hitch.sandboxes_running("600")
    spec = json.loads(served.hitch.kubectl("get", "pod", name, "-o", "json"))["spec"]
    project.client("control_job", job_id=job_id, action="stop")
    assert (spec["runtimeClassName"], spec["nodeSelector"]) == (
        "plain",
        {"kubernetes.io/os": "linux"},
    )
    assert all(set(each) == {"name", "emptyDir"} for each in spec["volumes"])
    step, *others = spec["initContainers"] + spec["containers"]
    assert (step["name"], "volumeMounts" in step) == ("network", False)
    for container in others:
        rights = container["securityContext"]
        assert (rights["runAsUser"] > 0, rights["capabilities"]) == (True, {"drop": ["ALL"]})
        assert "@sha256:" in container["image"]
        assert "ports" not in container
    assert (
        project.out("ls /var/run/secrets /hitch/pod 2>&-; env | grep KUBE; cat /etc/resolv.conf")
        == ""
    )
    assert "python" not in project.out("cat /proc/*/comm")
    logs = served.hitch.cluster.folder.glob("pod-logs/**/*.log")
    assert not any("started" in each.read_text() for each in logs if each.exists())


def test_only_the_launcher_has_a_token_and_it_cannot_reach_the_node(served):
    hitch = served.hitch
    (bridge,), (launcher,) = hitch.containers("bridge"), hitch.containers("launcher")
    token = json.loads((hitch.state_dir / "cluster/access.json").read_text())["token"]
    assert token != (hitch.folder / "token").read_text()
    assert token not in json.dumps([bridge.attrs, launcher.attrs])
    assert str(hitch.state_dir) not in json.dumps(bridge.attrs["Mounts"])
    assert {each["Destination"] for each in launcher.attrs["Mounts"]} == {
        "/hitch/cluster",
        "/hitch/launcher",
    }

    pod = eventually(hitch.pods)[0]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "other"}, "spec": pod["spec"]}
    text = json.dumps(pod)

    def is_admitted(text):
        words = ("create", "--dry-run=server", f"--token={token}", "-f", "-")
        return bool(hitch.kubectl(*words, input=text, check=False))

    assert is_admitted(text)
    for old, new in (
        ('"volumes": [', '"volumes": [{"name": "node", "hostPath": {"path": "/"}}, '),
        ('"restartPolicy": "Never"', '"restartPolicy": "Never", "hostPID": true'),
        ("NET_ADMIN", "SYS_ADMIN"),
        ('"name": "network"', '"name": "another"'),
        ("RuntimeDefault", "Unconfined"),
    ):
        assert not is_admitted(text.replace(old, new)), new


def test_doctor_checks_rights_images_and_isolation(served):
    hitch = served.hitch

    def failures():
        checks = hitch.json("doctor", "--no-fix")["checks"]
        assert {"cluster.rights", "cluster.images", "isolation.network"} <= {
            c["name"] for c in checks
        }
        found = {each["name"]: each["detail"] for each in checks if not each["ok"]}
        return {name: found[name] for name in found if name.startswith(("cluster", "isolation"))}

    assert failures() == {}
    account = f"--serviceaccount={hitch.namespace}:hitch-launcher"
    hitch.kubectl("create", "clusterrolebinding", hitch.namespace, "--clusterrole=edit", account)
    with hitch.cluster.hiding_image("team/hitch-sandbox"):
        found = failures()
    hitch.kubectl("delete", "clusterrolebinding", hitch.namespace)
    assert "can create pods in kube-system" in found["cluster.rights"]
    assert "hitch-sandbox@" in found["cluster.images"]
    pushed = hitch.ok("images", "push", f"{hitch.cluster.registry}/other")["images"]
    assert all(map(hitch.engine.api.inspect_distribution, pushed))
    assert failures() == {}


def test_input_stopping_and_limits(served):
    project = served.project()
    job_id = project.started("echo ready; cat >typed", interactive=True)
    project.client("control_job", job_id=job_id, action="write", input="é\n")
    project.client.finished(project.client("control_job", job_id=job_id, action="close"))
    assert (project / "typed").read_text() == "é\n"

    late = project.client.finished(project.sh("echo x >late; sleep 600", timeout_ms=1000))
    assert (late["limit"], project.withheld(late)) == (
        "timeout_ms",
        {"late": "command did not finish"},
    )
    forks = "import os, time\nfor n in range(99): os.fork() or time.sleep(600)"
    assert "temporarily unavailable" in project.run("python3", "-c", forks)["stderr"]
    assert project.sh("truncate -s 300M /tmp/large")["limit"] == "file_mb"
    full = project.sh("for n in 1 2 3; do fallocate -l 150M $n; done; sleep 600")
    assert project.client.finished(full)["limit"] == "disk_mb"
    assert (
        "disk_mb"
        in project.client.error(
            "run_command", command=["truncate", "-s", "150M", "1", "2", "3"], cwd=project.path(".")
        )["message"]
    )
    assert set(os.listdir(project.root)) == {".git", "a.txt", "typed"}


def test_git_lasts_in_a_draft(served):
    project = served.project()
    project.client("draft", action="open", name="work", path=project.path("."))
    project.out("echo b >b.txt; git add b.txt; git commit -qm 'Add b'", draft="work")
    assert project.out("git log -1 --format=%s; cat b.txt", draft="work") == "Add b\nb\n"
    assert not (project / "b.txt").exists()
    served.hitch.ok("drafts", "apply", "work", "--yes")
    assert (project / "b.txt").read_text() == "b\n"


def test_a_python_session_keeps_its_state_and_loses_what_the_gate_refused(served):
    project = served.project()

    def cell(code):
        arguments = {"code": code, "cwd": project.path(".")}
        return project.client("call_capability", name="toolpy", arguments=arguments)

    cell("n = 41\nfor name in 'made', '.mcp.json': print('{}', file=open(name, 'w'), flush=True)")
    assert ((project / "made").exists(), (project / ".mcp.json").exists()) == (True, False)
    (project / "a.txt").write_text("edited")
    seen = cell("import os; print(n + 1, open('a.txt').read(), os.path.exists('.mcp.json'))")
    assert seen["stdout"] == "42 edited False\n"


def test_what_cannot_run_beside_a_pod_says_so(served):
    project = served.project()
    job_id = start_echo(project)
    error = served.hitch.json("forward", job_id, 8000, "--local-port", 0)["error"]
    assert (error["code"], "sandbox.backend: local" in error["hint"]) == ("NOT_AVAILABLE", True)
    arguments = {"action": "start", "job_id": job_id, "url": "http://localhost:8000"}
    error = project.client.error("call_capability", name="browser_session", arguments=arguments)
    assert "sandbox.backend: local" in error["hint"]
    project.client("control_job", job_id=job_id, action="stop")


def test_an_environment_comes_from_the_nodes_images_and_not_through_the_stream(served, index):
    project, hitch = served.project({"requirements.txt": "hitch-answer==1.0\n"}), served.hitch
    setup = "redis-cli set n 3 && head -c 30M /dev/urandom >.venv/large"
    options = ("--service", "redis", "--toolchain", "node=22", "--setup", setup)
    Owner(hitch, index).build(project, *options)
    before = hitch.link.bytes_sent
    script = f"python -c '{ANSWER}'; redis-cli get n; node -v | cut -c-3; wc -c <.venv/large"
    for _ in range(2):
        done = project.client.finished(project.sh(f"{script}; redis-cli del n; rm .venv/large"))
        assert (done["stdout"].split(), done["changes"]) == (
            ["1.0", "3", "v22", f"{30 << 20}", "1"],
            [],
        )
    assert hitch.link.bytes_sent - before < 3 << 20
    job_id = project.started("redis-cli set n 4; sleep 600")
    assert project.out("redis-cli get n", connect_to=job_id) == "4\n"
    project.client("control_job", job_id=job_id, action="stop")


def test_a_waiting_pod_loses_a_file_that_is_hidden_after_it_was_filled(served):
    project = served.project({f"src/{n}.txt": "marker" for n in range(9)})
    project.out("true")
    served.hitch.wait_until_filled(1, "src/8.txt")
    (project / "src/7.txt").write_text("edited")
    (project / ".c2cignore").write_text("src/8.txt\n")
    (project / ".env").write_text("KEY=dummy")
    assert project.out("cat src/7.txt; ls .env src/8.txt 2>&-; true") == "edited"
    # Also with no command.
    served.hitch.wait_until_filled(1, "src/6.txt")
    (project / ".c2cignore").write_text("src/6.txt\n")
    eventually(lambda: not served.hitch.count_holding("src/6.txt"), 180)
