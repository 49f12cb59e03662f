"""A program in a sandbox finds the users, names, streams and limits that it would on the host."""

import json

import pytest


def test_the_user_and_the_host_have_names(served):
    script = """
        whoami; id -gn; echo $USER; getent passwd "$(id -u)" | cut -d: -f6; echo $HOME
        node -p 'os.userInfo().username'; id -u
        python3 -c 'from socket import *; print(*map(gethostbyname, ["localhost", gethostname()]))'
    """
    names = ["sandbox"] * 3 + ["/home/sandbox"] * 2
    *seen, uid, localhost, own = served.project().out(script).split()
    assert (seen, localhost, own) == ([*names, "sandbox"], "127.0.0.1", "127.0.1.1")
    assert int(uid) >= 100_000 if served.kind == "kubernetes" else int(uid) == served.uid


def test_an_unknown_host_is_not_found_rather_than_worth_another_try(served):
    script = """node -e 'require("dns").lookup("a.invalid", error => console.log(error.code))'"""
    assert served.project().out(script) == "ENOTFOUND\n"


def test_a_resolver_that_reads_nsswitch_may_still_ask_a_tests_name_server(served):
    assert "dns" in served.project().out("grep ^hosts: /etc/nsswitch.conf").split()


@pytest.mark.parametrize("stdin", ["", "text\n" * 20_000], ids=["none", "over a pipe's size"])
def test_the_standard_streams_can_be_opened_by_name(served, stdin):
    script = """
        wc -c </dev/stdin >/dev/stdout; sleep 0.1; cat /dev/stdin /dev/fd/0
        cat <(echo two) >>/dev/fd/1; echo error >/dev/stderr
    """
    result = served.project().sh(script, **({"stdin": stdin} if stdin else {}))
    assert (result["stdout"], result["stderr"]) == (f"{len(stdin)}\ntwo\n", "error\n")


def test_pythons_lines_arrive_while_it_runs(served):
    project = served.project()
    job_id = project.started("python3 -c 'import time; print(1); time.sleep(600)'")
    project.client("control_job", job_id=job_id, action="stop")


def test_colours_are_left_to_the_program_and_taken_out_of_the_reply(served):
    script = r"""[ -z "$NO_COLOR$CI" -a $TERM != dumb ] && printf '\e[31mred\e[0m\n' | tee made"""
    project = served.project()
    assert project.out(script) == "red\n"
    assert (project / "made").read_text() == "\x1b[31mred\x1b[0m\n"


def test_shared_memory_signals_and_limits_are_the_usual_ones(served):
    code = """
import json, multiprocessing, os, resource
from multiprocessing.shared_memory import SharedMemory
with multiprocessing.Semaphore():
    memory = SharedMemory(create=True, size=100 << 20)
    os.posix_fallocate(os.open(f"/dev/shm/{memory.name}", os.O_RDWR), 0, memory.size)
    memory.unlink()
print(json.dumps([os.umask(0), resource.getrlimit(resource.RLIMIT_NOFILE)]))
"""
    project = served.project()
    umask, (soft, hard) = json.loads(project.run("python3", "-c", code)["stdout"])
    assert (umask, soft) == (0o022, min(hard, 65536))
    # It lists each signal that is ignored or blocked.
    listed = project.run("env", "--ignore-signal=USR1", "--list-signal-handling", "true")["stderr"]
    assert [line.split()[0] for line in listed.splitlines()] == ["USR1"]


def test_the_time_zone_is_the_owners(served):
    script = "date -d @0 +%z; date -d @1751328000 +%z"
    assert served.project().out(script).split() == ["+0100", "+0200"]
