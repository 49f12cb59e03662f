import socket

import pytest

from hitch.bridge.oauth import endpoints
from support.oauth import redirected, refusal, request_id


@pytest.mark.parametrize("name", ["register", "authorize", "token", "revoke"])
def test_a_body_is_limited_even_with_no_stated_length(http, name):
    full = b"x" * endpoints.BODY_BYTES
    assert http.post(f"/oauth/{name}", content=full).status_code in (200, 400)
    assert http.post(f"/oauth/{name}", content=iter([full, b"x"])).status_code == 413


def test_a_body_that_never_comes_is_given_up(http, monkeypatch):
    monkeypatch.setattr(endpoints, "BODY_SECONDS", 0)
    port = http.base_url.port
    head = f"POST /oauth/token HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nContent-Length: 9\r\n\r\n"
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        connection.sendall(head.encode())
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_the_longest_query_still_fits_the_form(caller, http):
    start = f"{caller.ask(state=None).url}&state="
    state = "/" * (endpoints.QUERY_BYTES - len(start.partition("?")[2]))
    assert http.get(f"{start}{state}/").status_code == 414
    ticket = request_id(http.get(start + state))
    assert redirected(caller.answer(caller.pairing_code(), ticket))["state"] == state


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("json", b"[]"),
        ("json", b'{"grant_type": ["refresh_token"]}'),
        ("json", b'{"code": "\\ud800"}'),
        pytest.param("json", b"[" * 9000, id="deep"),
        ("x-www-form-urlencoded", b"code=%ff"),
        ("x-www-form-urlencoded", b"code=\xff"),
        ("x-www-form-urlencoded", b"code=a&code=b"),
    ],
)
def test_a_malformed_body(http, kind, body):
    headers = {"content-type": f"application/{kind}"}
    response = http.post("/oauth/token", content=body, headers=headers)
    assert refusal(response) == (400, "invalid_request")
