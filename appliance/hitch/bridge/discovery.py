"""The documents from which a client learns how to connect."""

from hitch.auth import scoping
from hitch.auth.addresses import Address
from hitch.auth.clients import GRANT_TYPES, Client
from hitch.policy.schema import OAuthPolicy
from hitch.scopes import Scope


def resource_metadata(address: Address) -> dict[str, object]:
    """RFC 9728."""
    return {
        "resource": address.resource,
        "resource_name": "hitch",
        "authorization_servers": [address.issuer],
        "scopes_supported": list(Scope),
        "bearer_methods_supported": ["header"],
    }


def server_metadata(address: Address, policy: OAuthPolicy) -> dict[str, object]:
    """RFC 8414."""
    return {
        "issuer": address.issuer,
        "registration_endpoint": f"{address.issuer}/oauth/register",
        "authorization_endpoint": f"{address.issuer}/oauth/authorize",
        "token_endpoint": f"{address.issuer}/oauth/token",
        "revocation_endpoint": f"{address.issuer}/oauth/revoke",
        "scopes_supported": scoping.SUPPORTED,
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        # Were `private_key_jwt` listed too, ChatGPT would choose it.
        "token_endpoint_auth_methods_supported": ["none"],
        "revocation_endpoint_auth_methods_supported": ["none"],
        "authorization_response_iss_parameter_supported": True,
    } | ({"client_id_metadata_document_supported": True} if policy.metadata_hosts else {})


def client_metadata(client: Client) -> dict[str, object]:
    """RFC 7591."""
    return {
        "client_id": client.id,
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "response_types": ["code"],
        "grant_types": GRANT_TYPES,
        "token_endpoint_auth_method": "none",
    }


def challenge(address: Address, description: str) -> str:
    """RFC 6750: the `WWW-Authenticate` header that leads a client to the documents above."""
    return (
        f'Bearer realm="c2c", error="invalid_token", error_description="{description}", '
        f'resource_metadata="{address.resource_metadata}", scope="{" ".join(Scope)}"'
    )
