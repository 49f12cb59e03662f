"""Renders the consent page, where the owner ticks workspaces and abilities, and reads its form."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Self
from urllib.parse import urlsplit

from authlib.oauth2 import OAuth2Error
from jinja2 import Environment, StrictUndefined
from starlette.responses import HTMLResponse

from hitch.bridge.oauth import scoping
from hitch.bridge.oauth.consent import ConsentChoice, ConsentPrompt, PairingResult
from hitch.bridge.oauth.errors import AlreadyConnectedError
from hitch.common.callers import Scope
from hitch.policy.schema import Tier, Toolset


@dataclass(frozen=True)
class OfferedWorkspace:
    id: str
    name: str
    root: str
    tier: Tier


@dataclass(frozen=True)
class Ability:
    scope: Scope
    tier: Tier  # the lowest at which the scope has any effect
    label: str
    detail: str = ""


ABILITIES = (
    Ability(Scope.READ, Tier.READONLY, "Read files"),
    Ability(Scope.SEARCH, Tier.READONLY, "Search files"),
    Ability(Scope.GIT, Tier.READONLY, "Read git history"),
    Ability(
        Scope.EXECUTION, Tier.READONLY, "Read command results", "Its own, and any that you record."
    ),
    Ability(Scope.WRITE, Tier.WRITE, "Change files and commit"),
    Ability(
        Scope.RUN,
        Tier.WRITE_EXEC,
        "Run commands",
        "In a sandbox with no network. A command can read and change files, whatever is ticked "
        "above.",
    ),
    Ability(
        Scope.DISPATCH,
        Tier.WRITE,
        "Start a coding agent on this computer",
        "Only when your message names one. It runs outside the sandbox.",
    ),
)


@dataclass(frozen=True)
class ConsentOffer:
    """What this bridge has to share."""

    workspaces: tuple[OfferedWorkspace, ...]
    toolsets: tuple[Toolset, ...] = ()
    # Anyone can open the page. It then shows no path, and names only while a pairing code is live.
    is_public: bool = False
    has_commands: bool = True
    has_dispatch: bool = False

    def abilities(self, asked: frozenset[Scope]) -> list[Ability]:
        """Returns the abilities that were asked for and would work now in some workspace."""
        tiers = {Tier.READONLY, *(each.tier for each in self.workspaces)}
        is_on = {Scope.RUN: self.has_commands, Scope.DISPATCH: self.has_dispatch}
        return [
            each
            for each in ABILITIES
            if each.scope in asked
            and is_on.get(each.scope, True)
            and any(tier.allows(each.tier) for tier in tiers)
        ]


@dataclass(frozen=True)
class ConsentForm:
    """What the page sent back."""

    request_id: str
    pairing_code: str
    is_declined: bool
    # The page had no checkboxes, since no code was live when it was loaded.
    was_withheld: bool
    has_nothing_ticked: bool
    choice: ConsentChoice

    @classmethod
    def read(cls, fields: Mapping[str, str], offer: ConsentOffer) -> Self:
        """Reads the fields. A browser leaves out a box that is not ticked, so the page always
        sends `choices`. A program that sends only the id and the code gets all that is offered.

        A box is named by its position, since a workspace's id would confirm a guess at its path.
        The workspaces change only with a restart, which voids every open page.
        """
        choices = fields.get("choices")
        ids = [each.id for each in offer.workspaces]
        scopes = list(Scope)
        if choices is not None:
            ids = [each for number, each in enumerate(ids) if f"workspace.{number}" in fields]
            scopes = [each for each in scopes if f"scope.{each}" in fields]
        return cls(
            request_id=fields.get("request_id", ""),
            pairing_code=fields.get("pairing_code", ""),
            is_declined="decline" in fields,
            was_withheld=choices == "withheld",
            has_nothing_ticked=not scopes or (bool(offer.workspaces) and not ids),
            choice=ConsentChoice(frozenset(ids), frozenset(scopes)),
        )

    @property
    def is_complete(self) -> bool:
        return not (self.was_withheld or self.has_nothing_ticked)


def _read_resource(name: str) -> str:
    return (files("hitch.bridge.oauth") / name).read_text(encoding="utf-8")


def _source_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


STYLE, SCRIPT = _read_resource("consent.css"), _read_resource("consent.js")
PAGE = Environment(autoescape=True, undefined=StrictUndefined).from_string(
    _read_resource("consent.html"), globals={"style": STYLE, "script": SCRIPT, "Tier": Tier}
)
PROBLEM_STATUS = {None: 200, "nothing ticked": 400, "wrong code": 401, "no code": 410}


def render_consent(
    question: ConsentPrompt, offer: ConsentOffer, sent: ConsentForm | None = None
) -> HTMLResponse:
    """Renders the question. With `sent`, the boxes stay as the owner left them."""
    callback, problem = urlsplit(question.redirect_uri), _find_problem(question, sent)
    html = PAGE.render(
        question=question,
        callback_host=callback.netloc.lower(),
        offer=offer if question.is_pairing or not offer.is_public else None,
        abilities=offer.abilities(scoping.parse_scopes(question.scope)),
        ticked=sent.choice if sent and not sent.was_withheld else None,
        # A code that has not been tried need not be typed again.
        typed=sent.pairing_code if sent and question.is_pairing and not question.verdict else "",
        problem=problem,
        renewable=scoping.is_renewable(question.scope),
    )
    # Chromium also applies `form-action` to the redirect that answers a form.
    form_action = f"'self' {callback.scheme}://{callback.netloc}"
    return HTMLResponse(html, PROBLEM_STATUS[problem], _security_headers(form_action))


def render_error(error: OAuth2Error) -> HTMLResponse:
    """Renders the error of a request that has no trusted redirect URI."""
    is_connected = isinstance(error, AlreadyConnectedError)
    html = PAGE.render(question=None, error=error, is_connected=is_connected)
    return HTMLResponse(html, error.status_code, _security_headers("'none'"))


def _find_problem(question: ConsentPrompt, sent: ConsentForm | None) -> str | None:
    if sent is None:
        return None
    if not question.is_pairing:
        return "no code"
    if question.verdict is PairingResult.WRONG:
        return "wrong code"
    return None if sent.was_withheld else "nothing ticked"


def _security_headers(form_action: str) -> dict[str, str]:
    return {
        "Content-Security-Policy": (
            f"default-src 'none'; style-src {_source_hash(STYLE)}; "
            f"script-src {_source_hash(SCRIPT)}; form-action {form_action}; "
            "base-uri 'none'; frame-ancestors 'none'"
        ),
        # Under `no-referrer` the form would be sent with `Origin: null`, which any site can forge.
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
