"""What a grant covers: at consent, over restarts, and after the migration from format 1."""

from contextlib import closing
from dataclasses import replace

import pytest

from hitch.audit.log import AuditLog
from hitch.bridge.oauth.addresses import BridgeAddresses
from hitch.bridge.oauth.authority import Authority
from hitch.bridge.oauth.consent import REPEAT_SECONDS
from hitch.bridge.oauth.owner_tokens import TokenRequest
from hitch.bridge.oauth.storage import MIGRATIONS
from hitch.bridge.wiring import sync_workspaces
from hitch.common.credentials import hash_secret
from hitch.common.database import Database
from hitch.common.errors import HitchError
from hitch.policy.settings import Registration
from hitch_cli.deploy.instance import InstanceConfig
from support.local import Tools
from support.oauth import DAY, redirected, refusal, request_id

RESOURCE = "http://127.0.0.1:1/mcp"


def covered(caller, tokens):
    return set(caller.call(tokens).json()["workspaceIds"])


def test_a_program_that_sends_only_the_code_gets_the_workspaces_of_today(caller):
    assert covered(caller, caller.connect()) == {"shop-id", "notes-id", "vendor-id"}


def test_a_refresh_may_repeat_a_declined_scope_and_does_not_get_it(caller):
    asked = "git.read exec.run offline_access"
    form = {"request_id": request_id(caller.ask(scope=asked)), "choices": "shown"}
    form |= {"pairing_code": caller.pairing_code(), "workspace.1": "on", "scope.git.read": "on"}
    form["scope.workspace.write"] = "on"
    code = redirected(caller.http.post("/oauth/authorize", data=form))["code"]
    renewed = caller.refresh(caller.redeem(code).json(), scope=asked).json()
    assert renewed["scope"] == "git.read offline_access"
    assert covered(caller, renewed) == {"notes-id"}


def test_a_form_that_is_sent_twice_makes_one_connection(caller, authority):
    code, ticket = caller.pairing_code(), request_id(caller.ask())
    first, second = (redirected(caller.answer(code, ticket)) for _ in range(2))
    assert first == second
    assert caller.answer(code).status_code == caller.answer("WRONG", ticket).status_code == 410
    tokens = caller.redeem(first["code"]).json()
    assert refusal(caller.redeem(second["code"])) == (400, "invalid_grant")
    assert "Already connected" in caller.answer(code, ticket).text
    assert caller.is_admitted(tokens)
    assert authority.summary().grants == 1


def test_a_form_is_not_answered_again_later(caller, clock):
    code, ticket = caller.pairing_code(), request_id(caller.ask())
    caller.answer(code, ticket)
    clock.now += REPEAT_SECONDS + 1
    assert caller.answer(code, ticket).status_code == 410


def test_each_grant_of_a_client_has_its_own_id_date_and_last_call(
    caller, authority, clock, tmp_path
):
    start = int(clock.now * 1000)
    first = caller.connect()
    clock.now += 100
    second = caller.connect()
    clock.now += 100
    grant_id = caller.call(first).json()["grantId"]
    assert caller.call(caller.refresh(first).json()).json()["grantId"] == grant_id
    authority._last_calls._writer.submit(int).result()
    with closing(Authority(tmp_path, clock)) as restarted:
        times = [(each.created_at, each.last_call_at) for each in restarted.active_grants()]
    assert times == [(start, start + 200_000), (start + 100_000, None)]
    authority.revoke_grant(grant_id)
    assert (caller.is_admitted(first), caller.is_admitted(second)) == (False, True)


def test_a_minted_token_covers_all_and_may_continue_only_a_minted_grant(caller, authority, clock):
    addresses = BridgeAddresses(caller.url)
    first = authority.mint(TokenRequest(), addresses)
    assert authority.covers(first.grant_id, "added later")
    clock.now += DAY
    assert not authority.covers(first.grant_id, "added later")
    assert authority.mint(TokenRequest(), addresses).grant_id != first.grant_id
    second = authority.mint(TokenRequest(grant_id=first.grant_id), addresses)
    assert authority.verify(second.access_token, second.mcp_url).grant_id == first.grant_id
    paired = caller.call(caller.connect()).json()["grantId"]
    with pytest.raises(HitchError, match="paired client"):
        authority.mint(TokenRequest(grant_id=paired), addresses)


class Upgraded:
    """State with one grant in format 1, and a start of the bridge on it."""

    def __init__(self, folder):
        self.folder, self.state = folder, folder / "state"
        self.state.mkdir()
        for name in "abc":
            (folder / name).mkdir()
        self.a, self.b, self.c = (str(folder / name) for name in "abc")
        with closing(Database(self.state / "auth.db", MIGRATIONS[:1])) as old:
            old.rows("INSERT INTO clients VALUES ('old', 'ChatGPT', 'https://x.example/', 0, 1)")
            old.rows(
                "INSERT INTO grants VALUES (1, 'old', ?, 'git.read', '', '', '', 1300, 1, '')",
                RESOURCE,
            )
            old.rows(
                "INSERT INTO tokens VALUES (?, 1, 'access', 'git.read', 0, 1e12)", hash_secret("t")
            )

    def start(self, roots, added_at):
        """Returns the folders that the old grant covers."""
        services = Tools(self.state, *roots).services
        settings = services.settings.model_copy(update={"added_at": added_at})
        with closing(Authority(self.state, audit=services.audit)) as authority:
            sync_workspaces(replace(services, settings=settings), authority)
            access = authority.verify("t", RESOURCE)
            assert access.sees_unowned_records
            assert authority.active_grants()[0].created_at == 1_000_000
        return [
            root for root in (self.a, self.b, self.c) if access.covers(Registration(root=root).id)
        ]

    def up(self, config, missing=()):
        roots = [root for root in config.roots if root not in missing]
        return self.start(roots, config.added_at_by_id())


def test_an_old_grant_keeps_its_workspaces_and_gets_none_that_is_added(tmp_path):
    old = Upgraded(tmp_path)
    config = InstanceConfig(roots=(old.a, old.b)).with_roots(old.a, old.c)
    assert old.up(config, missing=[old.b]) == [old.a, old.b]
    assert old.up(config) == [old.a, old.b]


def test_a_folder_that_is_removed_and_added_again_is_not_shared_again(tmp_path):
    old = Upgraded(tmp_path)
    config = InstanceConfig(roots=(old.a, old.b))
    assert old.up(config) == [old.a, old.b]
    # With no start in between.
    assert old.up(config.without_root(old.b).with_roots(old.b)) == [old.a]


def test_on_a_devbox_the_last_start_says_what_an_old_grant_had(tmp_path):
    old = Upgraded(tmp_path)
    with closing(AuditLog(old.state)) as trail:
        trail.record_rules("settings", {"workspaces": [old.a, old.b]})
    assert old.start([old.a, old.b, old.c], None) == [old.a, old.b]
    assert old.start([old.a], None) == [old.a]
    assert old.start([old.a, old.b], None) == [old.a]
