"""The appliance under a uid that is not root and has no passwd entry."""

import os
import subprocess
from dataclasses import replace

import pytest

from hitch_cli import engine as seats
from hitch_cli import startup
from hitch_cli.instance import Config, Instance
from hitch_cli.stack import Stack
from support.trees import repository

UID = 1234


@pytest.mark.skipif(os.getuid() != 0, reason="only root can make files for another uid")
def test_files_belong_to_the_owner_and_home_is_writable(hitch, engine, tmp_path, monkeypatch):
    root = repository(tmp_path / "app", {"a.txt": "a\n"})
    subprocess.run(["chown", "-R", f"{UID}:{UID}", root], check=True)
    # The containers are real. Only the question "who is invoking hitch" gets another answer.
    seat = replace(seats.seat(engine.api), user=f"{UID}:{UID}")
    monkeypatch.setattr(seats, "seat", lambda _: seat)
    stack = Stack(engine.api, Instance(hitch.state_dir.resolve()))
    with stack.instance.lock():
        startup.start(stack, Config(roots=(str(root),)))
    owner = stack.owner()

    script = "touch ~/x && mkdir new && id -u | tee new/made >>a.txt"
    assert owner.tool("run_command", {"command": ["sh", "-c", script]})["exitCode"] == 0
    owner.tool("apply_patch", {"edits": [{"path": "p.txt", "action": "create", "newText": "p"}]})
    assert (root / "a.txt").read_text() == f"a\n{UID}\n"
    assert {(root / name).stat().st_uid for name in ("a.txt", "new", "new/made", "p.txt")} == {UID}
    assert owner.tool("git_status", {})["branch"] == "main"
