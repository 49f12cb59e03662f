"""`run_command` from the tool to the disk, through the fake back end and the real gate."""

import threading
from contextlib import ExitStack
from functools import partial

import pytest

from hitch.common.errors import Code, HitchError
from hitch.gate import apply
from hitch.sandbox.backend import ExitStatus
from hitch.sandbox.output import StreamName
from hitch.sandbox.probe import IsolationProbe
from hitch.sandbox.request import CommandRequest
from sandbox.fake_backend import FakeBackend, answer_probe
from support.local import Tools
from support.trees import SECRET, git, repository, snapshot, write


@pytest.fixture
def backend(tmp_path):
    return FakeBackend(tmp_path / "backend")


@pytest.fixture
def tools(tmp_path, root, backend):
    repository(root, {".gitignore": "dist/\n", "a.txt": "a\n", "src/b.txt": "b\n"})
    tools = Tools(tmp_path / "state", write(root, {".env": SECRET}))
    backend.serve(tools)
    return tools


@pytest.fixture
def run(tools, backend):
    def run(program, call=tools, **arguments):
        backend.programs["program"] = program
        return call("run_command", command=["program"], **arguments)

    return run


def writes(files, exit_code=0):
    """Returns a program that writes `files`. With no exit code, it then keeps running."""

    def program(process):
        process.files.update(files)
        return exit_code

    return program


def lists_files(process):
    process.print(" ".join(sorted(process.files)))
    return 0


def reasons(result):
    return {each["path"]: each["reason"] for each in result["withheld"]}


def test_a_sandbox_gets_only_the_permitted_files_and_serves_one_command(run, backend):
    assert run(lists_files)["stdout"] == ".gitignore a.txt src/b.txt\n"
    run(lists_files)
    assert [each.is_removed for each in backend.sandboxes] == [True] * 3


def test_changes_are_written_as_one_changeset_that_can_be_undone(run, tools, root):
    def program(process):
        process.files.update({"a.txt": b"new\n", "made/c.txt": b"c\n"})
        del process.files["src/b.txt"]
        return 3

    before, result = snapshot(root), run(program)
    assert (result["exitCode"], result["withheld"]) == (3, [])
    actions = {each["path"]: each["action"] for each in result["changes"]}
    assert actions == {"a.txt": "update", "made/c.txt": "create", "src/b.txt": "delete"}
    assert (root / "a.txt").read_text() == "new\n"
    tools("undo_change", change_id=result["changeId"])
    assert snapshot(root) == before


def test_the_gate_withholds_denied_and_protected_files_and_writes_the_rest(run, root):
    result = run(writes(dict.fromkeys([".env", ".mcp.json", "ok.txt"], b"{}")))
    assert reasons(result) == {".env": "denied", ".mcp.json": "protected"}
    assert [each["path"] for each in result["withheld"] if "approvalId" in each] == [".mcp.json"]
    assert (root / ".env").read_text() == SECRET
    assert ((root / ".mcp.json").exists(), (root / "ok.txt").exists()) == (False, True)


def test_a_path_that_leaves_the_project_is_withheld(run, root):
    assert run(writes({"../outside.txt": b"x"}))["withheld"]
    assert not (root.parent / "outside.txt").exists()


def test_the_owners_edit_during_the_command_wins(run, root):
    def program(process):
        write(root, {"a.txt": "owner\n"})
        return writes({"a.txt": b"model\n"})(process)

    assert reasons(run(program)) == {"a.txt": "conflict"}
    assert (root / "a.txt").read_text() == "owner\n"


def test_build_output_reaches_the_next_command_but_not_the_host(run, root):
    assert run(writes({"dist/out.js": b"x"}))["changes"] == []
    assert not (root / "dist").exists()
    assert "dist/out.js" in run(lists_files)["stdout"]


def test_a_command_that_waits_for_a_missing_server_is_told_of_it(run):
    def retries(process):
        process.output.add(StreamName.STDERR, b"connect ECONNREFUSED 127.0.0.1:6379\n")

    assert 'services=["redis"]' in run(retries, timeout_ms=100)["hint"]


@pytest.mark.parametrize(
    ("exit_code", "arguments", "reason"),
    [
        (0, {"keep_changes": False}, "keep_changes is false"),
        (None, {"timeout_ms": 100}, "command did not finish"),
    ],
)
def test_neither_changes_nor_output_are_kept(run, backend, root, exit_code, arguments, reason):
    before = snapshot(root)
    result = run(writes({"a.txt": b"x", "dist/out.js": b"x"}, exit_code), **arguments)
    assert reasons(result) == {"a.txt": reason}
    assert (snapshot(root), backend.build_output) == (before, {})


def test_output_is_not_kept_when_the_gate_refuses_the_rest(run, backend, monkeypatch):
    monkeypatch.setattr(apply, "MAX_CHANGES", 1)
    result = run(writes(dict.fromkeys(["a.txt", "b.txt", "dist/out.js"], b"x")))
    assert (set(reasons(result).values()), backend.build_output) == ({"too large"}, {})


def test_a_job_takes_input_and_writes_nothing_when_stopped(run, tools, root):
    def program(process):
        if process.stdin:
            process.files["a.txt"] = bytes(process.stdin)
            process.print(process.stdin.decode().upper())
            process.stdin.clear()

    job_id = run(program, wait_ms=0)["jobId"]
    assert tools("control_job", job_id=job_id, action="write", input="hi")["stdout"] == "HI\n"
    assert reasons(tools("control_job", job_id=job_id, action="stop")) == {
        "a.txt": "command did not finish"
    }
    assert (root / "a.txt").read_text() == "a\n"


def test_nothing_is_written_from_a_sandbox_that_was_lost(run, tools, root):
    def program(process):
        process.sandbox.is_lost = True
        return writes({"a.txt": b"x"})(process)

    assert run(program, tools.error)["error"] == "SANDBOX_UNAVAILABLE"
    assert (root / "a.txt").read_text() == "a\n"


def test_no_command_runs_until_the_probe_passes(run, tools, backend):
    backend.programs["/bin/sh"] = partial(answer_probe, routes=1)
    assert "there is no route out" in run(lists_files, tools.error)["message"]
    assert len(backend.sandboxes) == 1
    backend.programs["/bin/sh"] = answer_probe
    assert run(lists_files)["exitCode"] == 0


@pytest.mark.parametrize(
    ("runtime", "shown", "bounding_set", "passes"),
    [
        ("runsc", None, 0, True),
        ("runsc", None, 1, False),
        ("runsc", 0, 0, False),
        (None, None, 0, False),
    ],
)
def test_only_another_runtime_may_hide_no_new_privs(
    tools, backend, runtime, shown, bounding_set, passes
):
    facts = {"NoNewPrivs": shown, "CapBnd": f"{bounding_set:016x}"}
    backend.programs["/bin/sh"] = partial(answer_probe, **facts)
    limits = tools.workspace.policy.sandbox.model_copy(update={"runtime": runtime})
    assert IsolationProbe(limits, backend).run().ok is passes


def test_a_commit_is_verified_on_its_own_files(tools, backend, root):
    git(root, "config", "user.name", "Owner")
    git(root, "config", "user.email", "owner@example.com")
    write(root, {"a.txt": "new\n", "unnamed.txt": "x\n"})
    commit = {"message": "Edit", "paths": ["a.txt"], "verify": ["check"]}
    backend.programs["check"] = writes({}, 1)
    assert tools.error("git_commit", **commit)["error"] == "VERIFY_FAILED"
    backend.programs["check"] = writes({"litter.txt": b"x"})
    tools("git_commit", **commit)
    assert backend.sandboxes[-1].files["a.txt"] == b"new\n"
    assert "unnamed.txt" not in backend.sandboxes[-1].files
    assert "Edit" in git(root, "log", "-1", "--format=%s")
    assert not (root / "litter.txt").exists()
    assert list(backend.scratch_folder.iterdir()) == []


def test_a_session_trades_changes_until_the_rules_change(tools, backend, root):
    request = CommandRequest(tools.workspace, tools.workspace.top(), ("kernel",))
    backend.programs["kernel"] = writes({"made.txt": b"x", ".env": b"x"}, None)
    with ExitStack() as stack:
        session = tools.services.commands.open_session(request, stack)
        session.start(request.argv, lambda message: None)
        assert session.advance(0) is None
        assert session.apply_changes(ExitStatus(0), 0).changes.withheld == {".env": "denied"}
        assert (root / "made.txt").exists()
        write(root, {"a.txt": "owner\n"})
        session.refresh()
        files = backend.sandboxes[-1].files
        assert (files["a.txt"], ".env" in files) == (b"owner\n", False)
        write(root, {".c2cignore": "a.txt\n"})
        with pytest.raises(HitchError) as caught:
            session.refresh()
    assert caught.value.code is Code.JOB_LOST


def test_a_command_that_waits_for_its_sandbox_is_not_said_to_be_running(
    tools, run, backend, monkeypatch
):
    assert run(writes({}))["exitCode"] == 0
    is_ready, open_sandbox = threading.Event(), backend.open
    monkeypatch.setattr(backend, "open", lambda spec: is_ready.wait() and open_sandbox(spec))
    waiting = run(writes({}), wait_ms=100)
    is_ready.set()
    assert "its sandbox is being prepared" in waiting["hint"]
    assert tools("read_job", job_id=waiting["jobId"])["exitCode"] == 0
