"""A command on a running job's loopback."""

from support.appliance import eventually
from support.servers import start_echo

ASK = "exec 3<>/dev/tcp/localhost/8000 && echo hello >&3 && head -1 <&3"
LOOK = f"""{ASK}
ls -A . /tmp; grep -l 'echo[.]py' /proc/[0-9]*/cmdline
echo interfaces $(tail -n +3 /proc/net/dev | cut -d: -f1 | grep -x ' *\\(lo\\|eth.*\\)')
echo routes $(grep -vc Iface /proc/net/route); grep CapEff /proc/self/status
echo x >made.txt; echo x >.mcp.json
"""


def test_a_command_shares_the_jobs_loopback_and_nothing_else_or_is_refused(served):
    theirs, project = served.project(), served.project({"ours.txt": "x"})
    job_id = start_echo(theirs)
    alone = project.sh(ASK)
    assert "connect_to" in alone["hint"]
    if served.kind == "bubblewrap":
        refusal = served.client.error("run_command", command=["true"], connect_to=job_id)
        forwarded = served.hitch.json("forward", job_id, 8000, "--local-port", 0)
        assert refusal["error"] == forwarded["error"]["code"] == "NOT_AVAILABLE"
        served.client("control_job", job_id=job_id, action="stop")
        return
    assert job_id in alone["hint"]
    result = project.sh(LOOK, connect_to=job_id)
    assert result["stdout"].split() == [
        *("HELLO", ".:", ".git", "ours.txt", "/tmp:"),
        *("interfaces", "lo", "routes", "0", "CapEff:", "0" * 16),
    ]
    assert project.changes(result) == {"made.txt": "create"}
    assert project.withheld(result) == {".mcp.json": "protected"}
    # The next command on the same working copy is alone again.
    assert project.sh(ASK)["exitCode"]

    last = project.started(f"{ASK}; echo quit >&3; read; {ASK}", connect_to=job_id)
    assert served.client("read_job", job_id=job_id)["exitCode"] == 0
    (joined,) = served.hitch.sandboxes_running("echo quit")
    gone = [joined]
    if served.kind == "container":
        network = served.hitch.engine.containers.get(joined).attrs["HostConfig"]["NetworkMode"]
        gone.append(network.removeprefix("container:"))
    outlived = served.client.finished(served.client("control_job", job_id=last, action="close"))
    assert (outlived["exitCode"], "ended while this ran" in outlived["hint"]) == (1, True)
    eventually(lambda: not any(map(served.hitch.has_sandbox, gone)))
