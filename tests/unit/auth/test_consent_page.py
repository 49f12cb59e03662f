"""The page in a real Chromium, which alone can say what its headers allow."""

from urllib.parse import urlencode

import pytest
from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse

from hitch.bridge.consent import ABILITIES
from hitch.scopes import Scope
from unit.auth.rig import Caller, serving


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


def abilities(page, workspace) -> list[str]:
    return page.locator("#workspaces li", has_text=workspace).locator("span").all_inner_texts()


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


def test_the_page_says_what_each_tier_grants(page, caller):
    page.goto(address(caller, scope="workspace.read workspace.write exec.run offline_access"))
    assert page.inner_text("#callback") == "client.example"
    assert abilities(page, "vendor") == ["read files"]
    assert abilities(page, "notes") == ["read files", "change files"]
    assert abilities(page, "shop")[2].startswith("run sandboxed commands")
    assert "workspaces that you add later" in page.inner_text("main")
    assert "idle for 30 days" in page.inner_text("main")


def test_the_page_claims_no_more_than_was_asked(page, caller):
    page.goto(address(caller, scope="git.read"))
    assert abilities(page, "shop") == ["read git history"]
    assert "change files" not in page.inner_text("main")
    assert "toolsets" not in page.inner_text("main")
    assert "for one hour" in page.inner_text("main")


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
