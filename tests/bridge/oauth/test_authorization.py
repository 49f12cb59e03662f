import pytest

from support.oauth import CALLBACK, MINUTE, Caller, redirected, request_id


def test_consent_redirects_with_code_state_and_issuer(caller, url):
    response = caller.answer(caller.pairing_code())
    answer = redirected(response)
    assert response.headers["location"].startswith(f"{CALLBACK}?")
    assert response.headers["cache-control"] == "no-store"
    assert answer.pop("code").startswith("c2c_ac_")
    assert answer == {"state": "a b&c", "iss": url}


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"response_type": 'é"'}, "unsupported_response_type"),
        ({"response_type": None}, "invalid_request"),
        ({"code_challenge": None, "code_challenge_method": None}, "invalid_request"),
        ({"code_challenge": "short"}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"scope": "admin"}, "invalid_scope"),
        ({"scope": "offline_access"}, "invalid_scope"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
    ],
)
def test_an_error_goes_back_with_state_and_issuer(caller, url, changes, error):
    answer = redirected(caller.ask(**changes))
    assert (answer["error"], answer["state"], answer["iss"]) == (error, "a b&c", url)
    assert "code" not in answer


@pytest.mark.parametrize(
    "changes",
    [
        {"client_id": "unknown"},
        {"client_id": None},
        {"redirect_uri": f"{CALLBACK}/more"},
        {"redirect_uri": "https://other.example/", "response_type": "token"},
        {"redirect_uri": [CALLBACK, CALLBACK]},
    ],
)
def test_no_redirect_unless_client_and_address_are_known(caller, changes):
    response = caller.ask(**changes)
    assert response.status_code == 400
    assert "location" not in response.headers
    assert "cannot go on" in response.text


def test_the_redirect_may_be_left_out_only_when_there_is_one(caller, http, authority):
    assert caller.is_admitted(caller.connect(redirect_uri=None))
    two = Caller(http, authority, redirect_uris=[CALLBACK, f"{CALLBACK}2"])
    assert two.ask(redirect_uri=None).status_code == 400


@pytest.mark.parametrize(
    ("asked", "granted"),
    [
        ("workspace.read", {"workspace.read"}),
        ("openid git.read dispatch.execute git.read", {"git.read", "dispatch.execute"}),
    ],
)
def test_the_grant_is_the_known_part_of_what_was_asked(caller, asked, granted):
    tokens = caller.connect(scope=asked)
    assert sorted(tokens["scope"].split()) == sorted(granted)
    assert set(caller.call(tokens).json()["scopes"]) == granted


def test_a_page_lasts_ten_minutes(caller, clock):
    ticket = request_id(caller.ask())
    clock.now += 10 * MINUTE - 1
    assert caller.answer(caller.pairing_code(), ticket).status_code == 303
    clock.now += 1
    assert caller.answer(caller.pairing_code(), ticket).status_code == 400


def test_an_altered_request_is_refused_and_costs_no_code(caller):
    narrow = request_id(caller.ask(scope="git.read"))
    wide = request_id(caller.ask())
    code = caller.pairing_code()
    for forged in (f"{wide.rpartition('.')[0]}.{narrow.rpartition('.')[2]}", "é", "1.2.3"):
        assert caller.answer(code, forged).status_code == 400
    assert caller.answer(code, narrow).status_code == 303


def test_other_visitors_cannot_push_out_the_owners_page(caller):
    ticket = request_id(caller.ask())
    assert {caller.ask(state=str(number)).status_code for number in range(100)} == {200}
    assert caller.answer(caller.pairing_code(), ticket).status_code == 303
