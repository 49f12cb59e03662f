import pytest

from hitch.bridge.oauth import clients
from support.oauth import CALLBACK, DAY, MINUTE, Caller, refusal


def test_a_client_is_public_whatever_it_asks_for(caller):
    response = caller.register(token_endpoint_auth_method="client_secret_post", scope="openid")
    assert response.status_code == 201
    assert response.json()["client_id"].startswith("c2c_client_")
    assert response.json()["token_endpoint_auth_method"] == "none"
    assert "client_secret" not in response.json()


@pytest.mark.parametrize(
    "uri",
    [
        "https://chatgpt.com/connector_platform_oauth_redirect",
        "https://client.example:8443/cb?tenant=a%20b",
        "http://localhost:3000/cb",
        "http://127.0.0.1",
    ],
)
def test_a_redirect_is_https_or_loopback(caller, uri):
    assert caller.register(redirect_uris=[uri]).json()["redirect_uris"] == [uri]


@pytest.mark.parametrize(
    "uri",
    [
        "http://client.example/cb",
        "http://localhost.client.example/cb",
        "javascript:alert(1)",
        "https://chatgpt.com@client.example/",
        "https://client.example\\@chatgpt.com/",
        "https://client.example/cb#part",
        "https://client.example;script-src/",
        "https://*.example/",
        "https://ch\u0430tgpt.example/",
        "https://client.example/a b",
        "https://client.example/cb\n",
        pytest.param("https://client.example/" + "a" * 512, id="long"),
    ],
)
def test_any_other_redirect_is_refused(caller, uri):
    assert refusal(caller.register(redirect_uris=[CALLBACK, uri])) == (400, "invalid_redirect_uri")


@pytest.mark.parametrize(("count", "status"), [(0, 400), (8, 201), (9, 400)])
def test_the_number_of_redirects(caller, count, status):
    assert caller.register(redirect_uris=[CALLBACK] * count).status_code == status


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"\xff",
        b'{"redirect_uris": "x"}',
        b'{"client_name": "\\ud800"}',
        pytest.param(b"[" * 9000, id="deep"),
    ],
)
def test_malformed_metadata(http, body):
    assert refusal(http.post("/oauth/register", content=body)) == (400, "invalid_client_metadata")


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("Prüf 设计", "Prüf 设计"),
        ("a\u202eb\u2066c\u200bd", r"a\u202eb\u2066c\u200bd"),
        ("one\r\ntwo\x1b[2J", r"one two\x1b[2J"),
        ("x" * 100, "x" * 60),
        (" \n", "Unnamed client"),
        (None, "Unnamed client"),
    ],
)
def test_a_name_is_one_short_inert_line(caller, given, kept):
    assert caller.register(client_name=given).json()["client_name"] == kept


def test_a_flood_is_slowed_whatever_address_it_claims_and_then_forgotten(caller, http, clock):
    tokens = caller.connect()
    for number in range(clients.REGISTRATIONS_PER_MINUTE - 1):
        http.headers["x-forwarded-for"] = f"192.0.2.{number}"
        assert caller.register().status_code == 201
    response = caller.register()
    assert refusal(response) == (429, "slow_down")
    assert response.headers["retry-after"] == "60"
    assert caller.refresh(tokens).status_code == 200
    clock.now += MINUTE + 1
    assert caller.register().status_code == 201


def test_a_full_table_drops_the_oldest_unpaired_client(caller, http, authority, monkeypatch):
    monkeypatch.setattr(clients, "MAX_UNPAIRED_CLIENTS", 2)
    tokens = caller.connect()
    strangers = [Caller(http, authority) for _ in range(3)]
    assert [each.ask().status_code for each in strangers] == [400, 200, 200]
    assert caller.is_admitted(tokens)


def test_a_paired_client_outlives_its_tokens(caller, http, authority, clock, monkeypatch):
    monkeypatch.setattr(clients, "MAX_UNPAIRED_CLIENTS", 1)
    caller.connect()
    clock.now += 1000 * DAY
    Caller(http, authority).connect()
    caller.register()
    assert caller.is_admitted(caller.connect())
