import os

import pytest

from hitch.common.errors import Code, HitchError
from hitch.policy.load import builtin_policy, load_owner_policy
from hitch.policy.settings import Host
from hitch_cli.admin import workspaces
from hitch_cli.deploy import roots
from hitch_cli.deploy.admin_api import ServedWorkspace


@pytest.fixture
def host(tmp_path):
    return Host(home=str(tmp_path), private=(str(tmp_path / "state"),))


def refusal(root, host, policy=None):
    try:
        roots.check(str(root), policy or builtin_policy(), host)
    except HitchError as error:
        return error.message
    return ""


@pytest.mark.parametrize(
    "root", ["/", "/hitch", "/etc/nginx", "/usr", "/usr/local", "/tmp", "/var"]
)
def test_system_folders_are_refused(root, host):
    assert "system folders" in refusal(root, host)


@pytest.mark.parametrize("root", ["/usr/src/app", "/usr/local/src", "/var/www", "/etcetera"])
def test_their_neighbours_are_not(root, host):
    assert "system folders" not in refusal(root, host)


@pytest.mark.parametrize(
    ("folder", "reason"),
    [
        (".ssh", "policy hides"),
        (".config", "policy hides"),
        ("backup/.SSH/keys", "policy hides"),
        ("app/.git/hooks", "policy hides"),
        ("state", "own state"),
        ("state/inner", "own state"),
    ],
)
def test_a_root_inside_what_is_hidden_is_refused(folder, reason, tmp_path, host):
    (tmp_path / folder).mkdir(parents=True)
    assert reason in refusal(tmp_path / folder, host)


@pytest.mark.parametrize("folder", ["", "code/app", "code/.worktrees/fix", "statement"])
def test_ordinary_folders_and_the_home_are_accepted(folder, tmp_path, host):
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    assert refusal(tmp_path / folder, host) == ""


def test_the_owners_policy_can_lift_a_refusal(tmp_path, host):
    (tmp_path / ".dotfiles").mkdir()
    (tmp_path / "policy.yaml").write_text("paths:\n  allow: [.dotfiles/]\n")
    policy = load_owner_policy(str(tmp_path / "policy.yaml"), None, tmp_path)
    assert refusal(tmp_path / ".dotfiles", host)
    assert refusal(tmp_path / ".dotfiles", host, policy) == ""


def test_a_root_may_not_hold_the_engines_socket():
    roots.check_excludes_socket("/home/me/code", "/home/me/run/docker.sock")
    with pytest.raises(HitchError, match="socket"):
        roots.check_excludes_socket("/home/me", "/home/me/run/docker.sock")


def test_a_root_is_a_real_folder(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to(tmp_path)
    assert roots.resolve(str(tmp_path / "link")) == os.path.realpath(tmp_path)
    assert not roots.is_present(str(tmp_path / "link"))
    for bad in ("", str(tmp_path / "file"), str(tmp_path / "missing")):
        with pytest.raises(HitchError, match=r"not a folder|does not exist"):
            roots.resolve(bad)


def test_the_innermost_root_holds_a_folder():
    assert roots.innermost("/a/b/c", ["/a", "/a/b", "/a/b/cd"]) == "/a/b"
    assert roots.innermost("/ab", ["/a"]) is None


def test_a_workspace_is_named_by_id_path_or_name():
    one, two, three = known = [
        ServedWorkspace(workspace_id=str(n), workspace_name=path.split("/")[-1], root_path=path)
        for n, path in enumerate(["/a/app", "/b/app", "/b/web"])
    ]
    assert [workspaces.find_workspace(n, known) for n in ("0", "/b/app/", "WEB")] == [
        one,
        two,
        three,
    ]
    for name, code in (("app", Code.AMBIGUOUS_WORKSPACE), ("", Code.UNKNOWN_WORKSPACE)):
        with pytest.raises(HitchError) as caught:
            workspaces.find_workspace(name, known)
        assert caught.value.code == code
