from dataclasses import replace

import pytest
import yaml

from hitch.common.locations import BUNDLE
from hitch.launcher.containers.services import Deployment, bridge_spec
from hitch.launcher.containers.spec import ContainerSpec
from hitch.policy.settings import Registration, Settings
from hitch_cli.deploy import compose
from hitch_cli.deploy.converge import spec_digest
from hitch_cli.deploy.stack import revoker_spec
from hitch_cli.devbox.compose_template import render_template


def deployment(root):
    settings = Settings(
        instance="test",
        local_url="http://127.0.0.1:4000",
        sandbox_image="sandbox",
        workspaces=(Registration(root=str(root)),),
    )
    return Deployment(settings, "appliance", "7:7", "/engine.sock", "9", 4000, 0)


def test_compose_yaml_has_not_drifted():
    hint = "run: python -m hitch_cli.devbox.compose_template > compose.yaml"
    assert (BUNDLE / "compose.yaml").read_text() == render_template(), hint


def test_a_dollar_in_a_path_is_no_variable_to_compose():
    text = compose.render([bridge_spec(deployment("/a/$HOME"))])
    bridge = yaml.safe_load(text)["services"]["bridge"]
    assert bridge["volumes"][-1]["source"] == "/a/$$HOME"
    assert bridge["ports"] == ["127.0.0.1:4000:8000/tcp", "127.0.0.1::8001/tcp"]


def test_a_setting_with_no_compose_form_is_not_dropped():
    class Stricter(ContainerSpec):
        def engine_config(self):
            return super().engine_config() | {"NewHardening": True}

    with pytest.raises(ValueError, match="NewHardening"):
        compose.compose_service(Stricter(**vars(bridge_spec(deployment("/a")))))


def test_the_digest_follows_the_spec_and_the_folders_identity(tmp_path):
    root = tmp_path / "app"
    root.mkdir()
    spec = bridge_spec(deployment(root))
    first = spec_digest(spec)
    (root / "file").touch()
    assert spec_digest(spec) == first
    assert spec_digest(replace(spec, memory_mb=64)) != first
    root.rename(tmp_path / "old")
    root.mkdir()
    assert spec_digest(spec) != first


def test_the_revoker_has_the_state_and_nothing_else():
    host = revoker_spec("test", "appliance", "7:7").engine_config()["HostConfig"]
    assert host["NetworkMode"] == "none"
    assert [mount["Source"] for mount in host["Mounts"]] == ["hitch-test-state"]
