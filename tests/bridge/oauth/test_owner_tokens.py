import json
import time

import pytest

from hitch.auth import main
from hitch.bridge.oauth.addresses import BridgeAddresses
from hitch.bridge.oauth.authority import AuthSummary
from hitch.bridge.oauth.clients import OWNER_TOKEN_CLIENT
from hitch.bridge.oauth.owner_tokens import READ_ONLY, TokenRequest
from hitch.common.errors import Code, HitchError
from hitch.policy.schema import Tier
from hitch.policy.settings import SETTINGS_VARIABLE, Settings
from hitch.tools.catalogue import TOOLS
from support.oauth import HOUR, refusal

PUBLIC = "https://hitch.example"


@pytest.fixture
def mint(authority, url):
    return lambda **options: authority.mint(TokenRequest(**options), BridgeAddresses(url, PUBLIC))


def held(minted):
    return {"access_token": minted.access_token}


def test_by_default_it_only_reads(caller, mint):
    scopes = set(caller.call(held(mint())).json()["scopes"])
    assert scopes == set(READ_ONLY)
    assert {tool.tier for tool in TOOLS if tool.scope in scopes} == {Tier.READONLY}


def test_it_has_just_the_scopes_asked_for(caller, mint):
    minted = mint(scope=["exec.run, git.read", "workspace.write"])
    scopes = caller.call(held(minted)).json()["scopes"]
    assert set(scopes) == set(minted.scopes) == {"exec.run", "git.read", "workspace.write"}


@pytest.mark.parametrize(("ttl", "seconds"), [("90", 90), ("15m", 900), ("24h", 24 * HOUR)])
def test_it_lasts_as_long_as_asked(caller, mint, clock, ttl, seconds):
    minted = mint(ttl=ttl)
    assert minted.expires_at == (clock.now + seconds) * 1000
    clock.now += seconds - 1
    mint()  # which clears away what has expired
    assert caller.is_admitted(held(minted))
    clock.now += 1
    assert not caller.is_admitted(held(minted))


def test_a_slip_mints_nothing(mint, authority):
    slips = [{"ttl": ttl} for ttl in ("0", "-1", "86401", "25h", "1d", "1.5h", "", "9" * 5000)]
    slips += [{"scope": [scope]} for scope in ("workspace.red", "offline_access", "")]
    for options in slips:
        with pytest.raises(HitchError) as raised:
            mint(**options)
        assert raised.value.code == Code.INVALID_ARGUMENTS
    assert authority.summary().grants == 0


def test_it_works_at_one_address(authority, mint, url):
    resources = [f"{url}/mcp", f"{PUBLIC}/mcp"]
    for minted, own in zip([mint(), mint(public=True)], resources, strict=True):
        assert minted.mcp_url == own
        assert [each for each in resources if authority.verify(minted.access_token, each)] == [own]
    with pytest.raises(HitchError, match="No public address"):
        authority.mint(TokenRequest(public=True), BridgeAddresses(url))


def test_it_is_no_paired_client_and_leads_to_nothing_more(caller, authority, mint, url):
    minted = mint()
    assert authority.summary() == AuthSummary(clients=0, grants=1, pairing_active=False)
    assert authority.verify(minted.access_token, minted.mcp_url).is_cli_token
    assert not authority.verify(caller.connect()["access_token"], minted.mcp_url).is_cli_token
    caller.client_id = OWNER_TOKEN_CLIENT.id
    assert caller.ask().status_code == caller.ask(redirect_uri=None).status_code == 400
    assert refusal(caller.refresh({"refresh_token": minted.access_token})) == (400, "invalid_grant")


def test_it_is_revoked_alone_or_with_all(caller, authority, http, mint):
    first, second = mint(), mint()
    http.post("/oauth/revoke", data={"token": first.access_token})
    assert (caller.is_admitted(held(first)), caller.is_admitted(held(second))) == (False, True)
    authority.revoke_all()
    assert not caller.is_admitted(held(second))


def test_the_command_prints_the_token_alone(caller, url, tmp_path, clock, capsys, monkeypatch):
    clock.now = time.time()
    assert main(["token"], tmp_path) == 1
    printed = capsys.readouterr()
    assert (printed.out, SETTINGS_VARIABLE in printed.err) == ("", True)
    settings = Settings(instance="i", local_url=url, public_url=PUBLIC, sandbox_image="")
    monkeypatch.setenv(SETTINGS_VARIABLE, settings.model_dump_json())
    assert main(["token"], tmp_path) == 0
    assert caller.is_admitted({"access_token": capsys.readouterr().out.removesuffix("\n")})
    assert main(["token", "--public", "--scope", "git.read", "--json"], tmp_path) == 0
    minted = json.loads(capsys.readouterr().out)
    assert (minted["mcpUrl"], minted["scopes"]) == (f"{PUBLIC}/mcp", ["git.read"])
