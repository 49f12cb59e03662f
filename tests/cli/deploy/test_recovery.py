"""Stopping an instance that has a half-written change. It runs with no engine here."""

import json
import os
import sys
from functools import partial

import pytest

from hitch.gate.commit import writer
from hitch.gate.journal import JOURNAL_FILE
from hitch_cli.deploy import engine
from hitch_cli.deploy.instance import Instance, InstanceConfig
from hitch_cli.main import main
from support import crashes
from support.trees import repository, snapshot, write

BRIDGE, HOST = "process/state", "journal"


@pytest.fixture
def instance(tmp_path, root, monkeypatch):
    (instance := Instance(tmp_path / "state")).folder.mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HITCH_STATE_DIR", str(instance.folder))
    engine.save_choice(instance, no_docker=True)
    instance.save(InstanceConfig(roots=(str(root),)))
    return instance


@pytest.fixture
def cli(instance, monkeypatch, capsys):
    def cli(*arguments):
        monkeypatch.setattr(sys, "argv", ["hitch", *map(str, arguments), "--json"])
        main()
        return json.loads(capsys.readouterr().out)

    return cli


def crash(instance, root, journal):
    """Kills a process between the two renames of a change, and returns the tree from before."""
    before = snapshot(write(root, {"a": "old", "b": "old"}))
    if journal == HOST:
        prepare = partial(crashes.prepare_host_write, instance)
    else:
        (instance.folder / journal).mkdir(parents=True)
        prepare = partial(crashes.prepare_apply, instance.folder / journal)
    contents = dict.fromkeys("ab", b"new")
    assert crashes.dies(
        partial(prepare, root, contents), when=partial(crashes.holds, root / "a", b"new")
    )
    assert len(os.listdir(root)) == 3
    return before


@pytest.mark.parametrize("journal", [BRIDGE, HOST])
@pytest.mark.parametrize("command", ["stop", "off", "off --purge"])
def test_status_names_it_and_stopping_rolls_it_back(cli, instance, root, journal, command):
    before = crash(instance, root, journal)
    (found,) = cli("status")["interruptedChanges"]
    assert found["rootPath"] == str(root)
    assert cli(*command.split())["ok"]
    assert (snapshot(root), cli("status")["interruptedChanges"]) == (before, [])
    assert (instance.folder / journal).exists() == ("--purge" not in command)


def test_removing_the_workspace_rolls_it_back_first(cli, instance, root):
    before = crash(instance, root, BRIDGE)
    assert cli("workspace", "remove", root)["workspaces"] == []
    assert snapshot(root) == before


def test_a_purge_keeps_the_journal_until_the_folder_is_back(cli, instance, root, tmp_path):
    before = crash(instance, root, BRIDGE)
    root.rename(tmp_path / "unplugged")
    assert str(root) in cli("off", "--purge")["error"]["message"]
    (tmp_path / "unplugged").rename(root)
    assert len(cli("off", "--purge")["rolledBack"]) == 1
    assert snapshot(root) == before


def test_force_gives_the_rollback_up(cli, instance, root):
    crash(instance, root, BRIDGE)
    instance.save(InstanceConfig())
    assert "removed workspace" in cli("off", "--purge")["error"]["message"]
    assert cli("off", "--purge", "--force")["ok"]
    assert not (instance.folder / BRIDGE).exists()


def test_a_damaged_journal_does_not_stop_a_purge(cli, instance):
    write(instance.folder / BRIDGE, {JOURNAL_FILE: "This is no database. " * 100})
    assert cli("off", "--purge")["ok"]


def test_stopping_clears_the_lock_of_a_commit_that_was_cut_off_and_no_other(cli, root):
    lock = repository(root, {"a": "a"}) / ".git/index.lock"
    lock.write_bytes(b"DIRC, the owner's own git")
    assert (cli("stop")["ok"], lock.exists()) == (True, True)
    lock.write_bytes(writer._MARK)
    assert (cli("stop")["ok"], lock.exists()) == (True, False)
