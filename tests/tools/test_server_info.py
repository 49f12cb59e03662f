"""`server_info`, through the fake back end. Real processes are listed in the conformance tests."""

import shutil
from dataclasses import replace

import pytest

from hitch import __version__
from hitch.common import version
from hitch.common.callers import Scope
from hitch.launcher.backends.activity import MAX_PROCESSES, parse_listing
from sandbox.fake_backend import FakeBackend
from support.local import Tools, with_toolsets
from support.trees import write


def test_it_describes_the_policy(tmp_path, root):
    policy = with_toolsets("todo", policy="readonly")
    info = Tools(tmp_path / "state", root, policy=policy)("server_info")
    assert (info["version"], info["tier"], info["toolsets"]) == (__version__, "readonly", ["todo"])
    assert info["limits"]["sandbox.memory_mb"] == policy.sandbox.memory_mb


@pytest.mark.parametrize("has_engine", [True, False])
def test_other_installed_code_is_noticed(tools, tmp_path, monkeypatch, has_engine):
    package = write(tmp_path / "package", {"a.py": "1", "__pycache__/a.pyc": "1"})
    monkeypatch.setattr(version, "PACKAGE", package)
    monkeypatch.setattr(version, "HAS_ENGINE", has_engine)

    def ask():
        if has_engine:
            code.reported = version.hash_package()
        return tools("server_info")

    code = tools.services.toolset_state.shared(version.RunningCode)
    shutil.rmtree(package / "__pycache__")
    assert ask()["newerInstalled"] is False
    write(package, {"a.py": "2"})
    assert (ask()["newerInstalled"], "hitch upgrade" in ask()["note"]) == (True, True)


def test_only_the_callers_jobs_are_listed_and_only_with_the_scope(tools, tmp_path):
    commands, backend, own = tools.services.commands, FakeBackend(tmp_path / "fake"), tools.caller
    backend.programs["serve"] = lambda process: None
    backend.serve(tools)
    job_id = tools("run_command", command=["serve"], wait_ms=0)["jobId"]
    try:
        assert [job["jobId"] for job in tools("server_info")["jobs"]] == [job_id]
        tools.caller = replace(own, id="another")
        assert tools("server_info")["jobs"] == []
        tools.caller = replace(own, scopes=frozenset([Scope.READ]))
        assert "jobs" not in tools("server_info")
    finally:
        commands.stop(tools.services.jobs.named(job_id))


def test_a_sandboxs_listing_is_bounded_and_must_be_whole():
    listing = b"port 1F40\nport zz\n9 " + b"x" * 99 + b"\n" + b"7 sleep\n" * 99
    found = parse_listing(listing + b"end\n")
    assert (found.ports, found.process_count) == ((8000,), 99)
    assert found.processes == ("7 sleep",) * MAX_PROCESSES
    with pytest.raises(OSError, match="could not be listed"):
        parse_listing(listing)
