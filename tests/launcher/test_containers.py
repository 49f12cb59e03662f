"""What the engine is asked for, and what a request to the launcher can name."""

import json
from dataclasses import replace

import pytest
from pydantic import ValidationError

from hitch.common.errors import HitchError
from hitch.launcher.containers import builder
from hitch.launcher.containers.browser import browser_spec
from hitch.launcher.containers.environment import ProjectEnvironment, SidecarService, service_spec
from hitch.launcher.containers.sandbox import (
    display_spec,
    preview_spec,
    relay_spec,
    sandbox_container_spec,
    setup_spec,
    share_loopback,
)
from hitch.launcher.containers.seccomp import CHROMIUM_PROFILE
from hitch.launcher.containers.services import Deployment, bridge_spec, launcher_spec
from hitch.launcher.containers.spec import INSTANCE_LABEL, MB, Mount
from hitch.launcher.protocol import LeaseRequest
from hitch.policy.load import builtin_policy
from hitch.policy.settings import Registration, Settings
from hitch_cli.deploy.stack import revoker_spec
from support.trees import SECRET

SOCKET = "/dummy/docker.sock"
TOKEN_HASH = "f00d" * 16
SETTINGS = Settings(
    instance="one",
    local_url="http://127.0.0.1:1",
    owner_token_sha256=TOKEN_HASH,
    sandbox_image="sandbox",
    workspaces=(Registration(root="/r/app", git_folders=("/r/.git",), git_files=("/r/.ignore",)),),
    policy=builtin_policy("strict"),
)
OWN_FILES = (Mount("bind", "/io", "/hitch/io", read_only=True),)
USER = "1234:1234"
SERVICE = SidecarService(
    name="db", image="image", user=USER, command=(), variables={}, folders=("/data",), ready=":"
)
OTHER_SPECS = {
    "service": service_spec(SETTINGS, "0" * 16, SERVICE, "job"),
    "display": display_spec(SETTINGS, "image", USER, "job", OWN_FILES),
    "setup": setup_spec(SETTINGS, USER),
    "revoker": revoker_spec("one", "image", USER),
    "loopback": builder.loopback_spec(SETTINGS, USER, "image"),
    "proxy": builder.proxy_spec(SETTINGS, USER, "image"),
    "installer": builder.installer_spec(SETTINGS, USER, "image", "loopback"),
    "fetcher": ProjectEnvironment().apply(builder.fetcher_spec(SETTINGS, USER, "loopback")),
    "inspector": ProjectEnvironment().apply(builder.builder_spec(SETTINGS, USER, False)),
    "builder": ProjectEnvironment().apply(builder.builder_spec(SETTINGS, USER, True)),
}
each_role = pytest.mark.parametrize(
    "role", ["bridge", "launcher", "sandbox", "browser", "preview", "relay", *OTHER_SPECS]
)


def config(role):
    if role in OTHER_SPECS:
        return OTHER_SPECS[role].engine_config()
    if role == "browser":
        return browser_spec("one", "image", "1234:1234", "https://site", "beef").engine_config()
    if role == "preview":
        return preview_spec(SETTINGS, "image", "1234:1234", "job", OWN_FILES).engine_config()
    if role == "relay":
        return relay_spec(SETTINGS, "image", "1234:1234", "job", 8000).engine_config()
    if role == "sandbox":
        return sandbox_container_spec(SETTINGS, "1234:1234", 2, OWN_FILES).engine_config()
    deployment = Deployment(
        settings=SETTINGS,
        image="image",
        user="1234:1234",
        engine_socket=SOCKET,
        engine_socket_group="999",
        public_port=5000,
        owner_port=5001,
    )
    return {"bridge": bridge_spec, "launcher": launcher_spec}[role](deployment).engine_config()


def host(role):
    return config(role)["HostConfig"]


def read_only_by_source(role):
    return {mount["Source"]: mount["ReadOnly"] for mount in host(role)["Mounts"]}


@each_role
def test_every_role_is_hardened(role):
    given = host(role)
    assert config(role)["User"] == "1234:1234"
    assert given["ReadonlyRootfs"] is True
    assert given["CapDrop"] == ["ALL"]
    binds_host = role in ("bridge", "launcher")
    seccomp = [f"seccomp={CHROMIUM_PROFILE}"] if role == "browser" else []
    assert given["SecurityOpt"] == ["no-new-privileges", *seccomp, *["label=disable"] * binds_host]
    assert given["IpcMode"] == "private"
    assert not {"Privileged", "CapAdd", "Devices", "Binds", "PidMode", "VolumesFrom"} & set(given)
    assert all({"nosuid", "nodev"} <= set(each.split(",")) for each in given["Tmpfs"].values())


def test_podman_gets_a_path_with_a_comma_in_a_form_that_it_does_not_split():
    def given(*mounts):
        return replace(OTHER_SPECS["revoker"], mounts=mounts).podman_config()["HostConfig"]

    both = given(Mount("bind", "/a:b", "/a:b"), Mount("bind", "/a,rw", "/b", read_only=True))
    assert [mount["Source"] for mount in both["Mounts"]] == ["/a:b"]
    assert both["Binds"] == ["/a,rw:/b:ro"]
    with pytest.raises(HitchError, match="colon"):
        given(Mount("bind", "/a,b:/c", "/d"))


def test_the_browser_has_its_profile_and_one_door_and_is_not_the_bridges_neighbour():
    given = host("browser")
    assert read_only_by_source("browser") == {"hitch-one-browser-profile": False}
    assert given["NetworkMode"] == "hitch-one-browser-net" != host("bridge")["NetworkMode"]
    assert given["PortBindings"] == {"8790/tcp": [{"HostIp": "127.0.0.1", "HostPort": "0"}]}
    assert (given["Init"], given["RestartPolicy"]) == (True, {"Name": "no"})


@each_role
def test_every_role_is_limited(role):
    given = host(role)
    assert given["Memory"] == given["MemorySwap"] > 0
    assert min(given["CpuQuota"], given["PidsLimit"]) > 0
    assert {"Name": "core", "Soft": 0, "Hard": 0} in given["Ulimits"]
    assert given["LogConfig"]["Type"] == "none" or given["LogConfig"]["Config"]["max-size"]
    assert all("size=" in options for options in given["Tmpfs"].values())


@each_role
def test_everything_carries_the_instance(role):
    volumes = [m["VolumeOptions"] for m in host(role)["Mounts"] if m["Type"] == "volume"]
    assert {each["Labels"][INSTANCE_LABEL] for each in [config(role), *volumes]} == {"one"}


def test_the_bridge_has_workspaces_and_state_and_no_engine():
    assert read_only_by_source("bridge") == {
        "hitch-one-state": False,
        "hitch-one-layers": False,
        "hitch-one-launcher": True,
        **{f"hitch-one-copy-{name}": False for name in (*range(8), "build")},
        "/r/app": False,
        "/r/.git": False,
        "/r/.ignore": True,
    }
    assert host("bridge")["GroupAdd"] == []


def test_the_bridge_is_published_on_loopback_only():
    assert host("bridge")["NetworkMode"] == "hitch-one-net"
    assert list(host("bridge")["PortBindings"].values()) == [
        [{"HostIp": "127.0.0.1", "HostPort": port}] for port in ("5000", "5001")
    ]


def test_the_launcher_has_the_engine_and_no_tokens():
    mounts = read_only_by_source("launcher")
    assert mounts == {SOCKET: False, "hitch-one-launcher": False}
    assert TOKEN_HASH not in json.dumps(config("launcher"))
    assert TOKEN_HASH in json.dumps(config("bridge"))


@pytest.mark.parametrize("role", ["launcher", "sandbox", "loopback", "inspector", "builder"])
def test_no_network(role):
    assert (host(role)["NetworkMode"], host(role)["PortBindings"]) == ("none", {})


def test_no_container_of_a_build_has_both_the_source_and_a_network():
    source = "hitch-one-copy-build"
    with_source = {role for role in OTHER_SPECS if source in read_only_by_source(role)}
    assert with_source == {"setup", "inspector", "builder"}
    assert {host(role)["NetworkMode"] for role in with_source} == {"none"}
    assert {host(r)["NetworkMode"] for r in ("fetcher", "installer")} == {"container:loopback"}
    assert read_only_by_source("proxy") == {"hitch-one-proxy": False}


def test_the_projects_code_can_write_nothing_that_the_fetch_or_another_project_reads():
    writable = {
        name for name, read_only in read_only_by_source("inspector").items() if not read_only
    }
    assert writable == {"hitch-one-copy-build", ""}
    toolchains = {
        role: read_only_by_source(role).get("hitch-one-toolchains") for role in OTHER_SPECS
    }
    assert [role for role, read_only in toolchains.items() if read_only is False] == ["installer"]


def test_a_service_has_the_sandboxs_loopback_and_cannot_change_its_prepared_data():
    assert host("service")["NetworkMode"] == "container:job"
    assert read_only_by_source("service") == {f"hitch-one-environment-{'0' * 16}": True}


def test_a_connected_sandbox_differs_only_in_its_network():
    joined = share_loopback(sandbox_container_spec(SETTINGS, "1234:1234", 2, OWN_FILES), "job")
    expected = host("sandbox") | {"NetworkMode": "container:job"}
    assert joined.engine_config()["HostConfig"] == expected


def test_the_relay_has_only_the_jobs_loopback():
    given = host("relay")
    assert (given["NetworkMode"], given["PortBindings"]) == ("container:job", {})
    assert given["Mounts"] == config("relay")["Env"] == []


@pytest.mark.parametrize("name", ["host", "bridge", "container:other", "f" * 64])
def test_a_loopback_is_named_only_by_a_slot(name):
    assert LeaseRequest.model_validate({"copy_number": 1, "loopback_of": "f" * 16}).loopback_of
    with pytest.raises(ValidationError, match="loopback_of"):
        LeaseRequest.model_validate({"copy_number": 1, "loopback_of": name})


def test_a_sandbox_has_nothing_of_the_host(monkeypatch):
    monkeypatch.setenv("LANG", SECRET)
    monkeypatch.setenv("API_KEY", SECRET)
    text = json.dumps(config("sandbox"))
    assert [word for word in (SECRET, TOKEN_HASH, SOCKET, "/r/") if word in text] == []
    assert read_only_by_source("sandbox") == {"hitch-one-copy-2": False, "/io": True}
    assert host("sandbox")["GroupAdd"] == []


def test_a_sandbox_is_never_started_again():
    assert host("sandbox")["RestartPolicy"] == {"Name": "no"}
    assert host("bridge")["RestartPolicy"] == {"Name": "unless-stopped"}


def test_an_image_cannot_put_its_own_files_into_a_working_copy():
    assert host("sandbox")["Mounts"][0]["VolumeOptions"]["NoCopy"] is True


def test_a_sandbox_takes_its_limits_from_policy():
    given = host("sandbox")
    assert (given["Memory"], given["PidsLimit"]) == (2048 * MB, 512)
    assert given["CpuQuota"] == 2 * given["CpuPeriod"]
    assert {"Name": "fsize", "Soft": 512 * MB, "Hard": 512 * MB} in given["Ulimits"]


@pytest.mark.parametrize("key", ["image", "mounts", "privileged", "workspace", "project"])
def test_a_request_names_no_image_mount_or_flag(key):
    assert LeaseRequest.model_validate({"copy_number": 1}).copy_number == 1
    with pytest.raises(ValidationError, match=key):
        LeaseRequest.model_validate({"copy_number": 1, key: "x"})


@pytest.mark.parametrize("number", ["build", "../state", "1", -1, 1.5, True, None])
def test_a_copy_is_named_only_by_a_whole_number(number):
    with pytest.raises(ValidationError, match="copy_number"):
        LeaseRequest.model_validate({"copy_number": number})
