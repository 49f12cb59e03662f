"""Changes to a folder that ignores case, as a Mac's does. A sandbox's never does."""

import errno
import os
import subprocess

import pytest

from hitch.gate.writer import WorkspaceWriter
from sandbox.fake_backend import FakeBackend
from support.appliance import CHECKOUT, eventually
from support.approving import ClientAndOwner, create
from support.drafting import drafting, refusal
from support.local import Tools
from support.trees import snapshot, write

# `scripts/test --fast` does not install FUSE.
pytestmark = pytest.mark.e2e


@pytest.fixture
def shared(tmp_path):
    (folder := tmp_path / "shared").mkdir()
    program = CHECKOUT / "tests/support/shared_folder.py"
    with subprocess.Popen(["/usr/bin/python3", "-I", program, folder]) as server:
        eventually(lambda: os.path.ismount(folder) or server.poll() is not None)
        yield folder
        subprocess.run(["fusermount", "-uz", folder], check=True)
        server.kill()


def run(tools, tmp_path, program):
    backend = FakeBackend(tmp_path / "backend")
    backend.serve(tools)
    backend.programs["program"] = program
    return tools("run_command", command=["program"])


def move(old, new):
    return {"path": old, "action": "move", "newPath": new}


def test_a_command_renames_a_file_in_case_alone_and_what_cannot_be_is_withheld(tmp_path, shared):
    def program(process):
        files = process.files
        files |= {"README": files.pop("Readme"), "D/f": files.pop("d/f")}
        files |= {"NEWS": files.pop("News") + b"+", "TWICE": b"2", "Case": b"1", "case": b"2"}
        files["twice"] = b"3"
        return 0

    before = snapshot(write(shared, {"Readme": "r", "News": "n", "twice": "1", "d/f": "f"}))
    tools = Tools(tmp_path / "state", shared)
    result = run(tools, tmp_path, program)
    assert sorted(os.listdir(shared)) == ["NEWS", "README", "d", "twice"]
    assert [(shared / n).read_text() for n in ("README", "NEWS", "d/f")] == ["r", "n+", "f"]
    withheld = {each["path"] for each in result["withheld"]}
    assert withheld == {"d/f", "D/f", "Case", "case", "twice", "TWICE"}
    tools("undo_change", change_id=result["changeId"])
    assert snapshot(shared) == before


def test_a_rename_does_not_overwrite_what_the_owner_wrote_meanwhile(tmp_path, shared):
    def program(process):
        process.files.update(README=process.files.pop("Readme"), other=b"o")
        write(shared, {"Readme": "owner"})
        return 0

    result = run(Tools(tmp_path / "state", write(shared, {"Readme": "r"})), tmp_path, program)
    assert {each["path"] for each in result["withheld"]} == {"Readme", "README"}
    assert sorted(os.listdir(shared)) == ["Readme", "other"]
    assert (shared / "Readme").read_text() == "owner"


def test_a_draft_renames_a_file_in_case_alone_but_not_a_folder(tmp_path, shared):
    with drafting(tmp_path / "bridge", write(shared, {"Readme": "r", "d/f": "f"})) as bridge:
        bridge.open()
        bridge.sh("mv Readme README; mv d D")
        assert "differ only in case" in refusal(bridge.apply)
        assert "changed by someone else" in refusal(bridge.apply, paths=["README"])
        bridge.apply(paths=["Readme", "README"])
    assert sorted(os.listdir(shared)) == ["README", "d"]
    assert (shared / "README").read_text() + (shared / "d/f").read_text() == "rf"


def test_a_patch_renames_a_file_in_case_alone_but_makes_none_twice(tmp_path, shared):
    parties = ClientAndOwner(tmp_path / "state", write(shared, {"Readme": "r"}))
    tools = parties.tools
    edits = [create(name) for name in ("Case", "case")]
    assert "differ only in case" in tools.error("apply_patch", edits=edits)["message"]
    assert tools.error("apply_patch", edits=[create("README")])["error"] == "FILE_EXISTS"
    first, again = (tools("apply_patch", edits=[move("Readme", "README")]) for _ in range(2))
    assert first["changeId"] == again["changeId"]
    write(shared, {".mcp.json": "{}"})
    parties.approve(parties.held(move(".mcp.json", ".MCP.json")))
    assert sorted(os.listdir(shared)) == [".MCP.json", "README"]
    assert (shared / "README").read_text() + (shared / ".MCP.json").read_text() == "r{}"


@pytest.mark.parametrize("failing", ["_remove", "_rename", "write"])
def test_a_rename_that_is_cut_off_is_rolled_back(tmp_path, shared, monkeypatch, failing):
    """It fails before the removal, between that and the rename, and after both."""
    real = getattr(WorkspaceWriter, failing)

    def fail_once(*arguments):
        monkeypatch.undo()
        if failing == "write":
            real(*arguments)
        raise OSError(errno.EIO, "Cut off")

    before, tools = snapshot(write(shared, {"Readme": "r"})), Tools(tmp_path / "state", shared)
    monkeypatch.setattr(WorkspaceWriter, failing, fail_once)
    assert tools.error("apply_patch", edits=[move("Readme", "README")])["error"] == "WRITE_FAILED"
    assert snapshot(shared) == before
