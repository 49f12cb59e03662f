"""What a build is given of the owner's settings, and of the machine."""

import json
import os

import pytest

from hitch.common.errors import HitchError
from hitch.common.locations import BUNDLE
from hitch.environments.parts import PackageManager, ProjectPart
from hitch.launcher.containers.builder import builder_spec
from hitch.policy.load import builtin_policy
from hitch.policy.settings import Registration, Settings
from hitch_cli.admin.environments.builder import plan_steps
from hitch_cli.admin.environments.indexes import IndexAccess
from support.trees import SECRET, write


@pytest.fixture
def access(tmp_path):
    def of(files=None, **variables):
        home = write(tmp_path, files or {})
        return IndexAccess.of_host({"HOME": str(home), "PIP_CONFIG_FILE": os.devnull, **variables})

    return of


def everything(access):
    return f"{access.environment} {access.netrc} {access.npmrc}"


def test_a_login_leaves_its_address_and_is_known_in_each_spelling(access):
    given = access(PIP_INDEX_URL="https://me:long%2Fpassword-1@index.test/simple")
    assert given.environment["UV_INDEX_URL"] == "https://index.test/simple"
    assert given.netrc == "machine index.test login me password long/password-1\n"
    spellings = "long/password-1 long%2Fpassword-1 bWU6bG9uZy9wYXNzd29yZC0x"
    assert given.redact(spellings) == "**** **** ****"


def test_a_short_password_is_known_only_beside_its_user(access):
    given = access(HTTPS_PROXY="http://me:test@proxy.test")
    assert given.redact("a test at http://me:test@proxy.test") == "a test at http://****proxy.test"


def test_logins_for_anything_but_a_named_index_stay_behind(access):
    files = {
        ".netrc": f"machine go.test login me password ours\nmachine b login a password {SECRET}",
        ".npmrc": f"//npm.test/:_authToken={SECRET}\n@a:registry=https://a.test/x/y\n"
        "//a.test/x/:_authToken=ours",
        ".cargo/config.toml": f"[registries.a]\nindex='sparse+https://c.test/'\ntoken='{SECRET}'",
    }
    given = access(files, GOPROXY="https://go.test,direct", UV_PUBLISH_TOKEN=SECRET)
    assert SECRET not in everything(given)
    assert given.netrc == "machine go.test login me password ours\n"
    assert "//a.test/x/y/:_authToken=ours\n" in given.npmrc
    assert json.loads(given.environment["YARNRC"])["npmScopes"]["a"]["npmAuthToken"] == "ours"
    assert 'index = "sparse+https://c.test/"' in given.environment["CARGO_SOURCES"]


def test_malformed_settings_are_not_quoted(access):
    with pytest.raises(HitchError, match="malformed") as caught:
        access(UV_INDEX=f"https://me:{SECRET}@[index.test")
    assert SECRET not in caught.value.message + caught.value.hint


def test_an_image_without_uv_gets_the_one_that_the_default_has(access):
    _, step, _ = plan_steps([ProjectPart(folder="", manager=PackageManager.PIP)], access())
    assert step.environment["UV_PIN"] in (BUNDLE / "images/sandbox/requirements.txt").read_text()


@pytest.mark.parametrize("network", ["host", "bridge"])
def test_the_container_has_a_copy_a_network_and_no_more(network):
    policy = builtin_policy()
    sandbox = policy.sandbox.model_copy(update={"build_network": network})
    settings = Settings(
        instance="one",
        local_url="http://127.0.0.1:1",
        sandbox_image="sandbox",
        workspaces=(Registration(root="/r/app"),),
        policy=policy.model_copy(update={"sandbox": sandbox}),
    )
    host = builder_spec(settings, "7:7").engine_config()["HostConfig"]
    assert (host["NetworkMode"], host["CapDrop"], host["ReadonlyRootfs"]) == (
        network,
        ["ALL"],
        True,
    )
    assert [mount["Source"] for mount in host["Mounts"]] == ["hitch-one-copy-build", ""]
