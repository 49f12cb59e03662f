import pytest

from support.oauth import refusal


@pytest.mark.parametrize(
    "host", ["other.example:{}", "localhost.other.example:{}", "127.0.0.1", "127.0.0.1:1", ""]
)
def test_an_unknown_host_is_refused(caller, http, host):
    tokens = caller.connect()
    assert refusal(caller.call(tokens, host=host.format(http.base_url.port))) == (
        421,
        "unknown_host",
    )
    assert caller.is_admitted(tokens)


@pytest.mark.parametrize(
    "origin",
    ["https://other.example", "null", "http://127.0.0.1:1", "https://chatgpt.com.other.example"],
)
def test_a_foreign_origin_is_refused(caller, url, origin):
    tokens = caller.connect()
    assert refusal(caller.call(tokens, origin=origin)) == (403, "foreign_origin")
    assert caller.call(tokens, origin=url).status_code == 200


def test_chatgpt_may_name_itself_only_where_a_client_calls(caller, http):
    tokens = caller.connect()
    http.headers["origin"] = "https://chatgpt.com"
    response = caller.call(tokens)
    assert response.status_code == 200
    assert "access-control-allow-origin" not in response.headers
    assert caller.refresh(tokens).status_code == 200
    assert http.get("/.well-known/openid-configuration").status_code == 200
    assert refusal(http.post("/oauth/authorize")) == (403, "foreign_origin")
    assert refusal(http.post("/any/other/route")) == (403, "foreign_origin")
