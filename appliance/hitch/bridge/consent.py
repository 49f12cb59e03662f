"""The consent page: who asks, where the answer goes, and what it grants in each workspace."""

import base64
import hashlib
from dataclasses import dataclass
from importlib.resources import files
from urllib.parse import urlsplit

from authlib.oauth2 import OAuth2Error
from jinja2 import Environment, StrictUndefined
from starlette.responses import HTMLResponse

from hitch.auth import scoping
from hitch.auth.authority import Question
from hitch.auth.pairing import Verdict
from hitch.policy.schema import Tier, Toolset
from hitch.scopes import Scope


@dataclass(frozen=True)
class OfferedWorkspace:
    name: str
    # None where strangers can open the page.
    root: str | None
    tier: Tier


@dataclass(frozen=True)
class Offer:
    workspaces: tuple[OfferedWorkspace, ...]
    toolsets: tuple[Toolset, ...] = ()


@dataclass(frozen=True)
class Ability:
    scope: Scope
    tier: Tier  # the lowest at which the scope has any effect
    words: str


ABILITIES = (
    Ability(Scope.READ, Tier.READONLY, "read files"),
    Ability(Scope.SEARCH, Tier.READONLY, "search files"),
    Ability(Scope.GIT, Tier.READONLY, "read git history"),
    Ability(Scope.EXECUTION, Tier.READONLY, "read command results"),
    Ability(Scope.WRITE, Tier.WRITE, "change files"),
    Ability(Scope.RUN, Tier.WRITE_EXEC, "run sandboxed commands that read and change files"),
    Ability(
        Scope.DISPATCH, Tier.WRITE, "start an unsandboxed agent that you name, if dispatch is on"
    ),
)

STATUS = {None: 200, Verdict.WRONG: 401, Verdict.NO_CODE: 410}

STYLE = (files("hitch.bridge") / "consent.css").read_text(encoding="utf-8")
STYLE_HASH = base64.b64encode(hashlib.sha256(STYLE.encode()).digest()).decode()
PAGE = Environment(autoescape=True, undefined=StrictUndefined).from_string(
    (files("hitch.bridge") / "consent.html").read_text(encoding="utf-8"),
    globals={"style": STYLE, "Verdict": Verdict, "Tier": Tier},
)


def form(question: Question, offer: Offer) -> HTMLResponse:
    scopes = scoping.permissions(question.scope)
    callback = urlsplit(question.redirect_uri)
    html = PAGE.render(
        question=question,
        callback_host=callback.netloc.lower(),
        workspaces=[(each, _abilities(scopes, each.tier)) for each in offer.workspaces],
        at_most=_abilities(scopes, Tier.WRITE_EXEC),
        toolsets=offer.toolsets,
        renewable=scoping.is_renewable(question.scope),
    )
    # Chromium holds the redirect that answers a form to `form-action` too.
    form_action = f"'self' {callback.scheme}://{callback.netloc}"
    return HTMLResponse(html, STATUS[question.verdict], _headers(form_action))


def dead_end(error: OAuth2Error) -> HTMLResponse:
    """For a request with no redirect that can be trusted."""
    html = PAGE.render(question=None, error=error)
    return HTMLResponse(html, error.status_code, _headers("'none'"))


def _abilities(scopes: frozenset[Scope], tier: Tier) -> list[Ability]:
    return [each for each in ABILITIES if each.scope in scopes and tier.allows(each.tier)]


def _headers(form_action: str) -> dict[str, str]:
    return {
        "Content-Security-Policy": (
            f"default-src 'none'; style-src 'sha256-{STYLE_HASH}'; form-action {form_action}; "
            "base-uri 'none'; frame-ancestors 'none'"
        ),
        # Under `no-referrer` the form would be sent with `Origin: null`, which any site can forge.
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
