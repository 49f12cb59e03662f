from concurrent.futures import ThreadPoolExecutor

from hitch.bridge.oauth import grants
from hitch.common.callers import Scope
from support.oauth import DAY, HOUR, MINUTE, Caller, refusal


def test_only_offline_access_brings_a_refresh_token(caller):
    assert "refresh_token" not in caller.connect(scope="git.read")
    assert "refresh_token" in caller.connect(scope="git.read offline_access")


def test_a_client_that_repeats_the_challenges_scope_stays_connected(caller):
    scope = " ".join(Scope)
    assert "It stays connected until" in caller.ask(scope=scope).text
    assert caller.is_admitted(caller.refresh(caller.connect(scope=scope), scope=scope).json())


def test_two_refreshes_at_once_both_stay_connected(caller, clock):
    first = caller.connect()
    with ThreadPoolExecutor(2) as pool:
        both = [response.json() for response in pool.map(caller.refresh, [first, first])]
    assert len({each["refresh_token"] for each in [first, *both]}) == 3
    assert [caller.is_admitted(each) for each in both] == [True, True]
    clock.now += 2 * HOUR
    assert [caller.is_admitted(caller.refresh(each).json()) for each in both] == [True, True]


def test_reuse_does_not_stretch_the_window(caller, clock):
    first = caller.connect()
    caller.refresh(first)
    clock.now += 2 * MINUTE - 1
    assert caller.refresh(first).status_code == 200
    clock.now += 1
    assert refusal(caller.refresh(first)) == (400, "invalid_grant")


def test_much_later_reuse_revokes_the_family_and_no_other(caller, clock):
    first = latest = caller.connect()
    for _ in range(3):
        clock.now += 20 * DAY
        latest = caller.refresh(latest).json()
    other = caller.connect()
    assert caller.is_admitted(latest)
    assert refusal(caller.refresh(first)) == (400, "invalid_grant")
    assert not caller.is_admitted(latest)
    assert refusal(caller.refresh(latest)) == (400, "invalid_grant")
    assert caller.is_admitted(other)


def test_a_refresh_token_lasts_thirty_days(caller, clock):
    one, two = caller.connect(), caller.connect()
    clock.now += 30 * DAY - 1
    assert caller.refresh(one).status_code == 200
    clock.now += 1
    assert refusal(caller.refresh(two)) == (400, "invalid_grant")


def test_a_refresh_never_widens(caller):
    tokens = caller.connect(scope="git.read offline_access")
    assert refusal(caller.refresh(tokens, scope="git.read exec.run")) == (400, "invalid_scope")
    assert caller.call(caller.refresh(tokens).json()).json()["scopes"] == ["git.read"]


def test_a_refresh_may_narrow_one_access_token(caller):
    tokens = caller.connect(scope="git.read exec.run offline_access")
    narrow = caller.refresh(tokens, scope="openid git.read").json()
    assert caller.call(narrow).json()["scopes"] == ["git.read"]
    assert caller.refresh(narrow).json()["scope"] == tokens["scope"]


def test_a_refresh_token_belongs_to_its_client(caller, http, authority):
    tokens = caller.connect()
    assert refusal(Caller(http, authority).refresh(tokens)) == (400, "invalid_grant")
    assert caller.refresh(tokens).status_code == 200


def test_a_caller_cannot_choose_its_family(caller):
    tokens = caller.redeem(caller.code(), refresh_token="chosen.x").json()
    assert tokens["refresh_token"].startswith("c2c_rt_")


def test_a_client_in_a_loop_is_slowed_and_loses_nothing(caller, clock):
    tokens, other = caller.connect(), caller.connect()
    for _ in range(grants.REFRESHES_PER_MINUTE - 1):
        tokens = caller.refresh(tokens).json()
    assert refusal(caller.refresh(tokens)) == (429, "slow_down")
    assert caller.refresh(other).status_code == 200
    clock.now += HOUR
    assert caller.refresh(tokens).status_code == 200


def test_a_grant_keeps_only_its_newest_tokens(caller, monkeypatch):
    monkeypatch.setattr(grants, "MAX_TOKENS_PER_GRANT", 4)
    first = caller.connect()
    second = caller.refresh(first).json()
    third = caller.refresh(second).json()
    assert [caller.is_admitted(each) for each in (first, second, third)] == [False, True, True]
