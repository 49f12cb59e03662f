"""What a tunnel is given, and what is made of the owner's choices and of the program's log."""

import os

import pytest

from hitch.containers.tunnel import errand_spec, tunnel_spec
from hitch.errors import HitchError
from hitch.settings import Registration, Settings, Tunnel
from hitch_cli.converge import digest
from hitch_cli.instance import Config
from hitch_cli.tunnels import choice, credentials, output, program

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
    config = errand_spec("one", "7:7", "image", "volume", ("token", "name")).engine_config()
    assert config["HostConfig"]["LogConfig"]["Type"] == "none"


def test_no_other_setting_replaces_the_tunnel():
    changed = spec(Tunnel(), workspaces=[Registration(root="/a")], local_url="http://127.0.0.1:2")
    assert digest(changed) == digest(spec(Tunnel())) != digest(spec(Tunnel(transport="quic")))


def test_no_test_is_given_a_real_tunnel():
    assert program.image(Tunnel()) == program.image(NGROK) == os.environ[program.VARIABLE]


def test_each_option_of_up_is_remembered_until_another_replaces_it():
    assert Config().tunnel_in_use == Tunnel(kind="quick")
    proxied = choice.with_options(Config(tunnel=NAMED), None, "https://B.example/mcp")
    assert (proxied.tunnel_in_use, proxied.public_url) == (None, "https://b.example")
    assert choice.with_options(proxied, None, None) == proxied
    local = choice.with_options(proxied, False, None)
    assert (local.tunnel_in_use, local.public_url) == (None, None)
    assert choice.with_options(local, None, None) == local
    assert choice.with_options(proxied, True, None) == Config(tunnel=NAMED)
    with pytest.raises(HitchError, match="in place of a tunnel"):
        choice.with_options(local, True, "https://b.example")


@pytest.mark.parametrize("text", ["dummytoken", "a.example:8443", "a.example/x", "-x.example", ""])
def test_what_is_no_hostname_is_refused_and_not_repeated(text):
    assert choice.hostname("https://A.example/") == choice.hostname("a.example") == "a.example"
    with pytest.raises(HitchError) as caught:
        choice.hostname(text)
    assert "dummy" not in caught.value.message + caught.value.hint


@pytest.mark.parametrize(
    ("tunnel", "text"),
    [
        *((NAMED, text) for text in ("", "dummy", "e30=", "W10=", "dummyé")),
        *((NGROK, text) for text in ("", "dummy", "dummy" * 5 + ":{", "é" * 30)),
    ],
)
def test_what_is_no_token_is_refused_and_not_repeated(tunnel, text):
    assert credentials.checked(NGROK, f"ngrok config add-authtoken {'a_' * 20}\n") == "a_" * 20
    with pytest.raises(HitchError) as caught:
        credentials.checked(tunnel, text)
    assert "dummy" not in caught.value.message + caught.value.hint


def test_a_token_is_hidden_in_what_a_program_says():
    said = f"Your authtoken: short\\nbad eyJ{'a+' * 20}= and {'b_' * 25} at static.example.test"
    assert output.redacted(said) == (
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
    assert output.ngrok_says_ready(lines, is_whole) == is_ready
