"""What a tunnel is given, and what is made of the owner's choices and of the program's log."""

import os

import pytest

from hitch.common.errors import HitchError
from hitch.launcher.containers.tunnel import login_step_spec, tunnel_spec
from hitch.policy.settings import Registration, Settings, Tunnel
from hitch_cli.deploy.converge import spec_digest
from hitch_cli.deploy.instance import InstanceConfig
from hitch_cli.deploy.tunnels import credentials, lifecycle, program

NAMED = Tunnel(kind="named", hostname="a.example")
NGROK = Tunnel(kind="ngrok", hostname="a.example")


def spec(tunnel, **changes):
    usual = {"instance": "one", "local_url": "http://127.0.0.1:1", "sandbox_image": "sandbox"}
    return tunnel_spec(Settings(tunnel=tunnel, **usual | changes), "7:7")


@pytest.mark.parametrize("tunnel", [Tunnel(), NAMED, NGROK], ids=lambda each: each.kind)
def test_a_tunnel_has_its_credentials_and_nothing_else(tunnel):
    config = spec(tunnel).engine_config()
    host = config["HostConfig"]
    mounts = [(mount["Source"], mount["ReadOnly"]) for mount in host["Mounts"]]
    assert mounts == ([("hitch-one-tunnel-credentials", True)] if tunnel.hostname else [])
    assert (config["Env"], config["User"], host["PortBindings"]) == (["HOME=/tmp"], "7:7", {})
    assert "http://hitch-one-bridge:8000" in config["Entrypoint"]


def test_ngrok_records_no_request():
    assert "--inspect=false" in spec(NGROK).command


def test_the_step_that_prints_a_token_has_no_log():
    config = login_step_spec("one", "7:7", "image", "volume", ("token", "name")).engine_config()
    assert config["HostConfig"]["LogConfig"]["Type"] == "none"


def test_no_other_setting_replaces_the_tunnel():
    changed = spec(Tunnel(), workspaces=[Registration(root="/a")], local_url="http://127.0.0.1:2")
    assert (
        spec_digest(changed)
        == spec_digest(spec(Tunnel()))
        != spec_digest(spec(Tunnel(transport="quic")))
    )


def test_no_test_is_given_a_real_tunnel():
    assert (
        program.tunnel_image(Tunnel())
        == program.tunnel_image(NGROK)
        == os.environ[program.IMAGE_VARIABLE]
    )


def test_each_option_of_up_is_remembered_until_another_replaces_it():
    assert InstanceConfig().tunnel_in_use == Tunnel(kind="quick")
    proxied = lifecycle.with_options(InstanceConfig(tunnel=NAMED), None, "https://B.example/mcp")
    assert (proxied.tunnel_in_use, proxied.public_url) == (None, "https://b.example")
    assert lifecycle.with_options(proxied, None, None) == proxied
    local = lifecycle.with_options(proxied, False, None)
    assert (local.tunnel_in_use, local.public_url) == (None, None)
    assert lifecycle.with_options(local, None, None) == local
    assert lifecycle.with_options(proxied, True, None) == InstanceConfig(tunnel=NAMED)
    with pytest.raises(HitchError, match="in place of a tunnel"):
        lifecycle.with_options(local, True, "https://b.example")


@pytest.mark.parametrize("text", ["dummytoken", "a.example:8443", "a.example/x", "-x.example", ""])
def test_what_is_no_hostname_is_refused_and_not_repeated(text):
    assert (
        lifecycle.parse_hostname("https://A.example/")
        == lifecycle.parse_hostname("a.example")
        == "a.example"
    )
    with pytest.raises(HitchError) as caught:
        lifecycle.parse_hostname(text)
    assert "dummy" not in caught.value.message + caught.value.hint


@pytest.mark.parametrize(
    ("tunnel", "text"),
    [
        *((NAMED, text) for text in ("", "dummy", "e30=", "W10=", "dummyé")),
        *((NGROK, text) for text in ("", "dummy", "dummy" * 5 + ":{", "é" * 30)),
    ],
)
def test_what_is_no_token_is_refused_and_not_repeated(tunnel, text):
    assert credentials.parse_token(NGROK, f"ngrok config add-authtoken {'a_' * 20}\n") == "a_" * 20
    with pytest.raises(HitchError) as caught:
        credentials.parse_token(tunnel, text)
    assert "dummy" not in caught.value.message + caught.value.hint


def test_a_token_is_hidden_in_what_a_program_says():
    said = f"Your authtoken: short\\nbad eyJ{'a+' * 20}= and {'b_' * 25} at static.example.test"
    assert program.redact_tokens(said) == (
        "Your authtoken: [hidden]\\nbad [hidden] and [hidden] at static.example.test"
    )


SESSION, STARTED = "client session established", "started tunnel"
LOST = "session closed, starting reconnect loop"


@pytest.mark.parametrize(
    ("messages", "is_whole", "is_ready"),
    [
        ([], True, False),
        ([SESSION], True, False),
        ([SESSION, STARTED], True, True),
        ([SESSION, STARTED, LOST], True, False),
        ([SESSION, STARTED, LOST, SESSION], True, True),
        (["join connections"], False, True),
        (["failed to reconnect session"], False, False),
        (["failed to reconnect session", SESSION], False, True),
    ],
)
def test_ngrok_is_ready_by_its_latest_word(messages, is_whole, is_ready):
    lines = [f't=0 lvl=info msg="{message}" obj=x' for message in messages]
    assert program.ngrok_says_ready(lines, is_whole) == is_ready
