"""What a command can see and reach. Each guard stands beside a twin that must work."""

import os
import socket
import time

from testcontainers.core.container import DockerContainer

from support.trees import SECRET, snapshot, write

CONNECT = "import socket, sys; socket.create_connection((sys.argv[1], int(sys.argv[2])), 3)"


def test_a_secret_does_not_exist_for_a_test(served):
    files = {".env": SECRET, "deep/er/ID_RSA": SECRET, ".env.example": "KEY=\n"}
    test = "def test_example(): open('.env.example')\ndef test_secret(): open('.env')\n"
    project = served.project(files | {"test_env.py": test})
    (project / "link").symlink_to(".env")
    result = project.run("pytest", "-q")
    assert "1 failed, 1 passed" in result["stdout"]
    assert "No such file or directory: '.env'" in result["stdout"]
    assert "hides 2" in result["hint"]
    seen = project.sh("git show HEAD:.env; cat link; grep -rs dummy . ; env; find . -ls")
    assert SECRET not in seen["stdout"] + seen["stderr"]
    assert "ID_RSA" not in seen["stdout"]


def test_a_secret_made_while_the_container_waited_is_hidden(served):
    project = served.project({"sub/a.txt": "a"})
    project.run("true")
    time.sleep(0.5)  # So that the next sandbox is likely to be waiting already.
    write(project.root, {"sub/.env": SECRET, "sub/b.txt": "b"})
    assert project.out("ls -A sub") == "a.txt\nb.txt\n"


def test_a_narrowing_file_counts_from_the_next_command(served):
    project = served.project({"config/prod.yml": SECRET, "config/dev.yml": "dev"})
    assert project.out("ls config") == "dev.yml\nprod.yml\n"
    write(project.root, {".c2cignore": "config/prod.yml\n"})
    assert project.out("ls config") == "dev.yml\n"
    write(project.root, {".c2c.json": '{"chatgptMode": "write"}'})
    refusal = served.client.error("run_command", command=["true"], cwd=project.path("."))
    assert refusal["error"] == "MODE_DISABLED"


def test_a_command_sees_only_its_own_project(served):
    other, project = served.project({"theirs.txt": "x"}), served.project({"ours.txt": "x"})
    found = project.out("find / -name ours.txt -o -name theirs.txt 2>/dev/null; true")
    assert found == "/workspace/ours.txt\n"
    assert project.sh(f"ls {other.root}")["exitCode"] != 0


def test_no_listener_is_reached_but_the_commands_own(served, sandbox_image):
    project = served.project()
    with DockerContainer(sandbox_image, command="sleep 120") as ordinary:
        ordinary.get_wrapped_container().reload()
        networks = ordinary.get_wrapped_container().attrs["NetworkSettings"]["Networks"]
        (gateway,) = (network["Gateway"] for network in networks.values())
        with socket.create_server((gateway, 0)) as listener:
            listener.setblocking(False)
            argv = ["python3", "-c", CONNECT, gateway, str(listener.getsockname()[1])]
            assert "Network is unreachable" in project.run(*argv)["stderr"]
            assert ordinary.exec(argv).exit_code == 0
            listener.accept()[0].close()
    own = "import socket; s = socket.create_server(('127.0.0.1', 0)); "
    own += "socket.create_connection(s.getsockname())"
    assert project.run("python3", "-c", own)["exitCode"] == 0


def test_a_socket_in_the_project_is_no_way_to_the_host(served, monkeypatch):
    project = served.project()
    monkeypatch.chdir(project.root)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("host.sock")
        listener.listen()
        os.mkfifo("host.fifo")
        assert project.out("ls") == "a.txt\n"


def test_a_command_has_no_privilege_and_nothing_of_the_last_one(served):
    project = served.project()
    left = "touch ~/left /tmp/left /dev/shm/left; ipcmk -M 1; (setsid sleep 300 &>/dev/null &)"
    status = project.out(f"cat /proc/self/status; setpriv --dump; {left}")
    assert "CapBnd:\t0000000000000000" in status
    assert "no_new_privs: 1" in status
    assert "Read-only file system" in project.sh("touch /usr/bin/x")["stderr"]
    assert project.out("ls -A ~ /tmp /dev/shm | grep -c left; true") == "0\n"
    assert "0x" not in project.out("ipcs -m")
    assert "sleep" not in project.out("cat /proc/*/comm")
    assert "HITCH" not in project.out("env")


def test_words_reach_the_program_as_they_are(served):
    project = served.project()
    words = ["$(touch x)", "a b", "'", '"', "\n", "*", "", "é;`id`"]
    before = snapshot(project.root)
    assert project.run("printf", "%s\\0", *words)["stdout"].split("\0")[:-1] == words
    assert project.run("cat", stdin="é\n" * 3)["stdout"] == "é\n" * 3
    assert project.run("wc", "-c", stdin="x" * 900_000)["stdout"] == "900000\n"
    assert project.run("no-such-program")["exitCode"] == 127
    assert snapshot(project.root) == before


def test_a_futile_or_malformed_command_gets_its_reason(served):
    def code(**arguments):
        return served.client.error("run_command", **arguments)["error"]

    assert code(command=["curl", "x"]) == code(command=["git", "push"]) == "COMMAND_DENIED"
    assert code(command=[]) == code(command=["a\0"]) == code(command="ls") == "INVALID_ARGUMENTS"
    assert code(command=["ls"], cwd="..") == "PATH_OUTSIDE_WORKSPACE"
    assert code(command=["ls"], cwd="nowhere") == "FILE_NOT_FOUND"
