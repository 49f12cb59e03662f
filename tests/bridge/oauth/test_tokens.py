import pytest

from hitch.common.callers import Scope
from support.oauth import HOUR, MINUTE, VERIFIER, Caller, refusal


def test_a_code_buys_tokens_that_open_the_endpoint(caller):
    response = caller.redeem(caller.code())
    tokens = response.json()
    assert response.headers["cache-control"] == "no-store"
    assert (tokens["token_type"], tokens["expires_in"]) == ("Bearer", HOUR)
    access = caller.call(tokens).json()
    assert (access["clientId"], access["clientName"]) == (caller.client_id, "ChatGPT")
    assert set(access["scopes"]) == set(Scope)


def test_json_with_neither_redirect_nor_resource(caller, http):
    body = {
        "grant_type": "authorization_code",
        "client_id": caller.client_id,
        "client_secret": None,
        "code": caller.code(resource=None),
        "code_verifier": VERIFIER,
    }
    assert caller.is_admitted(http.post("/oauth/token", json=body).json())


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"code_verifier": "x" * 43}, "invalid_grant"),
        ({"code_verifier": None}, "invalid_request"),
        ({"code_verifier": "é" * 43}, "invalid_request"),
        ({"redirect_uri": "https://other.example/"}, "invalid_grant"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
        ({"client_id": "unknown"}, "invalid_client"),
        ({"client_id": None}, "invalid_client"),
        ({"grant_type": "client_credentials"}, "unsupported_grant_type"),
    ],
)
def test_a_wrong_exchange_is_refused_and_spends_nothing(caller, changes, error):
    code = caller.code()
    assert refusal(caller.redeem(code, **changes)) == (400, error)
    assert caller.is_admitted(caller.redeem(code).json())


def test_a_code_belongs_to_its_client(caller, http, authority):
    code = caller.code()
    assert refusal(Caller(http, authority).redeem(code)) == (400, "invalid_grant")
    assert caller.redeem(code).status_code == 200


def test_a_code_lasts_five_minutes(caller, clock):
    first, second = caller.code(), caller.code()
    clock.now += 5 * MINUTE - 1
    assert caller.redeem(first).status_code == 200
    clock.now += 1
    assert refusal(caller.redeem(second)) == (400, "invalid_grant")


def test_a_replayed_code_revokes_what_it_bought(caller):
    other, code = caller.connect(), caller.code()
    tokens = caller.redeem(code).json()
    assert refusal(caller.redeem(code)) == (400, "invalid_grant")
    assert not caller.is_admitted(tokens)
    assert refusal(caller.refresh(tokens)) == (400, "invalid_grant")
    assert caller.is_admitted(other)


def test_a_replay_without_the_verifier_revokes_nothing(caller):
    code = caller.code()
    tokens = caller.redeem(code).json()
    assert refusal(caller.redeem(code, code_verifier="x" * 43)) == (400, "invalid_grant")
    assert caller.is_admitted(tokens)


def test_an_access_token_lasts_an_hour(caller, clock):
    tokens = caller.connect()
    clock.now += HOUR - 1
    assert caller.is_admitted(tokens)
    clock.now += 1
    assert not caller.is_admitted(tokens)


def test_nothing_is_good_at_another_address(caller, http):
    code, tokens = caller.code(), caller.connect()
    http.headers["host"] = f"localhost:{http.base_url.port}"
    assert not caller.is_admitted(tokens)
    assert refusal(caller.redeem(code, resource=None)) == (400, "invalid_target")
    assert refusal(caller.refresh(tokens, resource=None)) == (400, "invalid_target")
    del http.headers["host"]
    assert caller.is_admitted(tokens)


def test_one_kind_of_token_does_not_pass_for_the_other(caller):
    tokens = caller.connect()
    swapped = {"access_token": tokens["refresh_token"], "refresh_token": tokens["access_token"]}
    assert not caller.is_admitted(swapped)
    assert refusal(caller.refresh(swapped)) == (400, "invalid_grant")
    assert caller.is_admitted(tokens)


def test_a_token_counts_only_as_a_bearer_header(caller, http):
    token = caller.connect()["access_token"]
    assert http.post("/mcp", params={"access_token": token}).status_code == 401
    assert http.post("/mcp", headers={"authorization": f"Basic {token}"}).status_code == 401
    assert http.post("/mcp", headers={"authorization": b"Bearer \xff"}).status_code == 401
    assert http.post("/mcp", headers={"authorization": f"bearer {token}"}).status_code == 200


def test_revoking_an_access_token_leaves_the_grant(caller, http):
    tokens = caller.connect()
    assert http.post("/oauth/revoke", data={"token": "unknown"}).status_code == 200
    assert caller.is_admitted(tokens)
    assert http.post("/oauth/revoke", data={"token": tokens["access_token"]}).status_code == 200
    assert not caller.is_admitted(tokens)
    assert caller.is_admitted(caller.refresh(tokens).json())


def test_revoking_a_refresh_token_ends_its_grant_and_no_other(caller, http):
    tokens, other = caller.connect(), caller.connect()
    assert http.post("/oauth/revoke", json={"token": tokens["refresh_token"]}).status_code == 200
    assert not caller.is_admitted(tokens)
    assert refusal(caller.refresh(tokens)) == (400, "invalid_grant")
    assert caller.is_admitted(other)
