import pytest

from hitch.common.callers import Scope


def test_the_challenge_leads_to_the_authorization_server(http, url):
    response = http.post("/mcp")
    challenge = response.headers["www-authenticate"]
    assert (response.status_code, response.json()["error"]) == (401, "unauthorized")
    assert challenge.startswith('Bearer realm="c2c", error="invalid_token", error_description="')
    assert f'resource_metadata="{url}/.well-known/oauth-protected-resource/mcp"' in challenge
    assert f'scope="{" ".join(Scope)}"' in challenge


@pytest.mark.parametrize("suffix", ["", "/mcp"])
def test_resource_metadata(http, url, suffix):
    document = http.get(f"/.well-known/oauth-protected-resource{suffix}").json()
    assert (document["resource"], document["authorization_servers"]) == (f"{url}/mcp", [url])
    assert document["scopes_supported"] == list(Scope)


@pytest.mark.parametrize(
    "name", ["oauth-authorization-server", "oauth-authorization-server/mcp", "openid-configuration"]
)
def test_server_metadata(http, url, name):
    document = http.get(f"/.well-known/{name}").json()
    assert (document["issuer"], document["token_endpoint"]) == (url, f"{url}/oauth/token")
    assert document["code_challenge_methods_supported"] == ["S256"]
    assert document["token_endpoint_auth_methods_supported"] == ["none"]
    assert document["authorization_response_iss_parameter_supported"] is True
    assert document["scopes_supported"] == [*Scope, "offline_access"]


def test_the_issuer_follows_the_host_and_no_forwarded_header(http):
    port = http.base_url.port
    headers = {
        "host": f"LocalHost:{port}",
        "x-forwarded-host": "other.example",
        "x-forwarded-proto": "https",
    }
    document = http.get("/.well-known/oauth-authorization-server", headers=headers).json()
    assert document["issuer"] == f"http://localhost:{port}"
