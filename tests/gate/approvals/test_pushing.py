"""A push, from the model's request to a bare repository on this machine."""

import pytest

from hitch.common.errors import HitchError
from hitch.gate.approvals.proposals import HeldPush
from hitch_cli.admin.approving import HostPush
from support.trees import SECRET, git, repository, write


@pytest.fixture(autouse=True)
def owners_config(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return tmp_path / "gitconfig"


@pytest.fixture
def remote(tmp_path, root):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    git(repository(root, {"a": "a\n"}), "remote", "add", "origin", "../remote.git")
    return tmp_path / "remote.git"


def requested(parties):
    shown = parties.shown(parties.tools("request_push")["approvalId"])
    return HostPush.of(parties.tools.workspace, HeldPush.model_validate(shown["subject"]))


def commit(root, message, *options):
    git(root, "commit", "-q", "--allow-empty", "-m", message, *options)
    return git(root, "rev-parse", "HEAD").strip()


def program(path, script):
    write(path.parent, {path.name: f"#!/bin/sh\n{script}\n"})
    path.chmod(0o755)
    return str(path)


def refs(remote):
    return git(remote, "for-each-ref", "--format=%(refname) %(objectname)").split()


def test_only_the_commit_that_was_shown_is_pushed(parties, root, remote):
    shown = commit(root, "Second \x1b[2J")
    git(root, "tag", "-am", "A tag", "v1")
    for key, value in {"push.followTags": "true", "remote.origin.mirror": "true"}.items():
        git(root, "config", key, value)
    pushing = requested(parties)
    later = commit(root, "Later")
    text = "\n".join(pushing.lines())
    assert all(w in text for w in ("remote.git", f"{shown} Test: Second ⟨U+001B⟩", "A\ta"))
    assert later not in text
    pushing.run()
    assert refs(remote) == ["refs/heads/main", shown]
    assert "1 commit(s)" in "\n".join(requested(parties).lines())


def test_nothing_of_the_repositorys_starts_a_program(parties, root, remote, tmp_path):
    ran = tmp_path / "ran"
    for hook in ("pre-push", "reference-transaction"):
        marker = program(root / ".git/hooks" / hook, f"touch {ran}")
    pushing = requested(parties)
    git(root, "push", "--dry-run", "origin", "main")
    ran.unlink()  # The owner's own push would have run it.
    git(root, "config", "push.gpgSign", "true")
    for key in ("remote.origin.receivepack", "gpg.program", "core.fsmonitor"):
        git(root, "config", key, marker)
    requested(parties).run()
    assert (refs(remote), ran.exists()) == (["refs/heads/main", pushing.push.commit], False)


def test_the_transport_is_the_owners_and_not_the_repositorys(
    parties, root, remote, tmp_path, owners_config
):
    ssh = program(tmp_path / "ssh", f"exec git receive-pack {remote}")
    owners_config.write_text(f"[core]\nsshCommand = {ssh}\n[ssh]\nvariant = simple\n")
    git(root, "remote", "set-url", "origin", "stand-in.invalid:remote.git")
    git(root, "config", "core.sshCommand", program(tmp_path / "bad", f"touch {tmp_path}/ran"))
    requested(parties).run()
    assert (refs(remote)[0], (tmp_path / "ran").exists()) == ("refs/heads/main", False)


def test_an_address_cannot_name_a_program(parties, root, remote, tmp_path, monkeypatch):
    program(tmp_path / "bin/git-remote-own", f"touch {tmp_path}/ran")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    git(root, "remote", "set-url", "origin", "own::anything")
    with pytest.raises(HitchError, match="failed"):
        requested(parties).run()
    assert not (tmp_path / "ran").exists()


def test_a_push_is_never_forced(parties, root, remote):
    requested(parties).run()
    before = refs(remote)
    git(root, "config", "remote.origin.push", "+refs/heads/*:refs/heads/*")
    commit(root, "Rewritten", "--amend")
    with pytest.raises(HitchError, match="has commits on that branch"):
        requested(parties).run()
    assert refs(remote) == before


def test_no_credential_is_shown(parties, root, remote):
    git(root, "remote", "set-url", "origin", f"https://me:{SECRET}@host.invalid/a.git?t={SECRET}")
    for lines in (requested(parties).lines(), parties.shown(parties.waiting()[0])["lines"]):
        assert "Remote   origin  https://host.invalid/a.git" in lines
        assert SECRET not in str(lines)


@pytest.mark.parametrize(
    ("name", "code"),
    [("other", "PUSH_FAILED"), ("../remote.git", "INVALID_ARGUMENTS"), ("-f", "INVALID_ARGUMENTS")],
)
def test_the_remote_is_a_configured_name(parties, remote, name, code):
    assert parties.tools.error("request_push", remote=name)["error"] == code


def test_a_push_is_approved_only_on_the_host(parties, remote):
    """The bridge cannot push. Only the CLI can, and it says so with `onHost`."""
    name = parties.tools("request_push")["approvalId"]
    assert (parties.refusal(name), parties.shown(name)["onHost"]) == ("NOT_AVAILABLE", True)
    assert parties.approve(name, onHost=True)["status"] == "running"
    assert parties.refusal(name, onHost=True) == "APPROVAL_CLOSED"
