"""Who may use the browser's listener."""

from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from hitch.browser.access import WINDOW, BrowserAuth, make_window_tickets
from hitch.common.credentials import hash_secret


def test_a_call_needs_the_token_and_the_window_needs_a_ticket():
    tickets = make_window_tickets()
    client = TestClient(BrowserAuth(PlainTextResponse("ok"), hash_secret("token"), tickets))
    ticket = tickets.issue()

    def status(path, bearer):
        return client.get(path, headers={"Authorization": f"Bearer {bearer}"}).status_code

    assert status("/look", "token") == 200
    assert status("/look", ticket) == 401
    assert status(f"{WINDOW}{ticket}/", "none") == 200
    assert status(f"{WINDOW}token/", "token") == 403
