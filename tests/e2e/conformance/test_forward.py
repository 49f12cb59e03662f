"""`hitch forward` and `hitch run --connect-to`, against a real job on an engine."""

import json
import os
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from support.appliance import eventually
from support.servers import start_echo


@pytest.fixture(scope="module")
def served(instance_of):
    """The instance of the tests' own user, so that no wrapper takes a signal meant for hitch."""
    return instance_of("container-root" if os.getuid() == 0 else "container-user")


@pytest.fixture(scope="module")
def job_id(served):
    yield (started := start_echo(served.project()))
    served.client("control_job", job_id=started, action="stop")


@contextmanager
def forwarding(hitch, job_id, port=8000):
    """Yields the process and its local port, and afterwards checks that its container goes."""
    argv = [*hitch.command, "forward", job_id, str(port), "--local-port", "0", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, cwd=hitch.folder, env=hitch.environment, **pipes) as process:
        try:
            opened = json.loads(process.stdout.readline())
            assert opened["ok"], opened
            assert opened["url"] == f"http://127.0.0.1:{opened['localPort']}"
            yield process, opened["localPort"]
        finally:
            process.kill()
    eventually(lambda: not hitch.containers("relay"))


def connect(port):
    with socket.create_connection(("127.0.0.1", port), 60) as connection:
        return connection.makefile("rwb")


def ask(stream, line):
    stream.write(line + b"\n")
    stream.flush()
    return stream.readline().rstrip()


def listening_addresses(port):
    tables = "".join(each.read_text() for each in Path("/proc/net").glob("tcp*"))
    rows = [line.split() for line in tables.splitlines()]
    return [row[1][:-5] for row in rows if row[3] == "0A" and row[1].endswith(f":{port:04X}")]


def test_connections_stay_open_side_by_side_and_a_killed_command_leaves_nothing(served, job_id):
    with forwarding(served.hitch, job_id) as (_, port), ExitStack() as stack:
        streams = [stack.enter_context(connect(port)) for _ in range(10)]
        for size in (1, 700_000):
            for number, stream in enumerate(streams):
                assert ask(stream, b"%da" % number * size) == b"%dA" % number * size
        assert listening_addresses(port) == ["0100007F"]
        (relay,) = served.hitch.containers("relay")
        assert relay.attrs["Mounts"] == []
        # The job sees no listener but its own, which is on port 0x1F40.
        listeners = "cat /proc/net/tcp* | grep ' 0A ' | cut -c16-19"
        assert served.project().out(listeners, connect_to=job_id) == "1F40\n"
    assert '"action": "forward"' in json.dumps(served.hitch.ok("audit", "-n", 50))


def test_a_port_with_no_server_is_reported_and_a_signal_ends_it(served, job_id):
    with forwarding(served.hitch, job_id, 8001) as (process, port), connect(port) as stream:
        assert stream.read() == b""
        process.send_signal(signal.SIGTERM)
        assert "nothing in the job answers on port 8001" in process.communicate()[1]
        assert process.returncode == 0


def test_a_taken_port_and_an_unknown_job_are_explained(served, job_id):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        error = served.hitch.json("forward", job_id, taken.getsockname()[1])["error"]
    assert (error["code"], "--local-port" in error["hint"]) == ("PORT_TAKEN", True)
    error = served.hitch.json("forward", "job_0", 8000, "--local-port", 0)["error"]
    assert (error["code"], job_id in error["hint"]) == ("NOT_FOUND", True)


def test_the_owners_command_reaches_a_clients_job(served, job_id):
    script = "exec 3<>/dev/tcp/localhost/8000; echo hi >&3; head -1 <&3"
    words = ("run", "--connect-to", job_id, "--", "bash", "-c", script)
    assert served.hitch.ok(*words, cwd=served.project().root)["stdout"] == "HI\n"


def test_it_ends_with_the_job(served):
    job_id = start_echo(served.project())
    with forwarding(served.hitch, job_id) as (process, port), connect(port) as stream:
        assert ask(stream, b"quit") == b""
        assert "the job has ended" in process.communicate()[1]
        assert process.returncode == 0
    error = served.hitch.json("forward", job_id, 8000, "--local-port", 0)["error"]
    assert "has ended" in error["message"]
