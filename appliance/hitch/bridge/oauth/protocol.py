"""Authlib's authorization server, narrowed to OAuth 2.1 for public clients at one address."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from authlib.oauth2 import rfc6749, rfc6750, rfc7636, rfc9207
from authlib.oauth2.rfc6749.requests import BasicOAuth2Payload

from hitch.bridge.oauth import scoping
from hitch.bridge.oauth.addresses import BridgeAddress
from hitch.bridge.oauth.clients import ClientStore, OAuthClient
from hitch.bridge.oauth.errors import InvalidTargetError
from hitch.bridge.oauth.grants import ACCESS_LIFETIME, GrantStore, OAuthGrant, new_refresh_token
from hitch.common.callers import Scope
from hitch.common.credentials import new_secret

# At DEBUG, Authlib logs whole tokens.
logging.getLogger("authlib").setLevel(logging.INFO)

# Authlib asks who consents. There is only one such person.
RESOURCE_OWNER = "owner"

OAuthResponse = rfc6749.OAuth2Response


class OAuthRequest(rfc6749.OAuth2Request[OAuthClient, str]):
    def __init__(self, method: str, address: BridgeAddress, parameters: Mapping[str, str]) -> None:
        super().__init__(method, address.issuer)
        self.payload = BasicOAuth2Payload(parameters)

    @property
    def form(self) -> Mapping[str, str]:
        return self.payload.data


class OAuthServer(rfc6749.AuthorizationServer[OAuthClient, str, OAuthResponse]):
    """The server for one request, since the address, and so the issuer, differs between them."""

    # There is no login to wait for, and a client needs to know what it got wrong.
    defer_anonymous_errors = False

    def __init__(self, address: BridgeAddress, clients: ClientStore, grants: GrantStore) -> None:
        super().__init__()
        self.address = address
        self.clients = clients
        self.grants = grants
        self.register_grant(CodeFlow, [_S256Only()])
        self.register_grant(RefreshFlow)
        self.register_extension(_IssuerParameter(address))
        self.register_token_generator("default", BEARER_TOKENS)

    def check_resource(
        self, request: rfc6749.OAuth2Request, grant: OAuthGrant | None = None
    ) -> None:
        """Checks the resource (RFC 8707). Early MCP clients name none, and get this address's."""
        served = self.address.resource
        if request.form.get("resource", served) != served or (grant and grant.resource != served):
            raise InvalidTargetError()

    def query_client(self, client_id: str) -> OAuthClient | None:
        return self.clients.find(client_id)

    def save_token(self, token: dict[str, Any], request: rfc6749.OAuth2Request) -> None:
        grant = request.authorization_code or request.refresh_token
        self.check_resource(request, grant)
        self.grants.issue(grant, token["scope"], token["access_token"], token.get("refresh_token"))

    def create_oauth2_request(self, request: OAuthRequest) -> OAuthRequest:
        return request

    def handle_response(
        self, status: int | None, body: dict[str, Any] | str | None, headers: list[tuple[str, str]]
    ) -> OAuthResponse:
        return OAuthResponse(status, body, headers)

    def send_signal(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Authlib requires this method. Nothing listens."""


class CodeFlow(rfc6749.AuthorizationCodeGrant[OAuthClient, str, OAuthGrant]):
    TOKEN_ENDPOINT_AUTH_METHODS = ["none"]  # noqa: RUF012
    server: OAuthServer
    # Set once the owner has consented.
    grant_id: str
    declined: frozenset[Scope]

    def validate_authorization_request_payload(self, redirect_uri: str) -> None:
        super().validate_authorization_request_payload(redirect_uri)
        self.server.check_resource(self.request)

    def generate_authorization_code(self) -> str:
        return new_secret("c2c_ac_")

    def save_authorization_code(self, code: str, request: rfc6749.OAuth2Request) -> None:
        assert request.scope
        assert self.redirect_uri
        self.server.clients.mark_paired(request.client)
        self.server.grants.create(
            self.grant_id,
            code,
            request.client,
            resource=self.server.address.resource,
            scope=scoping.remove_scopes(request.scope, self.declined),
            redirect=self.redirect_uri,
            challenge=request.form["code_challenge"],
            declined=self.declined,
        )

    def query_authorization_code(self, code: str, client: OAuthClient) -> OAuthGrant | None:
        grant = self.server.grants.by_code(code)
        if grant is None or not grant.check_client(client):
            return None
        # OAuth 2.1 lets a client leave the redirect out here. If sent, it must match.
        return grant if self.request.payload.redirect_uri else replace(grant, redirect_uri=None)

    def create_token_response(self) -> rfc6749.JsonResponse:
        # This runs after PKCE, so a code read from a browser's history cannot end a connection.
        grant = self.request.authorization_code
        if grant.redeemed and grant.code_repeated:
            raise rfc6749.InvalidGrantError("The code was used before.")
        if grant.redeemed:
            self.server.grants.revoke_replayed_code(grant)
            raise rfc6749.InvalidGrantError("The code was used before. Its tokens are revoked.")
        return super().create_token_response()

    def should_issue_refresh_token(
        self, client: OAuthClient, authorization_code: OAuthGrant
    ) -> bool:
        return scoping.is_renewable(authorization_code.scope)

    def delete_authorization_code(self, authorization_code: OAuthGrant) -> None:
        self.server.grants.redeem(authorization_code)

    def authenticate_user(self, authorization_code: OAuthGrant) -> str:
        return RESOURCE_OWNER


class RefreshFlow(rfc6749.RefreshTokenGrant[OAuthClient, str, OAuthGrant]):
    TOKEN_ENDPOINT_AUTH_METHODS = ["none"]  # noqa: RUF012
    INCLUDE_NEW_REFRESH_TOKEN = True
    server: OAuthServer

    def validate_token_request(self) -> None:
        # A client may repeat the scope that it first asked for, with unknown and declined words.
        if asked := self.request.payload.scope:
            grant = self.authenticate_refresh_token(self.request.form.get("refresh_token", ""))
            asked = scoping.remove_scopes(asked, grant.declined if grant else ())
            known = scoping.drop_unknown_scopes(asked)
            self.request.payload = BasicOAuth2Payload({**self.request.form, "scope": known})
        super().validate_token_request()

    def authenticate_refresh_token(self, refresh_token: str) -> OAuthGrant | None:
        return self.server.grants.by_refresh_token(refresh_token)

    def revoke_old_credential(self, refresh_token: OAuthGrant) -> None:
        self.server.grants.retire(self.request.form["refresh_token"])

    def revoke_refresh_token_tokens(self, refresh_token: str, client: OAuthClient) -> None:
        """Ends the grant when a spent token is replayed: one of its two holders may be a thief."""
        self.server.grants.revoke_family(refresh_token)

    def authenticate_user(self, refresh_token: OAuthGrant) -> str:
        return RESOURCE_OWNER


class _S256Only(rfc7636.CodeChallenge):
    SUPPORTED_CODE_CHALLENGE_METHOD = ["S256"]  # noqa: RUF012

    def is_code_challenge_required(self, request: rfc6749.OAuth2Request) -> bool:
        return True


class _IssuerParameter(rfc9207.IssuerParameter):
    def __init__(self, address: BridgeAddress) -> None:
        self._address = address

    def get_issuer(self) -> str:
        return self._address.issuer


def _generate_access_token(**_: object) -> str:
    return new_secret("c2c_at_")


def _generate_refresh_token(request: OAuthRequest, **_: object) -> str:
    # Only a token that was just verified may pass on its family: a caller never chooses one.
    return new_refresh_token(request.form["refresh_token"] if request.refresh_token else None)


BEARER_TOKENS = rfc6750.BearerTokenGenerator[OAuthClient, str](
    _generate_access_token, _generate_refresh_token, ACCESS_LIFETIME
)
