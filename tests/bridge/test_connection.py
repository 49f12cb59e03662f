"""The bridge's side of a public address."""

import asyncio
import sqlite3
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from fastapi import FastAPI
from fastapi.responses import Response

from hitch.bridge.connection import STORE_EVERY_SECONDS, CloudflaredMonitor, LastSeenStore
from hitch.bridge.oauth.addresses import BridgeAddress, BridgeAddresses, parse_public_address
from hitch.common.errors import Code, HitchError
from support.oauth import Clock, serving

ONE, TWO = (
    BridgeAddress("https://one.trycloudflare.com"),
    BridgeAddress("https://two.trycloudflare.com"),
)


@pytest.mark.parametrize(
    ("given", "issuer"),
    [
        ("https://Hitch.Example.com/", "https://hitch.example.com"),
        ("https://hitch.example.com:443/mcp", "https://hitch.example.com"),
        ("https://hitch.example.com:8443", "https://hitch.example.com:8443"),
    ],
)
def test_a_public_address_has_one_spelling(given, issuer):
    assert parse_public_address(given).issuer == issuer


@pytest.mark.parametrize(
    "given",
    [
        *("http://a.example", "a.example", "https://", "https://a.example/hitch"),
        *("https://me:dummy@a.example", "https://a.example:70000", "https://a.example?x"),
        *('https://a.example"', "https://a.example\n", "https://\N{KELVIN SIGN}.example"),
    ],
)
def test_any_other_address_is_refused_and_not_repeated(given):
    with pytest.raises(HitchError) as caught:
        parse_public_address(given)
    assert caught.value.code == Code.INVALID_ARGUMENTS
    assert "dummy" not in caught.value.message


@pytest.fixture(scope="module")
def metrics():
    app, told = FastAPI(), SimpleNamespace(name="", ready=200)
    app.get("/quicktunnel")(lambda: Response(told.name))
    app.get("/ready")(lambda: Response("{}", told.ready))
    with serving(lambda _: app) as url:
        told.at = ("127.0.0.1", urlsplit(url).port)
        yield told


def test_a_quick_tunnels_new_name_replaces_the_old(metrics):
    addresses = BridgeAddresses("http://127.0.0.1:1")
    tunnel = CloudflaredMonitor(metrics.at, True, addresses)
    for address, metrics.ready in ((ONE, 503), (TWO, 200)):
        metrics.name = f'{{"hostname": "{address.host}"}}'
        assert tunnel.is_ready() == (metrics.ready == 200)
        assert addresses.find(address.host) == address
    assert addresses.find(ONE.host) is None
    assert addresses.find("127.0.0.1:1") == addresses.local


@pytest.mark.parametrize(
    "answer",
    [
        *('{"hostname": ""}', '{"hostname": 7}', "[]", "<html>", "[" * 4000),
        '{"hostname": "other.example"}',
        '{"hostname": "a.trycloudflare.com.other.example"}',
    ],
    ids=lambda answer: answer[:50],
)
def test_no_other_answer_names_an_issuer(metrics, answer):
    addresses, metrics.name, metrics.ready = BridgeAddresses("http://127.0.0.1:1"), answer, 200
    assert not CloudflaredMonitor(metrics.at, True, addresses).is_ready()
    assert addresses.public is None


def test_a_named_tunnel_cannot_move_the_address(metrics):
    addresses = BridgeAddresses("http://127.0.0.1:1", ONE.issuer)
    metrics.name, metrics.ready = f'{{"hostname": "{TWO.host}"}}', 200
    assert CloudflaredMonitor(metrics.at, False, addresses).is_ready()
    assert addresses.public == ONE


def test_the_last_call_is_stored_once_a_minute_but_a_change_at_once(tmp_path):
    clock = Clock()

    def stored():
        with closing(LastSeenStore(tmp_path)) as reopened:
            return reopened.last.url, reopened.last.at / 1000 - Clock.now, reopened.last.lapsed

    with closing(LastSeenStore(tmp_path, clock)) as last_seen:

        def after(seconds, address):
            clock.now += seconds
            asyncio.run(last_seen.note(address, "ChatGPT"))
            return stored()

        assert after(0, ONE) == after(1, ONE) == (ONE.resource, 0, False)
        assert after(1, TWO) == (TWO.resource, 2, False)
        last_seen.lapse()
        assert stored() == (TWO.resource, 2, True)
        assert after(1, TWO) == (TWO.resource, 3, False)
        assert after(STORE_EVERY_SECONDS, TWO) == (TWO.resource, 3 + STORE_EVERY_SECONDS, False)


def test_a_call_goes_on_when_it_cannot_be_stored(tmp_path):
    last_seen = LastSeenStore(tmp_path)
    last_seen.close()
    asyncio.run(last_seen.note(ONE, "ChatGPT"))
    assert last_seen.last.url == ONE.resource


def test_a_newer_record_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "connection.db")) as newer:
        newer.execute("PRAGMA user_version=99")
    with pytest.raises(HitchError, match="format 99"):
        LastSeenStore(tmp_path)
