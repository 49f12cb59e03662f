from dataclasses import replace
from pathlib import PurePosixPath

import pytest

from hitch.common.errors import HitchError
from hitch.common.locations import BUNDLE
from hitch_cli.devbox import settings
from hitch_cli.devbox.settings import DevboxVariables, DevicePath, MountTable


@pytest.fixture
def settle(tmp_path, monkeypatch):
    """The workspace is /code on the disk `a`, and holds the disk `b` at `big`."""
    (policy := tmp_path / "policy.yaml").write_text("extends: strict")
    monkeypatch.setattr(settings, "POLICY", str(policy))
    usual = DevboxVariables(
        "test", str(tmp_path), "4000", "", "", "", "", "", "/run/docker.sock", "standard"
    )

    def settle(checkout=("a", "/opt/hitch"), policy_at=("a", "/etc/policy.yaml"), **variables):
        table = {
            tmp_path: ("a", "/code"),
            tmp_path / "big": ("b", "/"),
            settings.COMPOSE_FILE: (checkout[0], f"{checkout[1]}/compose.yaml"),
            policy: policy_at,
        }
        places = {
            PurePosixPath(to): DevicePath(d, PurePosixPath(of)) for to, (d, of) in table.items()
        }
        return settings.load_settings(replace(usual, **variables), MountTable(places))

    return settle


@pytest.mark.parametrize(
    ("checkout", "protected"),
    [
        (("a", "/code/tools/hitch"), ["tools/hitch"]),
        (("b", "/hitch"), ["big/hitch"]),
        (("a", "/code"), ["."]),
        (("a", "/code2/hitch"), []),
        (("c", "/code/hitch"), []),
    ],
)
def test_the_checkout_is_found_wherever_the_workspace_shows_it(
    settle, tmp_path, checkout, protected
):
    host = settle(checkout).host
    folders = [tmp_path / name for name in protected]
    assert set(host.installation) - {settings.POLICY} == set(map(str, folders))
    assert [p for p in host.private if "token" in p] == [f"{f}/tunnel-token" for f in folders]


def test_a_workspace_inside_the_checkout_and_a_policy_inside_the_workspace(settle, tmp_path):
    assert str(tmp_path) in settle(("a", "")).host.installation
    assert f"{tmp_path}/own.yaml" in settle(policy_at=("a", "/code/own.yaml")).host.installation


def test_a_hostname_is_the_tunnels_or_else_the_owners_proxys(settle):
    assert settle().fixed_url is None
    for written in ("hitch.example.com", "https://Hitch.example.com/", "hitch.example.com/mcp"):
        behind = settle(hostname=written, profiles="other, tunnel")
        assert (behind.tunnel.hostname, behind.public_url) == ("hitch.example.com", None)
    proxied = settle(hostname="hitch.example.com:8443")
    assert (proxied.tunnel, proxied.public_url) == (None, "https://hitch.example.com:8443")


def test_the_catalogue_has_the_size_that_is_asked_for(settle):
    assert (settle().catalogue, settle(tools="minimal").catalogue) == ("standard", "minimal")


def test_the_home_and_the_identity(settle):
    host = settle(home="/srv/ada/", git_name='Ada "A" L', git_email="ada@example.com").host
    assert host.home == "/srv/ada"
    assert host.git_config == {"user.name": 'Ada "A" L', "user.email": "ada@example.com"}


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"workspace": "code"}, "HITCH_WORKSPACE"),
        ({"workspace": "~/code"}, "HITCH_WORKSPACE"),
        ({"workspace": "/home"}, "HITCH_WORKSPACE"),
        ({"workspace": "/etc"}, "system folders"),
        ({"tools": "few"}, "HITCH_TOOLS"),
        ({"port": "0"}, "HITCH_PORT"),
        ({"port": "80-90"}, "HITCH_PORT"),
        ({"home": "ada"}, "HITCH_HOME"),
        ({"profiles": "tunnel"}, "HITCH_HOSTNAME"),
        ({"hostname": "http://hitch.example.com"}, "HITCH_HOSTNAME"),
    ],
)
def test_a_bad_value_is_named(settle, variables, named):
    with pytest.raises(HitchError, match=named):
        settle(**variables)


def test_a_policy_that_needs_a_build_is_refused(settle, tmp_path):
    (tmp_path / "policy.yaml").write_text("sandbox: {image: mine}")
    assert settle().sandbox_image == "mine"
    (tmp_path / "policy.yaml").write_text("sandbox: {packages: [jq]}")
    with pytest.raises(HitchError, match="does not build"):
        settle()


@pytest.mark.parametrize("name", ["readonly", "write", "write-exec", "strict"])
def test_a_built_in_policy_has_its_tier_as_a_file(settle, tmp_path, name):
    (tmp_path / "policy.yaml").write_text((BUNDLE / f"policies/{name}.yaml").read_text())
    assert settle().policy.mode == name.replace("strict", "write-exec")
