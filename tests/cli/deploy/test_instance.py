import hashlib
import os

import pytest

from hitch.common.errors import HitchError
from hitch_cli.deploy import converge, host
from hitch_cli.deploy.admin_api import BridgeStatus
from hitch_cli.deploy.instance import Instance, InstanceConfig


def test_the_token_is_private_and_lasts(tmp_path):
    instance = Instance(tmp_path / "state")
    before = os.umask(0)
    try:
        with instance.lock():
            digest = instance.token_sha256()
    finally:
        os.umask(before)
    assert (instance.folder / "owner-token").stat().st_mode & 0o777 == 0o600
    assert instance.folder.stat().st_mode & 0o777 == 0o700
    assert (
        digest == instance.token_sha256() == hashlib.sha256(instance.token().encode()).hexdigest()
    )


@pytest.mark.parametrize("text", ["", "{", '{"version": 2}', '{"mode": "root"}'])
def test_a_damaged_configuration_never_becomes_the_default_one(tmp_path, text):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(HitchError, match="damaged"):
        Instance(tmp_path).config()


def test_only_the_listed_git_settings_leave_the_host(tmp_path, monkeypatch):
    (tmp_path / ".gitconfig").write_text(
        "[user]\nname = Ada\n[commit]\ngpgsign\n[http]\nextraHeader = secret\n"
        "[core]\nexcludesFile = ~/ignored\n[include]\npath = more\n"
    )
    (tmp_path / "more").write_text("[user]\nemail = ada@example.com\n")
    (tmp_path / "ignored").write_text("*.swp\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / ".gitconfig"))
    facts = host.describe(
        Instance(tmp_path / "state"), InstanceConfig(policy=str(tmp_path / "p.yaml"))
    )
    assert facts.git_config == {
        "user.name": "Ada",
        "user.email": "ada@example.com",
        "commit.gpgsign": "true",
    }
    assert facts.git_excludes == "*.swp\n"
    assert str(tmp_path / "state") in facts.private
    assert str(tmp_path / "p.yaml") in facts.installation
    monkeypatch.setenv("PATH", "")
    assert host.describe(Instance(tmp_path), InstanceConfig()).git_config == {}


def status(root, fingerprint, isolated=True):
    check = {"name": "network", "ok": isolated, "detail": "an interface is up"}
    workspace = {"workspaceId": "1", "workspaceName": "app", "rootPath": str(root)}
    return BridgeStatus.model_validate(
        {
            "version": "1",
            "workspaces": [workspace | {"fingerprint": fingerprint}],
            "isolation": {"ok": isolated, "kind": "container", "checks": [check]},
            "auth": {"clients": 0, "grants": 0, "pairingActive": False},
        }
    )


def test_a_bridge_that_sees_another_folder_is_not_believed(tmp_path):
    same, other = (
        status(tmp_path, converge.folder_fingerprint(str(tmp_path))),
        status(tmp_path, "other"),
    )
    converge.verify_bridge(same, lambda: same)
    converge.verify_bridge(other, lambda: same)
    with pytest.raises(HitchError, match="another folder"):
        converge.verify_bridge(other, lambda: other)


def test_a_failed_check_stops_the_start_with_its_detail(tmp_path):
    failed = status(tmp_path, converge.folder_fingerprint(str(tmp_path)), isolated=False)
    with pytest.raises(HitchError, match="network: an interface is up"):
        converge.verify_bridge(failed, lambda: failed)
