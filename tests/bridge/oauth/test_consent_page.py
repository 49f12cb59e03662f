"""The page in a real Chromium, which alone can say what its headers allow."""

import time
from dataclasses import dataclass, replace
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse
from playwright.sync_api import Page, expect

from hitch.bridge.oauth.authority import AuthSummary
from hitch.bridge.oauth.consent import ConsentFlow
from hitch.bridge.oauth.consent_page import ABILITIES
from hitch.common.callers import Scope
from support.oauth import OFFER, Caller, serving


@pytest.fixture
def page(chromium):
    with chromium.new_context() as context:
        yield context.new_page()


@pytest.fixture
def visits():
    return []


@pytest.fixture
def callback(visits):
    """The client's site, on an origin of its own."""
    app = FastAPI()

    @app.get("/callback")
    def arrive(request: Request):
        visits.append(request)
        return HTMLResponse("<h1>Back</h1>")

    with serving(lambda _: app) as url:
        yield f"{url}/callback"


def address(caller, **changes) -> str:
    return f"{caller.url}/oauth/authorize?{urlencode(caller.query(**changes))}"


def submit(page, code):
    page.get_by_label("Pairing code").fill(code)
    page.get_by_role("button", name="Connect").click()


def labels(page, section) -> list[str]:
    return [
        text.splitlines()[0].strip() for text in page.locator(f"#{section} label").all_inner_texts()
    ]


@dataclass
class Connecting:
    page: Page
    caller: Caller
    callback: str
    code: str = ""

    def answer(self) -> dict:
        self.page.wait_for_url(f"{self.callback}?*")
        return dict(parse_qsl(urlsplit(self.page.url).query))

    def access(self) -> dict:
        tokens = self.caller.redeem(self.answer()["code"], redirect_uri=self.callback).json()
        return self.caller.call(tokens).json()


@pytest.fixture
def connecting(page, http, authority, callback):
    """The open page, with a live pairing code."""
    caller = Caller(http, authority, redirect_uris=[callback])
    code = caller.pairing_code()
    page.goto(address(caller, redirect_uri=callback))
    return Connecting(page, caller, callback, code)


def test_pairing_without_javascript_after_one_slip(chromium, http, authority, callback, visits):
    caller = Caller(http, authority, redirect_uris=[callback])
    code = caller.pairing_code()
    with chromium.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(address(caller, redirect_uri=callback))
        submit(page, "0000-0000")
        assert "not the code" in page.get_by_role("alert").inner_text()
        submit(page, code.lower())
        page.wait_for_url(f"{callback}?*")
    [visit] = visits
    assert visit.query_params["iss"] == caller.url
    assert "referer" not in visit.headers
    tokens = caller.redeem(visit.query_params["code"], redirect_uri=callback).json()
    assert caller.is_admitted(tokens)


def test_the_page_warns_first_and_lists_only_what_is_on(page, caller):
    page.goto(address(caller))
    assert page.inner_text("#callback") == "client.example"
    assert page.inner_text("h1 + p").startswith("Continue only if you started this yourself")
    assert labels(page, "workspaces") == ["shop", "notes no commands", "vendor read only"]
    assert labels(page, "abilities")[-2:] == ["Change files and commit", "Run commands"]
    text = page.inner_text("main")
    assert "idle for 30 days" in text
    assert not any(word in text for word in ("tier", "dispatch", "coding agent"))


def test_the_page_claims_no_more_than_was_asked(page, caller):
    page.goto(address(caller, scope="git.read"))
    assert labels(page, "abilities") == ["Read git history"]
    assert "extra tools" not in page.inner_text("main")
    assert "for one hour" in page.inner_text("main")


def test_the_grant_has_what_stayed_ticked_through_a_wrong_code(page, connecting):
    page.get_by_label("notes").uncheck()
    page.get_by_label("Run commands").uncheck()
    submit(page, "0000-0000")
    assert "4 tries left" in page.get_by_role("alert").inner_text()
    submit(page, connecting.code)
    access = connecting.access()
    assert set(access["workspaceIds"]) == {"shop-id", "vendor-id"}
    assert set(access["scopes"]) == set(Scope) - {Scope.RUN, Scope.DISPATCH}


@pytest.mark.parametrize("section", ["workspaces", "abilities"])
def test_unticking_everything_grants_nothing_and_keeps_the_code(
    page, connecting, authority, section
):
    for box in page.locator(f"#{section} input").all():
        box.uncheck()
    submit(page, connecting.code)
    assert "Tick at least one" in page.get_by_role("alert").inner_text()
    assert authority.summary() == AuthSummary(clients=0, grants=0, pairing_active=True)
    page.locator(f"#{section} input").first.check()
    page.get_by_role("button", name="Connect").click()
    assert len(connecting.access()["workspaceIds" if section == "workspaces" else "scopes"]) == 1


def test_a_double_click_sends_the_form_once(page, connecting, monkeypatch):
    answer, answers = ConsentFlow.answer, []

    def slowly(*arguments):
        answers.append(arguments)
        time.sleep(0.6)
        return answer(*arguments)

    monkeypatch.setattr(ConsentFlow, "answer", slowly)
    page.get_by_label("Pairing code").fill(connecting.code)
    page.get_by_role("button", name="Connect").evaluate(
        "button => { button.click(); setTimeout(() => button.click(), 150); }"
    )
    assert connecting.access()["workspaceIds"]
    assert len(answers) == 1


def test_a_wrong_code_is_reported_in_view_on_a_phone(page, connecting):
    page.set_viewport_size({"width": 390, "height": 600})
    submit(page, "0000-0000")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    expect(page.get_by_label("Pairing code")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_decline_tells_the_client_and_keeps_the_code(page, connecting, authority):
    page.get_by_role("button", name="Decline").click()
    answer = connecting.answer()
    assert (answer["error"], answer["state"]) == ("access_denied", "a b&c")
    assert answer["iss"] == connecting.caller.url
    assert authority.summary() == AuthSummary(clients=0, grants=0, pairing_active=True)


@pytest.mark.parametrize("offer", [replace(OFFER, is_public=True)])
def test_a_public_page_names_no_workspace_until_the_owner_pairs(page, http, authority, callback):
    connecting = Connecting(page, Caller(http, authority, redirect_uris=[callback]), callback)
    page.goto(address(connecting.caller, redirect_uri=callback))
    assert "shop" not in page.content()
    page.get_by_label("Pairing code").fill(connecting.caller.pairing_code())
    page.get_by_role("button", name="Continue").click()
    page.get_by_label("vendor").uncheck()
    assert not any(secret in page.content() for secret in ("/home/dev", "shop-id"))
    page.get_by_role("button", name="Connect").click()
    assert set(connecting.access()["workspaceIds"]) == {"shop-id", "notes-id"}


def test_every_scope_has_its_words():
    assert {ability.scope for ability in ABILITIES} == set(Scope)


def test_a_clients_name_is_only_text(page, http, authority):
    caller = Caller(http, authority, client_name="</h1><b>{{7*7}}</b>\u202eTPG")
    page.goto(address(caller))
    assert page.inner_text("h1") == "Connect “</h1><b>{{7*7}}</b>\\u202eTPG”?"


def test_the_policy_admits_the_pages_own_style_and_no_other(page, caller):
    page.goto(address(caller))
    page.evaluate("document.body.insertAdjacentHTML('beforeend', '<style>*{color:red}</style>')")
    color = "getComputedStyle(document.querySelector('h1')).color"
    assert page.evaluate(color) == "rgb(28, 29, 31)"
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(color) == "rgb(236, 236, 234)"


def test_another_site_cannot_frame_the_page(page, caller, callback):
    page.goto(callback)
    page.set_content(f'<iframe src="{address(caller)}"></iframe><iframe src="{callback}"></iframe>')
    _, consent, ordinary = page.frames
    assert ordinary.inner_text("h1") == "Back"
    assert consent.locator("#pairing_code").count() == 0
