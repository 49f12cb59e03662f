"""The appliance under a uid that is not root and has no passwd entry."""

import os
import subprocess
from dataclasses import replace

import pytest

from hitch_cli.deploy import engine as seats
from hitch_cli.deploy import startup
from hitch_cli.deploy.instance import Instance, InstanceConfig
from hitch_cli.deploy.stack import Stack
from support.trees import repository, write

UID = 1234
# The owner is in the first group, and not in the second.
TEAM, OTHERS = 2001, 2002
TEAMMATE = 1235


@pytest.mark.skipif(os.getuid() != 0, reason="only root can make files for another uid")
def test_files_belong_to_the_owner_and_home_is_writable(hitch, engine, tmp_path, monkeypatch):
    root = repository(tmp_path / "app", {"a.txt": "a\n"})
    subprocess.run(["chown", "-R", f"{UID}:{UID}", root], check=True)
    # The containers are real. Only the question "who is invoking hitch" gets another answer.
    seat = replace(seats.inspect_access(engine.api), user=f"{UID}:{UID}", groups=(str(TEAM),))
    monkeypatch.setattr(seats, "inspect_access", lambda _: seat)
    stack = Stack(engine.api, Instance(hitch.state_dir.resolve()))
    with stack.instance.lock():
        startup.start(stack, InstanceConfig(roots=(str(root),)))
    owner = stack.admin_client()

    script = "touch ~/x && mkdir new && id -u | tee new/made >>a.txt"
    assert owner.tool("run_command", {"command": ["sh", "-c", script]})["exitCode"] == 0
    owner.tool("apply_patch", {"edits": [{"path": "p.txt", "action": "create", "newText": "p"}]})
    assert (root / "a.txt").read_text() == f"a\n{UID}\n"
    assert {(root / name).stat().st_uid for name in ("a.txt", "new", "new/made", "p.txt")} == {UID}
    assert owner.tool("git_status", {})["branch"] == "main"

    # A folder and a file of a teammate's, and files of the owner's in either group.
    ids = {"team": (TEAMMATE, TEAM), "team/theirs": (TEAMMATE, TEAM), "team/mine": (UID, TEAM)}
    ids |= {"foreign": (UID, OTHERS), "linked": (UID, UID)}
    write(root, dict.fromkeys(list(ids)[1:], "old\n"))
    for name, (uid, gid) in ids.items():
        os.chown(root / name, uid, gid)
        os.chmod(root / name, 0o2775 if name == "team" else 0o664)
        os.setxattr(root / name, "user.tag", b"red")
    os.link(root / "linked", tmp_path / "outside")

    def assert_kept(text):
        for name, wanted in ids.items():
            status = (root / name).stat()
            assert (status.st_uid, status.st_gid) == wanted, name
            assert os.getxattr(root / name, "user.tag") == b"red"
            assert name == "team" or (root / name).read_text() == text

    change = {"action": "update", "oldText": "old", "newText": "new"}
    edits = [{"path": name, **change} for name in list(ids)[1:]]
    edits.append({"path": "team/new/file", "action": "create", "newText": "n"})
    patched = owner.tool("apply_patch", {"edits": edits})
    assert_kept("new\n")
    assert (root / "team/new/file").stat().st_gid == TEAM
    assert (tmp_path / "outside").read_text() == "old\n"
    note = owner.call("GET", f"change?change_id={patched['changeId']}")["note"]
    assert note == "A hard link was split at linked: its other names are unchanged."
    owner.tool("undo_change", {"change_id": patched["changeId"]})
    assert_kept("old\n")
    script = "echo more >>team/mine && sed -i s/old/new/ foreign"
    result = owner.tool("run_command", {"command": ["sh", "-c", script]})
    assert len(result["changes"]) == 2, result
    assert [(root / name).stat().st_gid for name in ("team/mine", "foreign")] == [TEAM, OTHERS]
    assert os.getxattr(root / "foreign", "user.tag") == b"red"
