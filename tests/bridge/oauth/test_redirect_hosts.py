"""`oauth.redirect_hosts`."""

from contextlib import closing

import pytest

from hitch.bridge.oauth.addresses import BridgeAddress
from hitch.bridge.oauth.authority import Authority
from hitch.policy.schema import OAuthPolicy
from support.oauth import CALLBACK, refusal


@pytest.fixture
def policy():
    return OAuthPolicy(redirect_hosts=("client.example",), metadata_hosts=())


def test_only_a_listed_host_can_register(caller):
    assert caller.is_admitted(caller.connect())
    for other in ("https://client.example.org/a", "http://localhost/a"):
        answer = caller.register(redirect_uris=[CALLBACK, other])
        assert refusal(answer) == (400, "invalid_redirect_uri")


def test_an_earlier_client_is_shut_out_but_not_forgotten(caller, tmp_path, clock):
    tokens, address = caller.connect(), BridgeAddress(caller.url)
    refresh = {"grant_type": "refresh_token", "client_id": caller.client_id} | tokens
    policy = OAuthPolicy(redirect_hosts=("other.example",))
    with closing(Authority(tmp_path, clock, policy=policy)) as stricter:
        assert stricter.verify(tokens["access_token"], address.resource) is None
        body = stricter.exchange(address, refresh).body
        assert body["error"] == "invalid_client"
    assert caller.is_admitted(tokens)
    assert caller.is_admitted(caller.refresh(tokens).json())
